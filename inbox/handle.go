package inbox

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/consume/handler"
)

// Handle makes h the group's handler for events of T's type and major version. Use it
// for brief work in the service's database, which then takes effect once; for calls to
// other systems, use [HandleJob]. Call it before Run, which reports any mistake in it.
//
// h runs in a READ COMMITTED transaction, which commits if h returns nil, and which
// h may not end itself. Its context carries the event's correlation id and trace, so
// an event added with it names this one as its cause. An error, a panic, a timeout
// or an SQL error that h swallows is a failure: the transaction rolls back, and the
// event is retried as Config.Retry says, or not at all for a dlq.Permanent error.
//
// Calls for different aggregates run concurrently.
func Handle[T event.Payload](c *Consumer, h func(context.Context, pgx.Tx, event.Event[T]) error, opts ...Option) {
	c.register(typed[T](h == nil, opts, func(r *handler.Handler) {
		r.Run = func(ctx context.Context, tx pgx.Tx, ds []handler.Delivery) error {
			return h(ctx, tx, eventOf[T](ds[0]))
		}
	}))
}

// HandleSQL is [Handle] for database/sql, and so for GORM, sqlx, ent and bun. tx is on a
// connection of the Consumer's pool, and commits with the event's claim.
//
// h must leave tx open: a call of its Commit or Rollback, even a deferred one, undoes h's
// writes and makes the event a dead letter.
func HandleSQL[T event.Payload](c *Consumer, h func(context.Context, *sql.Tx, event.Event[T]) error, opts ...Option) {
	c.register(typed[T](h == nil, opts, func(r *handler.Handler) {
		r.RunSQL = func(ctx context.Context, tx *sql.Tx, d handler.Delivery) error { return h(ctx, tx, eventOf[T](d)) }
	}))
}

// HandleBatch is [Handle] for many events in one transaction, with the same promise.
// A batch holds the events that are ready, up to its [BatchSize], and waits at most 4 ms, or its
// [Linger], to fill. Those of one aggregate are in order, and h must apply them so.
//
// When a batch fails, its events run one by one, and only one that fails alone
// spends an attempt.
//
// The context belongs to no single event. To add an event that one of them causes,
// use envelope.WithCause(ctx, e.Envelope).
func HandleBatch[T event.Payload](c *Consumer, h func(context.Context, pgx.Tx, []event.Event[T]) error, opts ...Option) {
	c.register(typed[T](h == nil, opts, func(r *handler.Handler) {
		r.BatchSize, r.Linger = defaultBatchSize, batchLinger
		r.Run = func(ctx context.Context, tx pgx.Tx, ds []handler.Delivery) error { return h(ctx, tx, eventsOf[T](ds)) }
	}))
}

func eventOf[T event.Payload](d handler.Delivery) event.Event[T] {
	payload, _ := d.Payload.(T) // its handler decoded it as a T
	return event.Event[T]{Envelope: d.Envelope, Payload: payload}
}

func eventsOf[T event.Payload](ds []handler.Delivery) []event.Event[T] {
	events := make([]event.Event[T], len(ds))
	for i := range ds {
		events[i] = eventOf[T](ds[i])
	}
	return events
}

func typed[T event.Payload](isNil bool, opts []Option, fill func(*handler.Handler)) ([]*handler.Handler, error) {
	spec, err := event.SpecOf[T]()
	if err != nil {
		return nil, err
	}
	h, err := handler.Typed(spec, reflect.TypeFor[T]())
	if err != nil {
		return nil, err
	}
	if isNil {
		return nil, fmt.Errorf("%s: the handler is nil", h)
	}
	fill(h)
	return []*handler.Handler{h}, apply(h, opts)
}

func (c *Consumer) register(handlers []*handler.Handler, err error) {
	if err == nil {
		err = c.engine().Add(handlers...)
	}
	if err != nil {
		c.engine().Refuse(err)
	}
}
