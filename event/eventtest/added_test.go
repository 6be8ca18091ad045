package eventtest_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/eventtest"
	"github.com/kazmaps/eventkit/outbox"
)

func (g *game) begin(service string) (*outbox.Outbox, pgx.Tx) {
	box, err := outbox.New(g.pool, g.outboxConfig(service))
	check(g.t, err)
	tx, err := g.pool.Begin(g.t.Context())
	check(g.t, err)
	g.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return box, tx
}

func TestAddedSeesOnlyWhatItsTransactionAdded(t *testing.T) {
	t.Parallel()
	g, ctx := newGame(t), t.Context()
	box, tx := g.begin("game")
	g.add(box, event.New(ping{0}))
	eventtest.AssertAdded(t, tx)

	first := event.New(ping{1}, event.AlsoAs(pingV2{1}))
	check(t, box.Add(ctx, tx, first, event.New(pong{2}, event.WithIdempotencyKey("k"))))
	undone, err := tx.Begin(ctx)
	check(t, err)
	check(t, box.Add(ctx, undone, event.New(ping{9})))
	check(t, undone.Rollback(ctx))
	check(t, pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { return box.Add(ctx, tx, event.New(ping{3})) }))

	eventtest.AssertAdded(t, tx, pingV2{1}, ping{1}, pong{2}, ping{3})
	if got := eventtest.Added[ping](t, tx); len(got) != 2 || got[0].ID != first.ID || got[1].Payload != (ping{3}) {
		t.Errorf("Added is %+v", got)
	}
	if got := eventtest.Added[event.ReviewCreated](t, tx); len(got) != 0 {
		t.Errorf("Added is %+v", got)
	}
}

func TestAssertAddedFailsOnAnyDifference(t *testing.T) {
	t.Parallel()
	box, tx := newGame(t).begin("game")
	check(t, box.Add(t.Context(), tx, event.New(ping{1}), event.New(pong{2})))
	for _, want := range [][]event.Payload{
		nil, {ping{1}}, {ping{1}, pong{3}}, {pong{2}, ping{1}}, {ping{1}, ping{2}}, {ping{1}, pong{2}, pong{2}},
	} {
		fails(t, `game.ping v1 {"n":1}`, func(t testing.TB) { eventtest.AssertAdded(t, tx, want...) })
	}
	check(t, tx.Commit(t.Context()))
	fails(t, "closed", func(t testing.TB) { eventtest.AssertAdded(t, tx) })
}

func TestAssertAddedComparesPayloadsAsTheyTravel(t *testing.T) {
	t.Parallel()
	box, tx := newGame(t).begin("user")
	registered := event.UserRegistered{UserID: 1, Name: "N", Email: new("anna@example.com")}
	check(t, box.Add(t.Context(), tx, event.New(registered)))
	eventtest.AssertAdded(t, tx, registered)
	if got := *eventtest.Added[event.UserRegistered](t, tx)[0].Payload.Email; got != "a***@example.com" {
		t.Errorf("the email is %q", got)
	}
}

func TestScheduledEventsAreAssertedByKeyTimeAndPayload(t *testing.T) {
	t.Parallel()
	box, tx := newGame(t).begin("game")
	fails(t, "neither Schedule nor Unschedule", func(t testing.TB) { eventtest.AssertUnscheduled(t, tx, "k") })
	at := time.Now().Add(time.Hour)
	check(t, box.Schedule(t.Context(), tx, "k", at, event.New(ping{1}, event.AlsoAs(pingV2{1}))))
	eventtest.AssertAdded(t, tx)
	eventtest.AssertScheduled(t, tx, "k", at, pingV2{1}, ping{1})
	if got := eventtest.Scheduled[ping](t, tx, "k"); got.Payload != (ping{1}) || !got.OccurredAt.Equal(at) {
		t.Errorf("got %+v", got)
	}
	fails(t, "is scheduled for", func(t testing.TB) { eventtest.AssertScheduled(t, tx, "k", at.Add(time.Second), pingV2{1}, ping{1}) })
	fails(t, `game.ping v1 {"n":1}`, func(t testing.TB) { eventtest.AssertScheduled(t, tx, "k", at, pingV2{1}, ping{2}) })
	fails(t, `"other" is nothing`, func(t testing.TB) { eventtest.AssertScheduled(t, tx, "other", at, ping{1}) })
	fails(t, "want one", func(t testing.TB) { eventtest.Scheduled[pong](t, tx, "k") })
	fails(t, "want nothing", func(t testing.TB) { eventtest.AssertUnscheduled(t, tx, "k") })
	_, err := box.Unschedule(t.Context(), tx, "k")
	check(t, err)
	eventtest.AssertUnscheduled(t, tx, "k")
}
