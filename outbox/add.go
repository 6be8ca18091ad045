package outbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/relay"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

// Add stores events in tx, in one round trip. They are published if tx commits, in the
// order of the arguments and, within an aggregate, in the order of the commits.
//
// An invalid or oversized event is refused with [ErrInvalid] before any SQL runs: nothing is
// added, and tx stays usable. An event whose idempotency key was seen before is left out silently.
//
// Add locks the events' aggregates until tx ends, so call it once, last. Like any row lock
// it can deadlock (SQLSTATE 40P01) or, above READ COMMITTED, fail serialisation (40001);
// the error then wraps the *pgconn.PgError, and the transaction should be retried.
func (o *Outbox) Add(ctx context.Context, tx pgx.Tx, events ...event.Any) error {
	if tx == nil {
		return errNilTx
	}
	return o.add(ctx, events, func(entries []entry) error {
		sql, args := o.insertion(entries)
		_, err := tx.Exec(ctx, sql, args...)
		return err
	})
}

const (
	undefinedSchema   = "3F000"
	undefinedTable    = "42P01"
	undefinedFunction = "42883"
)

var errNilTx = errors.New("outbox: the transaction is nil")

func (o *Outbox) add(ctx context.Context, events []event.Any, insert func([]entry) error) (err error) {
	if len(events) == 0 {
		return nil
	}
	entries, errorType := make([]entry, 0, len(events)), relay.ErrorInvalid
	defer func() {
		for _, e := range entries {
			relay.EndSpan(e.span, errorType, err)
		}
	}()
	for _, e := range events {
		next, err := o.encode(ctx, e)
		if err != nil {
			return err
		}
		entries = append(entries, next)
	}
	errorType = relay.ErrorDatabase
	if err := insert(entries); err != nil {
		if query.HasCode(err, undefinedTable, undefinedSchema, undefinedFunction) {
			return fmt.Errorf(`outbox: schema %q has no outbox tables: call Migrate or run "eventctl migrate": %w`, o.schema, err)
		}
		return fmt.Errorf("outbox: adding %s: %w", entries[0].eventType(), err)
	}
	o.added.Wake()
	return nil
}
