package outbox_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/outbox"
)

func TestOneEventForTwoOccurrencesIsRefusedAndTheTransactionStaysUsable(t *testing.T) {
	t.Parallel()
	f, ctx := setup(t), t.Context()
	added, scheduled, keyed := place("a", 0), place("b", 0), place("c", 0, event.WithIdempotencyKey("k"))
	f.add(added)
	f.schedule("first", future, scheduled)
	f.schedule("keyed", future, keyed)

	fromKafka := place("d", 0)
	fromKafka.PublishedAt = time.Now()
	fromWebhook := place("e", 0)
	fromWebhook.IdempotencyKey = fromWebhook.ID
	handling := func(e event.Event[placed]) context.Context { return envelope.WithCause(ctx, e.Envelope) }
	anew := place("f", 0, event.WithIdempotencyKey("k"))
	changed := anew
	changed.Payload.N++

	tx := f.begin()
	_, messageErr := f.Message(ctx, fromKafka)
	for name, err := range map[string]error{
		"a received event is scheduled":           f.Schedule(ctx, tx, "again", future, fromKafka),
		"a received event is added":               f.Add(ctx, tx, fromKafka),
		"a received event becomes a message":      messageErr,
		"a webhook's event is added":              f.Add(handling(fromWebhook), tx, fromWebhook),
		"a handler schedules its event's key":     f.Schedule(handling(anew), tx, "again", future, anew),
		"an added event is scheduled":             f.Schedule(ctx, tx, "again", future, added),
		"a scheduled event is added":              f.Add(ctx, tx, scheduled),
		"a scheduled event is added with another": f.Add(ctx, tx, place("g", 0), scheduled),
		"an event is scheduled under two keys":    f.Schedule(ctx, tx, "second", future, scheduled),
		"an idempotency key is scheduled twice":   f.Schedule(ctx, tx, "second", future, keyed),
		"one call has two payloads under one id":  f.Add(ctx, tx, anew, changed),
	} {
		if !errors.Is(err, outbox.ErrInvalid) {
			t.Errorf("%s: got %v, want ErrInvalid", name, err)
			continue
		}
		wantError(t, err, "event.New")
	}
	check(t, tx.Commit(ctx))
	if s := f.status(); s.Depth != 1 || s.Scheduled != 2 {
		t.Errorf("got %+v", s)
	}
}

func TestAnEventCanBeRescheduledOrSentEarly(t *testing.T) {
	t.Parallel()
	f := setup(t)
	e, keyed := place("a", 0), place("a", 1, event.WithIdempotencyKey("k"))
	f.schedule("k", future, e)
	f.schedule("k", future.Add(time.Hour), e)
	f.commit(func(ctx context.Context, tx pgx.Tx) error {
		_, err := f.Unschedule(ctx, tx, "k")
		return errors.Join(err, f.Add(ctx, tx, e, keyed))
	})
	// A handler that makes its event anew under its idempotency key adds nothing, and does not fail.
	f.commit(func(ctx context.Context, tx pgx.Tx) error {
		return f.Add(envelope.WithCause(ctx, keyed.Envelope), tx, keyed)
	})
	wantOnceInOrder(t, f.drain(), 2)
}
