package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dev/bench/report"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/outbox"
)

// relayRun is a backlog for a relay to drain.
type relayRun struct {
	backlog int
	fewer   int // a slow peer's backlog instead
	until   int // the events to time, if not all
	bloat   int // the events to send first, untimed, all with an old snapshot open

	delayed, single bool
}

func (r relayRun) workload(l *lab) workload {
	w := workload{Events: l.shortened(r.backlog, r.fewer), Aggregates: aggregates}
	if r.single {
		w.Aggregates = 1
	}
	return w
}

func (r relayRun) job(l *lab, role role) job {
	if r.delayed {
		return job{Role: role, Broker: l.DelayedBroker}
	}
	return job{Role: role}
}

func (r relayRun) eventkit(ctx context.Context, l *lab) (report.Sample, error) {
	w := r.workload(l)
	db, err := l.fresh(ctx, l.outboxFixture(w))
	if err != nil {
		return nil, err
	}
	if r.bloat > 0 {
		closeSnapshot, err := db.openSnapshot(ctx)
		if err != nil {
			return nil, err
		}
		defer closeSnapshot()
	}
	d := drain{arrivals: newArrivals(w, true), skip: l.size(r.bloat), count: l.shortened(r.backlog-r.bloat, r.until)}
	d.pending = func() (int, error) { return db.count(ctx, "SELECT count(*) FROM eventkit.outbox") }
	return d.byChild(ctx, l, db, r.job(l, roleRelay))
}

func (r relayRun) forwarder(ctx context.Context, l *lab) (report.Sample, error) {
	w := r.workload(l)
	db, err := l.fresh(ctx, l.forwarderFixture(w))
	if err != nil {
		return nil, err
	}
	return drain{arrivals: newArrivals(w, false), count: w.Events}.byChild(ctx, l, db, r.job(l, roleForwarder))
}

func (r relayRun) debezium(ctx context.Context, l *lab) (report.Sample, error) {
	if err := l.warmConnect(ctx); err != nil {
		return nil, err
	}
	db, err := l.fresh(ctx, blank)
	if err != nil {
		return nil, err
	}
	c, err := l.startConnector(ctx, db, false)
	if err != nil {
		return nil, err
	}
	if err := c.halt(ctx); err != nil {
		return nil, err
	}
	w := r.workload(l)
	if err := inChunks(w.Events, func(from, to int) error { return writeDebezium(ctx, db.Pool, l.relayTopic, w, from, to) }); err != nil {
		return nil, err
	}
	if err := settle(ctx); err != nil {
		return nil, err
	}
	d := drain{arrivals: newArrivals(w, false), count: w.Events}
	if d.from, err = l.ends(ctx, l.relayTopic); err != nil {
		return nil, err
	}
	if err := c.resume(ctx); err != nil {
		return nil, err
	}
	sample, err := d.measure(whileAlive(ctx, c.Process, "Kafka Connect"), l, c.PID(), func() error { return nil })
	return sample, c.explain(err)
}

// warmConnect starts Kafka Connect on first use, and has it drain a backlog that does not count.
func (l *lab) warmConnect(ctx context.Context) error {
	if l.connect != nil {
		return nil
	}
	c, err := l.startConnect(ctx)
	if err != nil {
		return err
	}
	l.connect = c
	defer l.afterRun.run()
	sample, err := relayRun{backlog: 200_000}.debezium(ctx, l)
	progress("Debezium's warm-up: %s", sample)
	return err
}

// drain watches a relay's records arrive, times them by the broker's stamps, and checks them.
type drain struct {
	*arrivals
	from        offsets
	skip, count int
	pending     func() (int, error) // what the relay has left; nil for one that must send all
}

func (d drain) byChild(ctx context.Context, l *lab, db database, j job) (_ report.Sample, err error) {
	if d.from, err = l.ends(ctx, l.relayTopic); err != nil {
		return nil, err
	}
	c, err := l.start(ctx, db, j)
	if err != nil {
		return nil, err
	}
	return d.measure(c.ctx, l, c.PID(), c.stop)
}

