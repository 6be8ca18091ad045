package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/dev/bench/report"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
)

const (
	// loadInterval is the time between the transactions of a steady load.
	loadInterval = 10 * time.Millisecond
	// overloadLength is for how long a pipeline is offered more than it can take.
	overloadLength = 20 * time.Second
)

// pipeline is events on their way through an outbox, Kafka and Handle.
type pipeline struct {
	db               database
	writer, consumer *child
	events           int
}

// startPipeline gives the two jobs a new topic and database. The writer starts once the consumer is in its group.
func (l *lab) startPipeline(ctx context.Context, consumer, writer job) (*pipeline, error) {
	topic, err := l.createTopics(ctx, 1, partitions)
	if err != nil {
		return nil, err
	}
	p := &pipeline{events: writer.Workload.Events}
	if p.db, err = l.fresh(ctx, blank); err != nil {
		return nil, err
	}
	consumer.Topic, consumer.Group = topic, l.unique()
	if p.consumer, err = l.start(ctx, p.db, consumer); err != nil {
		return nil, err
	}
	if err := l.awaitMember(p.consumer.ctx, consumer.Group); err != nil {
		return nil, err
	}
	writer.Topic, writer.Unprofiled = topic, true
	if p.writer, err = l.start(p.consumer.ctx, p.db, writer); err != nil {
		return nil, err
	}
	return p, nil
}

// startLoad starts a pipeline whose load is steady, and whose handler notes each event's delay.
func (l *lab) startLoad(ctx context.Context, rate float64, length time.Duration) (*pipeline, error) {
	w := workload{Events: int(rate * length.Seconds()), Aggregates: aggregates}
	return l.startPipeline(ctx, job{Role: roleNoteDelay, Workload: w}, job{Role: roleLoad, Workload: w, Length: length})
}

// awaitEnd returns when every event of a steady load has been handled.
func (p *pipeline) awaitEnd() error {
	err := await(p.writer.ctx, time.Second, func() (bool, error) {
		handled, err := p.db.count(p.writer.ctx, "SELECT count(*) FROM delays")
		return handled == p.events, err
	})
	if err != nil {
		return fmt.Errorf("waiting for the last events: %w", err)
	}
	return nil
}

func (p *pipeline) stop() error { return errors.Join(p.writer.stop(), p.consumer.stop()) }

// topRate is that of a whole pipeline, whose parts share the cores. It is offered what Handle does with the cores to itself.
func (l *lab) topRate(ctx context.Context) (float64, error) {
	alone, err := consumerRun{role: roleHandle, backlog: 20_000}.run(ctx, l)
	if err != nil {
		return 0, err
	}
	p, err := l.startLoad(ctx, alone[report.Rate], overloadLength)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	if err := p.awaitEnd(); err != nil {
		return 0, err
	}
	return float64(p.events) / time.Since(began).Seconds(), p.stop()
}

// load adds the workload evenly over the job's Length, and relays it. An event occurs when it is
// due, so a writer that falls behind shows in the delays.
func (w *worker) load(ctx context.Context) error {
	box, err := w.outbox()
	if err != nil {
		return err
	}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return w.relayFrom(ctx, box) })
	tasks.Go(func() error {
		start, transactions := time.Now(), int(w.Length/loadInterval)
		for i := range transactions {
			due := start.Add(time.Duration(i) * loadInterval)
			if err := sleep(ctx, time.Until(due)); err != nil {
				return err
			}
			var events []event.Any
			for n := i * w.Workload.Events / transactions; n < (i+1)*w.Workload.Events/transactions; n++ {
				events = append(events, event.WithEnvelope(w.Workload.event(n), envelope.Envelope{ID: envelope.NewID(), OccurredAt: due}))
			}
			if err := pgx.BeginFunc(ctx, w.pool, func(tx pgx.Tx) error { return box.Add(ctx, tx, events...) }); err != nil {
				return err
			}
		}
		return nil
	})
	return tasks.Wait()
}
