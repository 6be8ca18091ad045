package main

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/relay"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/outbox"
)

func TestScheduledEventsAreNoBacklogAndCanBeListedAndCancelled(t *testing.T) {
	t.Parallel()
	db, ctx := admintest.NewDatabase(t), t.Context()
	sh := newShell(t, db)
	schedule := func(service, key string, year int, e event.Any) {
		box, err := outbox.New(db.Pool, outbox.Config{Service: service, Schema: db.Schema})
		db.Must(err)
		db.Must(pgx.BeginFunc(ctx, db.Pool, func(tx pgx.Tx) error {
			return box.Schedule(ctx, tx, key, time.Date(year, 1, 2, 3, 4, 5, 0, time.UTC), e)
		}))
	}
	sh.run(exitFine, "outbox list --scheduled").has("No such scheduled events.")
	late, soon := event.New(event.UserUnbanned{UserID: 1}), event.New(event.UserUnbanned{UserID: 2})
	schedule("user", "late", 2200, late)
	schedule("user", "shared", 2100, soon)
	schedule("review", "shared", 2300, event.New(event.ReviewDeleted{ReviewID: 1, PlaceID: 2, Rating: 5}))

	sh.run(exitFine, "status")
	sh.with("KAFKA_BROKERS", strings.Join(testenv.Kafka(t), ",")).run(exitFine, "status --metrics").
		has(`eventkit_outbox_relay_active{eventkit_service="user"} 0`, `eventkit_outbox_scheduled_overdue_seconds{eventkit_service="user"} 0`)
	sh.run(exitFine, "outbox list").has("No such pending rows.")
	sh.run(exitFine, "outbox list --scheduled --service user --json").values("key due_at", "shared 2100-01-02T03:04:05Z; late 2200-01-02T03:04:05Z")
	sh.run(exitFine, "outbox list --scheduled --aggregate user:1").has("late", "user.unbanned").lacks("shared")
	sh.run(exitUsage, "outbox list --scheduled --failed")
	sh.run(exitFine, "find --json "+late.ID).values("kind key", "scheduled late")

	sh.run(exitUsage, "outbox cancel late").has("--reason")
	sh.run(exitUsage, "outbox cancel shared --reason r").has("--service")
	sh.run(exitFailed, "outbox cancel late missing --reason r").has("no scheduled event has the key or id missing")
	sh.run(exitFine, "outbox cancel shared --service user --reason pardoned", late.ID).has("2 events cancelled.")
	sh.run(exitFine, "outbox list --scheduled --json").values("service", "review")
	db.Want(`SELECT concat_ws(' ', action, actor, reason, event_id, outcome) FROM audit ORDER BY id`,
		"outbox cancel on-call pardoned "+late.ID+" cancelled", "outbox cancel on-call pardoned "+soon.ID+" cancelled")
}

func TestARecurringEventIsListedWithItsNextTimeAndCannotBeCancelled(t *testing.T) {
	t.Parallel()
	db := admintest.NewDatabase(t)
	sh := newShell(t, db)
	box, err := outbox.New(db.Pool, outbox.Config{Service: "user", Schema: db.Schema})
	db.Must(err)
	db.Must(box.Every("amnesty", "@yearly", time.UTC, func(time.Time) event.Any { return event.New(event.UserUnbanned{UserID: 1}) }))
	_, err = relay.RecurringOf(box).Pass(t.Context())
	db.Must(err)

	next := db.Texts(`SELECT to_char(declared_at AT TIME ZONE 'UTC' + interval '1 year', 'YYYY') FROM outbox_recurring`)[0] + "-01-01T00:00:00Z"
	sh.run(exitFine, "outbox list --scheduled --json").values("service key due_at every", "user amnesty "+next+" @yearly in UTC")
	sh.run(exitFine, "outbox list --scheduled").has("EVERY", next+" amnesty", "@yearly in UTC")
	sh.run(exitFailed, "outbox cancel amnesty --reason r").has("amnesty is a recurring event", "without its call of Every")
}
