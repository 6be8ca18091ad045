package recipes

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// occurredIn adds an event as if that had been done in June of the year.
func occurredIn(t *testing.T, s *eventkit.Service, year int, p event.Payload) {
	t.Helper()
	e := event.New(p)
	e.OccurredAt = time.Date(year, time.June, 1, 0, 0, 0, 0, time.UTC)
	testenv.Check(t, pgx.BeginFunc(t.Context(), s.Pool, func(tx pgx.Tx) error { return s.Outbox.Add(t.Context(), tx, e) }))
}

// withHistory leaves the shop stopped, having closed an order while it had no handler for parcel.sent.
func withHistory(t *testing.T) {
	setUpServers(t)
	s := open(t)
	inbox.Handle(s.Consumer, closeOrder)
	defer run(t, s)()
	occurredIn(t, s, 2025, ParcelSent{1})
	occurredIn(t, s, 2025, ParcelDelivered{1})
	awaitEffects(t, s, "close parcel:1")
}

func TestANewHandlerStartsAtATime(t *testing.T) {
	withHistory(t)
	s := open(t)
	inbox.Handle(s.Consumer, closeOrder)

	launch := time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)
	inbox.Handle(s.Consumer, charge, inbox.StartAt(launch))

	run(t, s)
	occurredIn(t, s, 2026, ParcelSent{1}) // it is behind the old one in its partition
	awaitEffects(t, s, "close parcel:1", "charge parcel:1")
	occurredIn(t, s, 2026, ParcelDelivered{1})
	awaitEffects(t, s, "close parcel:1", "charge parcel:1", "close parcel:1")
}

func TestWithNeitherAnOldEventRunsUnlessItIsTooLate(t *testing.T) {
	withHistory(t)
	s := open(t)
	occurredIn(t, s, 2025, ParcelSent{2})
	inbox.Handle(s.Consumer, closeOrder)
	inbox.Handle(s.Consumer, charge)

	run(t, s)
	awaitEffects(t, s, "close parcel:1", "charge parcel:2")
	testenv.Eventually(t, "a dead letter", func() bool { return deadAggregates(t, s) == "parcel:1" })
	occurredIn(t, s, 2026, ParcelSent{1})
	awaitEffects(t, s, "close parcel:1", "charge parcel:2", "charge parcel:1")
}

func deadAggregates(t *testing.T, s *eventkit.Service) (aggregates string) {
	t.Helper()
	testenv.Check(t, s.Pool.QueryRow(t.Context(), `SELECT coalesce(string_agg(aggregate_id, ' '), '') FROM eventkit.dead_letters`).Scan(&aggregates))
	return aggregates
}

func TestANewGroupRunsTheHistoryInOrder(t *testing.T) {
	withHistory(t)
	s := open(t)
	inbox.Handle(s.Consumer, closeOrder)
	indexParcel, unindexParcel := record[ParcelSent]("index"), record[ParcelDelivered]("unindex")

	search := s.Group("shop-search")
	inbox.Handle(search, indexParcel)
	inbox.Handle(search, unindexParcel)

	run(t, s)
	awaitEffects(t, s, "close parcel:1", "index parcel:1", "unindex parcel:1")
}
