package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/baggage"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/internal/wire/order"
	"github.com/kazmaps/eventkit/outbox"
)

var (
	past   = time.Date(2020, 3, 4, 5, 6, 7, 8, time.FixedZone("", 5*3600))
	future = time.Now().Add(24 * time.Hour)
)

func (f *fixture) commit(do func(context.Context, pgx.Tx) error) {
	f.t.Helper()
	ctx := f.t.Context()
	check(f.t, pgx.BeginFunc(ctx, f.pool, func(tx pgx.Tx) error { return do(ctx, tx) }))
}

func (f *fixture) schedule(key string, at time.Time, e event.Any) {
	f.t.Helper()
	f.commit(func(ctx context.Context, tx pgx.Tx) error { return f.Schedule(ctx, tx, key, at, e) })
}

func (f *fixture) unschedule(key string) (cancelled bool) {
	f.t.Helper()
	f.commit(func(ctx context.Context, tx pgx.Tx) (err error) {
		cancelled, err = f.Unschedule(ctx, tx, key)
		return err
	})
	return cancelled
}

func (f *fixture) awaitScheduled(n int) {
	f.t.Helper()
	testenv.Eventually(f.t, fmt.Sprintf("%d scheduled events", n), func() bool {
		return value[int](f, "SELECT count(*) FROM outbox_scheduled") == n
	})
}

func TestAScheduledEventTakesItsPlaceWhenItFallsDue(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	relay(t, f.Outbox, batching{b})
	first, reminder, last := pay("a", 0), place("a", 1, event.AlsoAs(placedV2{Order: "a", N: 1})), pay("a", 2)
	reminder.TraceParent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	f.schedule("reminder", future, place("replaced", 0))
	f.add(first)
	b.await(t, 1)
	if s := f.status(); s.Scheduled != 1 || s.Overdue != 0 {
		t.Errorf("got %+v", s)
	}

	due := value[time.Time](f, "SELECT now() + interval '300 milliseconds'")
	f.commit(func(ctx context.Context, tx pgx.Tx) error {
		tenant, err := baggage.Parse("tenant=7")
		check(t, err)
		return f.Schedule(baggage.ContextWithBaggage(envelope.WithCorrelationID(ctx, "request-1"), tenant), tx, "reminder", due, reminder)
	})
	b.await(t, 3)
	f.add(last)
	b.await(t, 4)
	log := b.all()
	wantInOrder(t, log, 3)
	for _, s := range log[1:3] {
		got, err := envelope.Read(envelope.Record{Headers: s.headers})
		check(t, err)
		if got.ID != reminder.ID || got.CorrelationID != "request-1" || got.Baggage != "tenant=7" ||
			got.TraceParent != reminder.TraceParent || !got.OccurredAt.Equal(due) ||
			s.position(t).Row < due.UnixMicro() || s.after() != order.FormatAfter([]order.Entry{{Type: "order.paid", ID: first.ID, Topic: "payments"}}) {
			t.Errorf("got %+v", s)
		}
	}
	if !strings.Contains(log[3].after(), reminder.ID) || f.unschedule("reminder") {
		t.Errorf("the next event's After is %q, or the published event could be unscheduled", log[3].after())
	}
}

func TestAScheduledDocumentOccursWhenItIsDue(t *testing.T) {
	t.Parallel()
	f := setup(t, func(c *outbox.Config) { c.Service = "renewal" })
	f.schedule("renew", past, event.New(ltans.RenewalDue{Aggregate: "arc-1"}))
	f.exec("SELECT outbox_move('renewal', '{}', '', 10)")
	records, err := f.ops.Records(t.Context(), "")
	check(t, err)
	got, err := envelope.Read(envelope.Record{Value: records[0].Value})
	if err != nil || !got.OccurredAt.Equal(past) {
		t.Errorf("got %s: %v", records[0].Value, err)
	}
}

