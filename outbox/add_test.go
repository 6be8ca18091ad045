package outbox_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/order"
	"github.com/kazmaps/eventkit/outbox"
)

func TestACommittedEventGoesOutWithItsEnvelopeAndARollbackDoesNot(t *testing.T) {
	t.Parallel()
	f := setup(t)
	check(t, f.begin(place("undone", 0)).Rollback(t.Context()))
	e, ctx := place("a", 0), envelope.WithCorrelationID(t.Context(), "request-1")
	check(t, pgx.BeginFunc(ctx, f.pool, func(tx pgx.Tx) error { return f.Add(ctx, tx, e) }))
	committed := time.Now()

	log := f.drain()
	wantOnceInOrder(t, log, 1)
	got, err := envelope.Read(envelope.Record{Headers: log[0].headers})
	check(t, err)
	check(t, got.Validate())
	if log[0].topic != "order.placed" || log[0].id != e.ID || got.ID != e.ID || got.AggregateID != "a" || got.Source != service ||
		got.CorrelationID != "request-1" || !got.OccurredAt.Equal(e.OccurredAt) || got.PublishedAt.Before(committed) {
		t.Errorf("got %+v", log[0])
	}
}

// ways are the paths by which events reach the table.
var ways = map[string]func(*fixture, ...event.Any){
	"one call": (*fixture).add,
	"a call each": func(f *fixture, events ...event.Any) {
		for _, e := range events {
			f.add(e)
		}
	},
	"alternating": func(f *fixture, events ...event.Any) {
		f.add(events[0])
		f.add(events[1:3]...)
		f.add(events[3])
		f.add(events[4:]...)
	},
	"database/sql": func(f *fixture, events ...event.Any) {
		f.addSQL(events[0])
		f.addSQL(events[1:]...)
	},
	"watermill-sql": func(f *fixture, events ...event.Any) {
		for _, e := range events {
			f.publishSQL(e)
		}
	},
}

func TestAfterNamesTheLatestEarlierEventOfEachType(t *testing.T) {
	t.Parallel()
	for name, add := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			const a = `a "b", {c}\ 'é'`
			first, payment, second, third := place(a, 0), pay(a, 1), place(a, 2), place(a, 3)
			payment.ID = "order.placed=x&y@z %"
			add(f, first, payment, place("b", 0), second, third)

			log := byOrder(f.drain())
			wantOnceInOrder(t, log, 5)
			paidEntry := order.Entry{Type: "order.paid", ID: payment.ID, Topic: "payments"}
			for i, want := range [][]order.Entry{
				nil,
				{{Type: "order.placed", ID: first.ID}},
				{paidEntry, {Type: "order.placed", ID: first.ID}},
				{paidEntry, {Type: "order.placed", ID: second.ID}},
				nil,
			} {
				if got, present := log[i].headers[envelope.HeaderAfter]; got != order.FormatAfter(want) || present != (want != nil) {
					t.Errorf("event %d: After is %q, want %q", i, got, order.FormatAfter(want))
				}
			}
		})
	}
}

func TestAnEventAddedTwiceDoesNotNameItself(t *testing.T) {
	t.Parallel()
	f := setup(t)
	e := place("a", 0)
	f.add(e)
	f.add(e)
	if log := f.drain(); len(log) != 2 || log[1].after() != "" {
		t.Errorf("got %+v", log)
	}
}

