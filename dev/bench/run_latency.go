package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/dev/bench/report"
)

const (
	latencyEvents = 1000
	// latencyLead events come first and do not count. They cover the relay's start, and each connection's first plans.
	latencyLead = 500
	// writeInterval makes 200 events a second.
	writeInterval = 5 * time.Millisecond
)

func latencyInProcess(ctx context.Context, l *lab) (report.Sample, error) {
	db, err := l.fresh(ctx, blank)
	if err != nil {
		return nil, err
	}
	return l.latency(ctx, db, job{Table: roleRelay, WithRelay: true}, 0)
}

func latencyEventkit(ctx context.Context, l *lab) (report.Sample, error) {
	return l.latencyOfChild(ctx, blank, job{Role: roleRelay})
}

func latencyForwarder(ctx context.Context, l *lab) (report.Sample, error) {
	return l.latencyOfChild(ctx, l.forwarderFixture(workload{}), job{Role: roleForwarder})
}

func latencyDebezium(ctx context.Context, l *lab) (report.Sample, error) {
	if err := l.warmConnect(ctx); err != nil {
		return nil, err
	}
	db, err := l.fresh(ctx, blank)
	if err != nil {
		return nil, err
	}
	c, err := l.startConnector(ctx, db, true)
	if err != nil {
		return nil, err
	}
	return l.latency(ctx, db, job{Table: roleDebezium, Unprofiled: true}, c.PID())
}

func (l *lab) latencyOfChild(ctx context.Context, f fixture, j job) (report.Sample, error) {
	db, err := l.fresh(ctx, f)
	if err != nil {
		return nil, err
	}
	c, err := l.start(ctx, db, j)
	if err != nil {
		return nil, err
	}
	sample, err := l.latency(c.ctx, db, job{Table: j.Role, Unprofiled: true}, c.PID())
	return sample, errors.Join(err, c.stop())
}

// latency runs a writer, and times each event from its commit to its arrival. The relay
// is the process pid, or else in the writer.
func (l *lab) latency(ctx context.Context, db database, j job, pid int) (report.Sample, error) {
	j.Role, j.Workload = roleWriter, workload{Events: latencyLead + l.size(latencyEvents), Aggregates: aggregates}
	from, err := l.ends(ctx, l.relayTopic)
	if err != nil {
		return nil, err
	}
	writer, err := l.start(ctx, db, j)
	if err != nil {
		return nil, err
	}
	if j.WithRelay {
		pid = writer.PID()
	}
	before := l.usage(ctx, pid)
	arrived, err := l.follow(writer.ctx, from, newArrivals(j.Workload, j.Table == roleRelay))
	if err != nil {
		return nil, err
	}
	sample := l.cost(ctx, pid, before, j.Workload.Events)
	written, err := writer.outcome()
	if err != nil {
		return nil, err
	}
	addDelays(sample, written.Times, arrived)
	return sample, writer.stop()
}

// latencyToHandler times each event from its commit, in a process that also relays, to the call of its handler in another.
func latencyToHandler(ctx context.Context, l *lab) (report.Sample, error) {
	w := workload{Events: latencyLead + l.size(latencyEvents), Aggregates: aggregates}
	p, err := l.startPipeline(ctx,
		job{Role: roleHandle, Workload: w, Until: w.Events, TellCalls: true},
		job{Role: roleWriter, Workload: w, Table: roleRelay, WithRelay: true})
	if err != nil {
		return nil, err
	}
	written, err := p.writer.outcome()
	if err != nil {
		return nil, err
	}
	called, err := p.consumer.outcome()
	if err != nil {
		return nil, err
	}
	sample := l.cost(ctx, p.consumer.PID(), nil, 0)
	addDelays(sample, written.Times, called.Times)
	return sample, errors.Join(p.stop(), p.db.checkEffects(ctx, w.Events, w.Events))
}

func addDelays(sample report.Sample, from, to []time.Time) {
	var delays []float64
	for n := latencyLead; n < len(from); n++ {
		delays = append(delays, milliseconds(to[n].Sub(from[n])))
	}
	sample[report.Events] = float64(len(delays))
	sample[report.P50], sample[report.P99] = report.Percentile(delays, 50), report.Percentile(delays, 99)
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// follow keeps a fetch waiting at the broker, whose own stamps are too coarse, and
// returns when each event first came back.
func (l *lab) follow(ctx context.Context, from offsets, a *arrivals) ([]time.Time, error) {
	starts := map[int32]kgo.Offset{}
	for partition, offset := range from {
		starts[partition] = kgo.NewOffset().At(offset)
	}
	reader, err := kgo.NewClient(kgo.SeedBrokers(l.Broker), kgo.DisableClientMetrics(), kgo.FetchMaxWait(500*time.Millisecond),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{l.relayTopic: starts}))
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	arrived := make([]time.Time, a.Events)
	for a.complete(a.Events, 0) != nil {
		fetched := reader.PollFetches(ctx)
		now := time.Now()
		if err := fetched.Err(); err != nil {
			return nil, errors.Join(a.complete(a.Events, 0), context.Cause(ctx), err)
		}
		for r := range fetched.RecordsAll() {
			n, err := a.add(string(r.Key), r.Value, now.UnixMilli())
			if err != nil {
				return nil, err
			}
			if arrived[n].IsZero() {
				arrived[n] = now
			}
		}
	}
	return arrived, nil
}

// writeSteadily is the writer's side: one event a transaction, on a schedule that a
// slow commit does not shift.
func (w *worker) writeSteadily(ctx context.Context) error {
	box, err := w.outbox()
	if err != nil {
		return err
	}
	tasks, ctx := errgroup.WithContext(ctx)
	if w.WithRelay {
		tasks.Go(func() error { return w.relayFrom(ctx, box) })
	}
	tasks.Go(func() error {
		commits, start := make([]time.Time, w.Workload.Events), time.Now()
		for n := range commits {
			err := sleep(ctx, time.Until(start.Add(time.Duration(n)*writeInterval)))
			switch {
			case err != nil:
			case w.Table == roleRelay:
				err = writeOutbox(ctx, w.pool, box, w.Workload, n, n+1)
			case w.Table == roleForwarder:
				err = writeForwarder(ctx, w.pool, w.Topic, w.Workload, n, n+1)
			default:
				err = writeDebezium(ctx, w.pool, w.Topic, w.Workload, n, n+1)
			}
			if err != nil {
				return fmt.Errorf("event %d: %w", n, err)
			}
			commits[n] = time.Now()
		}
		w.tell(outcome{Times: commits})
		return nil
	})
	return tasks.Wait()
}
