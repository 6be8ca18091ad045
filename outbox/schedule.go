package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/relay"
	"github.com/kazmaps/eventkit/internal/wire/names"
)

// Schedule stores e in tx, to be published at a later time: a reminder, or the end of a ban.
// The key names it within the service, such as "reminder:booking:42". Scheduling the same key
// again replaces the event, and [Outbox.Unschedule] cancels it.
//
// When at has come by the database's clock, any running [Outbox.Relay] adds the event within
// a second; a time in the past is due at once. Only then does it take its place in its
// aggregate's order. It keeps its id and the correlation id, trace and baggage of ctx, and
// its OccurredAt is at.
//
// e is validated now, as [Outbox.Add] does. A bad event, key or time is refused with
// [ErrInvalid], and tx stays usable. So is an event that a handler received, that was just
// added, or that is scheduled under another key: make one with [event.New] for each occurrence.
func (o *Outbox) Schedule(ctx context.Context, tx pgx.Tx, key string, at time.Time, e event.Any) error {
	return o.schedule(ctx, onPgx(tx), key, at, e)
}

// ScheduleSQL is [Outbox.Schedule] for a database/sql transaction.
func (o *Outbox) ScheduleSQL(ctx context.Context, tx *sql.Tx, key string, at time.Time, e event.Any) error {
	return o.schedule(ctx, onSQL(tx), key, at, e)
}

// Unschedule cancels the event that is scheduled under key, if tx commits. It reports whether
// it was in time: true means that the event will never be published, even if it is already
// due. False means that nothing is scheduled under the key, because nothing was or because
// the event has entered the outbox.
func (o *Outbox) Unschedule(ctx context.Context, tx pgx.Tx, key string) (cancelled bool, err error) {
	return o.unschedule(ctx, onPgx(tx), key)
}

// UnscheduleSQL is [Outbox.Unschedule] for a database/sql transaction.
func (o *Outbox) UnscheduleSQL(ctx context.Context, tx *sql.Tx, key string) (cancelled bool, err error) {
	return o.unschedule(ctx, onSQL(tx), key)
}

func (o *Outbox) schedule(ctx context.Context, exec outboxdb.Tx, key string, at time.Time, e event.Any) (err error) {
	if exec == nil {
		return errNilTx
	}
	at = at.UTC()
	if err := cmp.Or(checkKey(key), checkTime(at)); err != nil {
		return invalidError{err}
	}
	encoded, err := o.encode(ctx, e, at)
	if err != nil {
		return err
	}
	defer func() { relay.EndSpan(encoded.span, relay.ErrorDatabase, err) }()
	return o.explain(o.db.Schedule(ctx, exec, key, encoded.Event), "scheduling "+encoded.Type())
}

func (o *Outbox) unschedule(ctx context.Context, exec outboxdb.Tx, key string) (bool, error) {
	if exec == nil {
		return false, errNilTx
	}
	if err := checkKey(key); err != nil {
		return false, invalidError{err}
	}
	cancelled, err := o.db.Unschedule(ctx, exec, key)
	return cancelled, o.explain(err, "unscheduling")
}

func checkKey(key string) error {
	if key == "" {
		return errors.New("the schedule's key is empty")
	}
	if problem := names.Problem(key); problem != "" {
		return errors.New("the schedule's key " + problem)
	}
	return nil
}

func checkTime(at time.Time) error {
	switch {
	case at.IsZero():
		return errors.New("the schedule's time is not set")
	case at.Year() < 1 || at.Year() > 9999:
		return fmt.Errorf("the schedule's time is in the year %d, want 1 to 9999", at.Year())
	}
	return nil
}
