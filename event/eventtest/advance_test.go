package eventtest_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/eventtest"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/outbox"
)

// rally has each ping schedule the next for an hour later.
func rally(c *inbox.Consumer, box *outbox.Outbox) {
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[ping]) error {
		if err := record(ctx, tx, e); err != nil {
			return err
		}
		return box.Schedule(ctx, tx, "next", time.Now().Add(time.Hour), event.New(ping{e.Payload.N + 1}))
	})
}

func TestAdvanceBringsWhatHandlersScheduleOnTheWay(t *testing.T) {
	t.Parallel()
	g, broker := newGame(t), eventtest.NewBroker(t)
	c, box := g.consumer(""), broker.Outbox(g.pool, g.outboxConfig("game"))
	broker.Outbox(g.pool, g.outboxConfig("game")) // a second replica must not make time pass twice
	rally(c, box)
	broker.Run(c)
	g.add(box, event.New(ping{1}))

	broker.Advance(40 * time.Minute)
	g.expect("ping{1}")
	broker.Advance(20 * time.Minute)
	g.expect("ping{1} ping{2}")
	broker.Advance(150 * time.Minute)
	g.expect("ping{1} ping{2} ping{3} ping{4}")
}

func TestAdvanceBringsEachRecurringTimeInOrderWithScheduledEvents(t *testing.T) {
	t.Parallel()
	g, broker := newGame(t), eventtest.NewBroker(t)
	c, box := g.consumer(""), broker.Outbox(g.pool, g.outboxConfig("game"))
	inbox.Handle(c, record[ping])
	inbox.Handle(c, record[pong])
	broker.Run(c)
	began := time.Now()
	check(t, box.Every("daily", "@every 24h", nil, func(at time.Time) event.Any {
		return event.New(pong{int(at.Sub(began).Round(time.Hour).Hours())})
	}))
	check(t, pgx.BeginFunc(t.Context(), g.pool, func(tx pgx.Tx) error {
		return box.Schedule(t.Context(), tx, "k", began.Add(36*time.Hour), event.New(ping{36}))
	}))

	broker.Advance(23 * time.Hour)
	g.expect("")
	broker.Advance(49 * time.Hour)
	g.expect("pong{24} ping{36} pong{48} pong{72}")
}

func TestAdvanceReportsARecurringEventThatCannotBeMade(t *testing.T) {
	t.Parallel()
	g := newGame(t)
	fails(t, "event is nil", func(t testing.TB) {
		broker := eventtest.NewBroker(t)
		check(g.t, broker.Outbox(g.pool, g.outboxConfig("other")).Every("broken", "@hourly", nil, func(time.Time) event.Any { return nil }))
		broker.Advance(time.Hour)
	})
}

func TestASnoozeLastsUntilAdvanceReachesItsEnd(t *testing.T) {
	t.Parallel()
	for name, handle := range map[string]func(*inbox.Consumer, func() error){
		"a handler": func(c *inbox.Consumer, call func() error) {
			inbox.Handle(c, func(context.Context, pgx.Tx, event.Event[ping]) error { return call() })
		},
		"a job": func(c *inbox.Consumer, call func() error) {
			inbox.HandleJob(c, func(context.Context, event.Event[ping]) error { return call() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, broker := newGame(t), eventtest.NewBroker(t)
			c := g.consumer("")
			var calls atomic.Int64
			handle(c, func() error {
				calls.Add(1)
				return dlq.Snooze(time.Hour)
			})
			broker.Run(c)
			broker.Send(event.New(ping{1}))
			for _, step := range []struct {
				minutes int
				want    int64
			}{{0, 1}, {40, 1}, {20, 2}, {150, 4}} {
				broker.Advance(time.Duration(step.minutes) * time.Minute)
				broker.Wait()
				if calls.Load() != step.want {
					t.Fatalf("%d calls after %d more minutes, want %d", calls.Load(), step.minutes, step.want)
				}
			}
		})
	}
}

func TestScheduledSeesWhatAHandlerScheduled(t *testing.T) {
	t.Parallel()
	g := newGame(t)
	c := g.consumer("")
	box, err := outbox.New(g.pool, g.outboxConfig("game"))
	check(t, err)
	rally(c, box)
	eventtest.Deliver(t, c, event.New(ping{1}))

	check(t, pgx.BeginFunc(t.Context(), g.pool, func(tx pgx.Tx) error {
		next := eventtest.Scheduled[ping](t, tx, "next")
		eventtest.AssertScheduled(t, tx, "next", next.OccurredAt, ping{2})
		fails(t, `"other" is nothing`, func(t testing.TB) { eventtest.Scheduled[ping](t, tx, "other") })
		return nil
	}))
}

func TestAHandlerThatSchedulesItsOwnEventIsToldToMakeANewOne(t *testing.T) {
	t.Parallel()
	g := newGame(t)
	c := g.consumer("")
	box, err := outbox.New(g.pool, g.outboxConfig("game"))
	check(t, err)
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[ping]) error {
		return box.Schedule(ctx, tx, "again", time.Now().Add(time.Hour), e)
	})
	fails(t, "use event.New", func(t testing.TB) { eventtest.Deliver(t, c, event.New(ping{1})) })
}