func (d drain) measure(ctx context.Context, l *lab, pid int, stop func() error) (report.Sample, error) {
	before, counted := l.usage(ctx, pid), 0
	// CPU is counted from the first records on, unless they are already all.
	sent, err := l.awaitRecords(ctx, d.from, d.skip+1)
	if sent < d.skip+d.count {
		before, counted = l.usage(ctx, pid), sent
	}
	if err == nil {
		sent, err = l.awaitRecords(ctx, d.from, d.skip+d.count)
	}
	if err != nil {
		return nil, err
	}
	sample := l.cost(ctx, pid, before, sent-counted)
	if err := stop(); err != nil {
		return nil, err
	}
	if err := d.check(context.WithoutCancel(ctx), l); err != nil {
		return nil, err
	}
	sample[report.Events] = float64(d.count)
	sample[report.Rate], err = d.rate(d.skip, d.count)
	return sample, err
}

func (d drain) check(ctx context.Context, l *lab) error {
	err := l.cluster.Scan(ctx, l.relayTopic, d.from, nil, func(msg *message.Message) error {
		millis, err := strconv.ParseInt(msg.Metadata[transport.TimestampMetadata], 10, 64)
		if err == nil {
			_, err = d.add(msg.Metadata[transport.KeyMetadata], msg.Payload, millis)
		}
		return err
	})
	pending := 0
	if err == nil && d.pending != nil {
		pending, err = d.pending()
	}
	if err != nil {
		return err
	}
	return d.complete(d.skip+d.count, pending)
}

// awaitRecords waits for want records after from in the relays' topic, and returns how many there are.
func (l *lab) awaitRecords(ctx context.Context, from offsets, want int) (sent int, err error) {
	err = await(ctx, 50*time.Millisecond, func() (bool, error) {
		ends, err := l.ends(ctx, l.relayTopic)
		sent = ends.sum() - from.sum()
		return sent >= want, err
	})
	if err != nil {
		return 0, fmt.Errorf("waiting for %d records: %w", want, err)
	}
	return sent, nil
}

// seedEvents is how many of a backlog's rows Add writes. It is a multiple of aggregates.
const seedEvents = 20_000

// outboxColumns are those that Add fills.
const outboxColumns = "position, service, aggregate_id, topic, event_id, event_type, correlation_id, after, headers, value"

// repeatSeed copies the seed's rows, in order, with the next numbers in their payloads.
const repeatSeed = `INSERT INTO eventkit.outbox (` + outboxColumns + `)
	SELECT position + $2::bigint * 1000000, service, aggregate_id, $1, event_id, event_type, correlation_id, after, headers,
		convert_to('{"n":' || $2::bigint + n, 'UTF8') || substring(value FROM position(','::bytea IN value))
	FROM seed WHERE $2::bigint + n < $3 ORDER BY n`

// outboxFixture is eventkit's outbox with the workload pending.
func (l *lab) outboxFixture(w workload) fixture {
	key := fmt.Sprintf("%d events over %d aggregates in the outbox", w.Events, w.Aggregates)
	return fixture{key, &blank, func(ctx context.Context, db database) error {
		box, err := outbox.New(db.Pool, outbox.Config{Service: service})
		if err != nil {
			return err
		}
		err = inChunks(min(w.Events, seedEvents), func(from, to int) error { return writeOutbox(ctx, db.Pool, box, w, from, to) })
		if err == nil {
			err = db.run(ctx, `CREATE UNLOGGED TABLE seed AS SELECT row_number() OVER (ORDER BY id) - 1 AS n, * FROM eventkit.outbox;
				CREATE INDEX ON seed (n); TRUNCATE eventkit.outbox`)
		}
		for first := 0; first < w.Events && err == nil; first += seedEvents {
			err = db.run(ctx, repeatSeed, l.relayTopic, first, w.Events)
		}
		if err != nil {
			return err
		}
		return db.run(ctx, "DROP TABLE seed")
	}}
}

// writeOutbox commits the events in [from, to).
func writeOutbox(ctx context.Context, pool *pgxpool.Pool, box *outbox.Outbox, w workload, from, to int) error {
	var events []event.Any
	for n := from; n < to; n++ {
		events = append(events, w.event(n))
	}
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return box.Add(ctx, tx, events...) })
}

// inChunks calls write for a backlog's transactions, of 500 events each.
func inChunks(events int, write func(from, to int) error) error {
	for from := 0; from < events; from += 500 {
		if err := write(from, min(from+500, events)); err != nil {
			return err
		}
	}
	return nil
}