func TestConcurrentWritersOfAnAggregateFormOneChainInCommitOrder(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	relay(t, f.Outbox, batching{b})
	// Each writer numbers its event under the lock that Add took.
	f.exec("CREATE TABLE commits (n serial, id text)")
	var wg sync.WaitGroup
	for w := range 6 {
		wg.Go(func() {
			for range 20 {
				e, other := place("shared", 0), place(fmt.Sprint("own", w), 0)
				if err := pgx.BeginFunc(t.Context(), f.pool, func(tx pgx.Tx) error {
					if err := f.Add(t.Context(), tx, []event.Any{e, other}[:1+w%2]...); err != nil {
						return err
					}
					_, err := tx.Exec(t.Context(), "INSERT INTO commits (id) VALUES ($1)", e.ID)
					return err
				}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	f.awaitDepth(0)

	want := value[[]string](f, "SELECT array_agg(id ORDER BY n) FROM commits")
	log := slices.DeleteFunc(b.all(), func(s sent) bool { return s.Order != "shared" })
	if len(log) != 120 {
		t.Fatalf("got %d events, want 120", len(log))
	}
	for i, s := range log {
		// Writers commit in another order than they made their events, so After may name earlier ones too.
		named := s.named(t, "order.placed")
		if slices.ContainsFunc(named, func(id string) bool { return !slices.Contains(want[:i], id) }) {
			t.Fatalf("event %d names %v, which are not all before it", i, named)
		}
		if s.id != want[i] || i > 0 && (!slices.Contains(named, want[i-1]) || s.position(t).Row <= log[i-1].position(t).Row) {
			t.Fatalf("event %d is %+v, want %s after %+v", i, s, want[i], log[max(i-1, 0)])
		}
	}
}

func TestTheOlderTransactionGoesSecondIfItAddsSecond(t *testing.T) {
	t.Parallel()
	f := setup(t)
	older := f.begin(place("other", 0))
	newer := f.begin(place("a", 0))
	done := make(chan error, 1)
	go func() { done <- errors.Join(f.Add(t.Context(), older, place("a", 2)), older.Commit(t.Context())) }()
	f.awaitLockWait(newer)
	check(t, f.Add(t.Context(), newer, place("a", 1)))
	check(t, newer.Commit(t.Context()))
	check(t, <-done)
	wantOnceInOrder(t, f.drain(), 4)
}

func TestCopiesShareIDPositionAndAfter(t *testing.T) {
	t.Parallel()
	f := setup(t)
	payment, both := pay("a", 0), place("a", 1, event.AlsoAs(placedV2{Order: "a", N: 1}))
	f.add(payment)
	f.add(both)
	f.add(pay("a", 2))

	log := f.drain()
	wantInOrder(t, log, 3)
	v2, v1 := log[1], log[2]
	if v2.topic != "order.placed.v2" || v1.topic != "order.placed" || v1.id != both.ID || v2.id != both.ID || v1.position(t) != v2.position(t) {
		t.Errorf("got %+v and %+v", v2, v1)
	}
	want := "order.paid=" + payment.ID + "@payments"
	if v1.after() != want || v2.after() != want || log[3].after() != want+"&order.placed="+both.ID+"@order.placed.v2" {
		t.Errorf("After is %q, %q and %q", v2.after(), v1.after(), log[3].after())
	}
}

func TestARepeatedIdempotencyKeyDoesNothing(t *testing.T) {
	t.Parallel()
	f := setup(t)
	request := func() event.Event[placed] {
		return place("a", 0, event.WithIdempotencyKey("request-1"), event.AlsoAs(placedV2{Order: "a"}))
	}
	first, repeat, later := request(), request(), place("a", 1)
	f.add(first, repeat, later)
	if log := f.drain(); len(log) != 3 {
		t.Fatalf("got %d records, want two schemas of one event, and one more", len(log))
	}

	const state = "SELECT concat((SELECT a FROM outbox_aggregates a), (SELECT k FROM outbox_keys k))"
	before := value[string](f, state)
	f.add(request())
	if after := value[string](f, state); after != before || f.depth() != 0 {
		t.Errorf("the repeat left %d rows, and changed %s to %s", f.depth(), before, after)
	}
	f.add(request(), pay("a", 2))
	if log := f.drain(); len(log) != 1 || log[0].after() != "order.placed="+later.ID {
		t.Errorf("got %+v, want one event after %s", log, later.ID)
	}
}

func TestAConcurrentRepeatCountsOnlyIfTheFirstRollsBack(t *testing.T) {
	t.Parallel()
	for winner, finish := range []func(pgx.Tx) error{
		func(tx pgx.Tx) error { return tx.Commit(t.Context()) },
		func(tx pgx.Tx) error { return tx.Rollback(t.Context()) },
	} {
		f := setup(t)
		first := f.begin(place("a", 0, event.WithIdempotencyKey("k")))
		done := make(chan error, 1)
		go func() { done <- f.tryAdd(place("a", 1, event.WithIdempotencyKey("k"))) }()
		f.awaitLockWait(first)
		check(t, finish(first))
		check(t, <-done)
		if log := f.drain(); len(log) != 1 || log[0].N != winner {
			t.Errorf("got %+v, want only request %d", log, winner)
		}
	}
}

func TestAKeyIsRememberedForItsTopicsRetention(t *testing.T) {
	t.Parallel()
	f := setup(t)
	add := func() {
		f.add(place("a", 0, event.WithIdempotencyKey("k")), pay("a", 0, event.WithIdempotencyKey("k")))
	}
	add()
	for _, step := range []struct{ hours, rows int }{{7*24 - 1, 2}, {2, 3}} {
		f.exec("UPDATE outbox_keys SET expires_at = expires_at - $1 * interval '1 hour'", step.hours)
		add()
		if f.depth() != step.rows {
			t.Fatalf("%d hours on there are %d rows, want %d", step.hours, f.depth(), step.rows)
		}
	}
}

func TestABadEventIsRefusedAndTheTransactionStaysUsable(t *testing.T) {
	t.Parallel()
	f := setup(t)
	tx := f.begin()
	for want, bad := range map[string]event.Any{
		"outbox: order.placed: n is -1": place("a", -1),
		"AggregateID":                   place("a\x00", 0),
		"field note is 921602 bytes":    event.New(placed{Order: "a", Note: strings.Repeat("x", 900<<10)}),
		`its publisher is "review"`:     event.New(event.ReviewCreated{ReviewID: 1, PlaceID: 1, UserID: 1, Rating: 5}),
		"event is nil":                  nil,
	} {
		err := f.Add(t.Context(), tx, place("good", 0), bad)
		if wantError(t, err, want); !errors.Is(err, outbox.ErrInvalid) {
			t.Errorf("%v does not match ErrInvalid", err)
		}
	}
	wantError(t, f.Add(t.Context(), nil, place("a", 0)), "transaction is nil")
	check(t, f.Add(t.Context(), tx, event.New(placed{Order: "large", Note: strings.Repeat("x", 899<<10)})))
	check(t, tx.Commit(t.Context()))
	if log := f.drain(); len(log) != 1 || len(log[0].Note) != 899<<10 {
		t.Errorf("got %d records, want the large one only", len(log))
	}
}

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return fmt.Sprint(err)
}

func TestConflictsStayRecognisable(t *testing.T) {
	t.Parallel()
	f, ctx := setup(t), t.Context()
	for _, events := range [][]event.Any{{place("a", 0)}, {place("a", 0), place("b", 0)}} {
		err := pgx.BeginTxFunc(ctx, f.pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "SELECT 1")
			check(t, err)
			f.add(place("a", 0))
			return f.Add(ctx, tx, events...)
		})
		if sqlState(err) != "40001" {
			t.Errorf("got %v, want a serialisation failure", err)
		}
	}

	one, two := f.begin(place("a", 0)), f.begin(place("b", 0))
	done := make(chan error, 1)
	go func() { done <- f.Add(ctx, one, place("b", 0)) }()
	if err := errors.Join(f.Add(ctx, two, place("a", 0)), <-done); sqlState(err) != "40P01" {
		t.Errorf("got %v, want a deadlock", err)
	}
}

func TestOneCallLocksItsAggregatesInOneOrder(t *testing.T) {
	t.Parallel()
	f := setup(t)
	holder := f.begin(place("a", 0))
	done := make(chan error, 1)
	go func() { done <- f.tryAdd(place("b", 1), place("a", 1)) }()
	f.awaitLockWait(holder)
	check(t, f.Add(t.Context(), holder, place("b", 0))) // a deadlock if the waiter had taken b
	check(t, holder.Commit(t.Context()))
	check(t, <-done)
	wantOnceInOrder(t, f.drain(), 4)
}

func TestABadConfigNamesItsField(t *testing.T) {
	t.Parallel()
	pool, _ := testenv.Schema(t)
	for want, config := range map[string]outbox.Config{
		"Config.Service is empty": {},
		`Config.Service is "a\n"`: {Service: "a\n"},
		"Config.Schema":           {Service: service, Schema: "a'b"},
		"Config.MaxEventBytes":    {Service: service, MaxEventBytes: -1},
		"Config.PublishTimeout":   {Service: service, PublishTimeout: -1},
	} {
		_, err := outbox.New(pool, config)
		wantError(t, err, want)
	}
	_, err := outbox.New(nil, outbox.Config{Service: service})
	wantError(t, err, "pool is nil")
}

func TestAMissingMigrationIsNamed(t *testing.T) {
	t.Parallel()
	pool, empty := testenv.Schema(t)
	for _, name := range []string{empty, empty + "_absent"} {
		box, err := outbox.New(pool, outbox.Config{Service: service, Schema: name})
		check(t, err)
		wantError(t, box.Relay(t.Context(), &broker{}), name, "call Migrate")
		wantError(t, box.Relay(t.Context(), nil), "publisher is nil")
		for _, events := range [][]event.Any{series("a", 1, 1), series("a", 1, 2)} {
			err := pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error { return box.Add(t.Context(), tx, events...) })
			wantError(t, err, name, "call Migrate")
		}
	}
}