func TestSchedulesCommitWithTheirTransactionAndBelongToTheirService(t *testing.T) {
	t.Parallel()
	f, ctx := setup(t), t.Context()
	other := setupAt(t, f.url, f.config.Schema, func(c *outbox.Config) { c.Service = "other" })
	for _, commit := range []bool{false, true} {
		f.inSQL(func(tx *sql.Tx, _ message.Publisher) bool {
			check(t, f.ScheduleSQL(ctx, tx, "k", past, place(`a "b", {c}\`, 0, event.AlsoAs(placedV2{Order: `a "b", {c}\`}))))
			return commit
		})
		if got := f.status().Scheduled == 1; got != commit || other.unschedule("k") {
			t.Fatalf("committed: %t, scheduled: %t, or another service cancelled it", commit, got)
		}
	}
	for _, commit := range []bool{false, true} {
		f.inSQL(func(tx *sql.Tx, _ message.Publisher) bool {
			if cancelled, err := f.UnscheduleSQL(ctx, tx, "k"); err != nil || !cancelled {
				t.Errorf("got %t, %v", cancelled, err)
			}
			return commit
		})
	}
	if f.unschedule("k") {
		t.Error("it was cancelled twice")
	}
}

func TestABadScheduleIsRefusedAndTheTransactionStaysUsable(t *testing.T) {
	t.Parallel()
	f, ctx := setup(t), t.Context()
	tx := f.begin()
	_, badKey := f.Unschedule(ctx, tx, "\xff")
	for want, err := range map[string]error{
		"n is -1":           f.Schedule(ctx, tx, "k", future, place("a", -1)),
		"event is nil":      f.Schedule(ctx, tx, "k", future, nil),
		"MaxEventBytes":     f.Schedule(ctx, tx, "k", future, event.New(placed{Order: "a", Note: strings.Repeat("x", 1<<20)})),
		"key is empty":      f.Schedule(ctx, tx, "", future, place("a", 0)),
		"control character": f.Schedule(ctx, tx, "\x00", future, place("a", 0)),
		"UTF-8":             badKey,
		"at most 255":       f.Schedule(ctx, tx, strings.Repeat("k", 256), future, place("a", 0)),
		"not set":           f.Schedule(ctx, tx, "k", time.Time{}, place("a", 0)),
		"want 1 to 9999":    f.Schedule(ctx, tx, "k", time.Unix(future.UnixMilli(), 0), place("a", 0)),
	} {
		wantError(t, err, want)
		if !errors.Is(err, outbox.ErrInvalid) {
			t.Errorf("%v is not ErrInvalid", err)
		}
	}
	wantError(t, f.ScheduleSQL(ctx, nil, "k", future, place("a", 0)), "transaction is nil")
	check(t, f.Schedule(ctx, tx, "k", time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC), place("a", 0)))
	check(t, tx.Commit(ctx))
	if s := f.status(); s.Scheduled != 1 || s.Overdue != 0 {
		t.Errorf("got %+v", s)
	}
}

func TestAScheduledEventHeedsItsIdempotencyKey(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.add(place("a", 0, event.WithIdempotencyKey("k")))
	f.schedule("again", past, place("a", 0, event.WithIdempotencyKey("k")))
	f.exec("SELECT outbox_move('shop', '{}', '', 10)")
	f.awaitScheduled(0)
	wantOnceInOrder(t, f.drain(), 1)
}

func TestSeveralMoversMoveEachEventOnceInOrderUnlessItIsCancelled(t *testing.T) {
	t.Parallel()
	f := setup(t)
	const orders, each, raced = 40, 15, 200
	f.commit(func(ctx context.Context, tx pgx.Tx) error {
		for i, e := range append(series("a", orders, each), series("raced", raced, 1)...) {
			check(t, f.Schedule(ctx, tx, fmt.Sprint(i), past.Add(time.Duration(i/100)*time.Second), e))
		}
		return nil
	})
	// A connection that breaks at any moment is all that Postgres sees of a crash.
	proxy, url := faultproxy.Postgres(t, f.url)
	name, err := schema.Parse(f.config.Schema)
	check(t, err)
	for _, url := range []string{url, url, f.url} {
		db := outboxdb.New(testenv.Pool(t, url), name).Service(service)
		testenv.Go(t, func(ctx context.Context) error {
			for retry.Sleep(ctx, 5*time.Millisecond) {
				_, _ = db.Move(ctx, nil) // the cuts below fail some
			}
			return nil
		})
	}
	cancelled := map[string]bool{}
	for i := range raced {
		if i%20 == 19 {
			proxy.Cut()
		}
		cancelled[fmt.Sprint("raced", i)] = f.unschedule(fmt.Sprint(orders*each + i))
	}
	f.awaitScheduled(0)

	records, err := f.ops.Records(t.Context(), "")
	check(t, err)
	next := map[string]int{}
	for _, r := range records {
		e, err := event.Decode[placed](r)
		check(t, err)
		if e.Payload.N != next[e.AggregateID] {
			t.Fatalf("%s has event %d in place %d", e.AggregateID, e.Payload.N, next[e.AggregateID])
		}
		next[e.AggregateID]++
	}
	published := orders * each
	for aggregate, inTime := range cancelled {
		if inTime == (next[aggregate] > 0) {
			t.Errorf("%s: Unschedule said %t, and %d events were published", aggregate, inTime, next[aggregate])
		}
		published += next[aggregate]
	}
	if len(records) != published {
		t.Errorf("got %d records, want %d", len(records), published)
	}
}

func TestAnOpenTransactionHoldsBackOnlyItsOwnEventsAndCanStillUnschedule(t *testing.T) {
	t.Parallel()
	f, b, ctx := setup(t), &broker{}, t.Context()
	f.add(place("known", 0))
	// More than a page of due events are of aggregates that the transaction holds.
	const behind = 250
	f.commit(func(ctx context.Context, tx pgx.Tx) error {
		for n := range behind {
			check(t, f.Schedule(ctx, tx, fmt.Sprint("known", n), past, place("known", n+2)))
		}
		return errors.Join(f.Schedule(ctx, tx, "new", past, place("new", 9)), f.Schedule(ctx, tx, "doubted", past, place("doubted", 0)),
			f.Schedule(ctx, tx, "free", past, place("free", 0)))
	})
	tx, undone := f.begin(place("known", 1), place("new", 0)), f.begin()
	_, err := f.Unschedule(ctx, undone, "doubted")
	check(t, err)

	relay(t, f.Outbox, batching{b})
	f.awaitScheduled(behind + 2)
	f.awaitLockWait(tx)
	if cancelled, err := f.Unschedule(ctx, tx, "new"); err != nil || !cancelled {
		t.Fatalf("got %t, %v", cancelled, err)
	}
	check(t, awaitHealth(t, f.Outbox, true))
	if s := f.status(); s.Overdue <= 0 || s.Overdue > time.Hour {
		t.Errorf("they are overdue by %s, want the time since they were stored", s.Overdue)
	}
	check(t, errors.Join(tx.Commit(ctx), undone.Rollback(ctx)))
	f.awaitScheduled(0)
	f.awaitDepth(0)
	wantOnceInOrder(t, b.all(), behind+5)
}

func TestAnAggregateThatAlwaysHasAWriterGetsItsScheduledEvent(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.add(place("hot", 0))
	// Each writer commits only once another waits, so the lock is never free.
	ctx, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for range 3 {
		writers.Go(func() {
			for ctx.Err() == nil {
				_ = pgx.BeginFunc(ctx, f.pool, func(tx pgx.Tx) error {
					err := f.Add(ctx, tx, place("hot", 0))
					for awaited := false; err == nil && !awaited; {
						err = tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND transactionid = pg_current_xact_id()::xid), pg_sleep(0.01)`).Scan(&awaited, nil)
					}
					return err
				})
			}
		})
	}
	testenv.Eventually(t, "writers that take turns", func() bool { return f.depth() > 3 })
	f.schedule("k", past, pay("hot", 0))
	relay(t, f.Outbox, batching{&broker{}})
	f.awaitScheduled(0)
}

