package outbox

import (
	"context"
	"database/sql"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/relay"
)

// Add stores events in tx, in one round trip. They are published if tx commits, in the
// order of the arguments and, within an aggregate, in the order of the commits.
//
// An invalid or oversized event is refused with [ErrInvalid]: nothing is added, and tx stays
// usable. So is one that a handler received, or that is scheduled. An event whose idempotency
// key was seen before is left out silently.
//
// Add locks the events' aggregates until tx ends, so call it once, last. Like any row lock
// it can deadlock (SQLSTATE 40P01) or, above READ COMMITTED, fail serialisation (40001);
// the error then wraps the *pgconn.PgError, and the transaction should be retried.
func (o *Outbox) Add(ctx context.Context, tx pgx.Tx, events ...event.Any) error {
	return o.add(ctx, onPgx(tx), events)
}

// AddSQL is [Outbox.Add] for a database/sql transaction, with any Postgres driver. For
// GORM's, see [SQLTx].
func (o *Outbox) AddSQL(ctx context.Context, tx *sql.Tx, events ...event.Any) error {
	return o.add(ctx, onSQL(tx), events)
}

func (o *Outbox) add(ctx context.Context, exec outboxdb.Tx, events []event.Any) (err error) {
	if exec == nil {
		return errNilTx
	}
	if len(events) == 0 {
		return nil
	}
	entries := make([]entry, 0, len(events))
	errorType := relay.ErrorInvalid
	defer func() {
		for _, e := range entries {
			relay.EndSpan(e.span, errorType, err)
		}
	}()
	stored := make([]outboxdb.Event, len(events))
	for i, e := range events {
		next, err := o.encode(ctx, e, time.Time{})
		if err != nil {
			return err
		}
		entries = append(entries, next)
		stored[i] = next.Event
	}
	if err := checkDistinct(events); err != nil {
		return err
	}
	errorType = relay.ErrorDatabase
	if err := o.db.Add(ctx, exec, stored); err != nil {
		return o.explain(err, "adding "+stored[0].Type())
	}
	o.added.Wake()
	return nil
}