func TestFutureEventsAreNotRead(t *testing.T) {
	t.Parallel()
	f, ctx := setup(t), t.Context()
	f.exec("ANALYZE outbox_scheduled")
	tx, err := testenv.Pool(t, f.url).Begin(ctx)
	check(t, err)
	defer func() { check(t, tx.Rollback(ctx)) }()
	work := func() {
		check(t, errors.Join(f.Schedule(ctx, tx, "due", past, place("a", 0)), f.Schedule(ctx, tx, "undone", future, place("a", 0))))
		_, err := f.Unschedule(ctx, tx, "undone")
		check(t, err)
		_, err = tx.Exec(ctx, "SELECT outbox_move('shop', '{}', '', 10)")
		check(t, err)
	}
	for range 8 { // until the plans are kept
		work()
	}
	f.schedule("model", future, place("b", 0))
	f.exec(`INSERT INTO outbox_scheduled (due_at, key_seconds, service, key, aggregate_id, event_id, event_type, correlation_id, entry, topics, header_sets, payloads)
		SELECT due_at, 0, service, i, i, i, event_type, '', entry, topics, '{""}', '{""}' FROM outbox_scheduled, generate_series(1, 10000) i`)
	work()
	const touched = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relid = 'outbox_scheduled'::regclass"
	var rows int
	check(t, tx.QueryRow(ctx, touched).Scan(&rows))
	if rows == 0 || rows > 200 {
		t.Errorf("%d scheduled rows were touched, want a few dozen", rows)
	}
	var counted int
	check(t, tx.QueryRow(ctx, "SELECT scheduled FROM outbox_schedules(50)").Scan(&counted))
	check(t, tx.QueryRow(ctx, touched).Scan(&rows))
	if counted != 50 || rows > 300 {
		t.Errorf("%d rows were touched to count %d", rows, counted)
	}
	if s := f.status(); s.Scheduled != 10_001 || s.Depth != 0 || s.OldestAge != 0 {
		t.Errorf("got %+v", s)
	}
}
