package outbox_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/outbox"
)

func TestABacklogLargerThanTheWindowGoesOutOnceInOrder(t *testing.T) {
	t.Parallel()
	eachPublisher(t, func(t *testing.T, b *broker, p message.Publisher, _ func(string) error) {
		f := setup(t)
		f.add(series("a", 300, 30)...)
		relay(t, f.Outbox, p)
		f.awaitDepth(0)
		wantOnceInOrder(t, b.all(), 9000)
	})
}

// keepBusy relays events of one order, from number n on, for a whole interval between two
// renewals of the lease: time for the relay to move its mark as far as it dares. It returns
// the next number.
func (f *fixture) keepBusy(b *broker, order string, n int) int {
	f.t.Helper()
	const expiry = "SELECT coalesce(max(expires_at)::text, '') FROM outbox_relays"
	for range 2 {
		lease := value[string](f, expiry)
		testenv.Eventually(f.t, "a renewal", func() bool {
			f.add(place(order, n))
			n++
			b.await(f.t, n)
			return value[string](f, expiry) != lease
		})
	}
	return n
}

func TestALateCommitIsNotLostAndStallsNothing(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	unrelated := f.begin()
	_, err := unrelated.Exec(t.Context(), "CREATE TABLE unrelated AS SELECT 1")
	check(t, err)
	late := f.begin(place("late", 0))
	relay(t, f.Outbox, batching{b})

	n := f.keepBusy(b, "prompt", 0)
	check(t, late.Commit(t.Context()))
	f.add(place("late", 1))
	f.awaitDepth(0)
	wantOnceInOrder(t, b.all(), n+2)
}

func TestAWriterThatDrewItsIDBeforeHavingATransactionIDIsWaitedFor(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	// The trigger holds one insert between drawing its id and writing anything.
	gate := f.begin()
	_, err := gate.Exec(t.Context(), "SELECT pg_advisory_xact_lock(hashtext(current_schema()))")
	check(t, err)
	f.exec(`CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS
		$$ BEGIN PERFORM pg_advisory_xact_lock(hashtext(current_schema())); RETURN NEW; END $$;
		CREATE TRIGGER hold BEFORE INSERT ON outbox FOR EACH ROW WHEN (NEW.event_id = 'held') EXECUTE FUNCTION hold()`)
	f.add(place("template", 0))
	done := make(chan error, 1)
	go func() {
		_, err := f.pool.Exec(t.Context(), `
			INSERT INTO outbox (position, service, aggregate_id, topic, event_id, event_type, correlation_id, after, headers, value)
			SELECT position, service, 'held', topic, 'held', event_type, '', '', headers, value FROM outbox`)
		done <- err
	}()
	f.awaitLockWait(gate)
	f.add(place("later", 0))
	relay(t, f.Outbox, batching{b})
	f.awaitDepth(0)

	check(t, gate.Commit(t.Context()))
	check(t, <-done)
	b.await(t, 3)
}

func TestARejectedRecordHoldsBackOnlyItsAggregateUntilItIsMended(t *testing.T) {
	t.Parallel()
	eachPublisher(t, func(t *testing.T, b *broker, p message.Publisher, refusal func(string) error) {
		f := setup(t)
		const cause = "too large\x00\xff\x1b[2J"
		b.on(refusing("bad0", refusal(cause)))
		f.add(series("bad", 1, 3)...)
		stop := relay(t, f.Outbox, p)
		n := 0
		row := f.awaitFailed(func(r outboxdb.Row) bool {
			f.add(place("good", n))
			n++
			return isRejected(r) && r.Attempts >= 2
		})
		f.awaitDepth(3)
		if row.Error != cause || row.AggregateID != "bad0" || f.status().Rejected != 1 {
			t.Errorf("got %+v and %+v", row, f.status())
		}
		if view := value[string](f, "SELECT string_agg(concat(state, ':', error), ',' ORDER BY id) FROM outbox_pending"); view !=
			`rejected:too large\000\377 [2J,waiting:,waiting:` {
			t.Errorf("the view has %q", view)
		}
		testenv.Eventually(t, "health in spite of the rejection", func() bool { return f.Health(t.Context()) == nil })

		// The next relay finds the aggregate blocked, and frees it too.
		stop()
		relay(t, f.Outbox, p)
		f.add(place("bad0", 3), place("good", n))
		f.awaitDepth(4)
		b.on(nil)
		f.awaitDepth(0)
		wantOnceInOrder(t, b.all(), n+5)
		if left := value[int](f, "SELECT count(*) FROM outbox_failures"); left != 0 {
			t.Errorf("%d failures are left", left)
		}
	})
}

// multiply adds n copies of each pending row, far faster than Add could under -race.
func (f *fixture) multiply(n int) {
	f.t.Helper()
	f.exec(`INSERT INTO outbox (position, service, aggregate_id, topic, event_id, event_type, correlation_id, after, headers, value)
		SELECT position + i, service, aggregate_id, topic, '', '', '', '', '', value FROM outbox, generate_series(1, $1) i ORDER BY i, id`, n)
}

func TestOthersFlowPastAHundredThousandRowsBehindARejectedOne(t *testing.T) {
	t.Parallel()
	eachPublisher(t, func(t *testing.T, b *broker, p message.Publisher, refusal func(string) error) {
		f := setup(t)
		b.on(refusing("bad", refusal("no")))
		f.add(place("bad", 0))
		f.multiply(100_000)
		f.add(series("good", 10, 10)...)
		relay(t, f.Outbox, p)
		b.await(t, 100)
		wantOnceInOrder(t, b.all(), 100)

		var mended atomic.Int64
		b.on(func(_ context.Context, s sent) error {
			if s.Order == "bad" {
				mended.Add(1)
			}
			return nil
		})
		testenv.Eventually(t, "the backlog to flow", func() bool { return mended.Load() > 1000 })
	})
}

func TestASlowAggregatesBacklogDoesNotStarveTheOthers(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	release := make(chan struct{})
	b.on(func(ctx context.Context, s sent) error {
		if s.Order != "slow" {
			return nil
		}
		select {
		case <-release:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	f.add(place("slow", 0))
	f.multiply(25_000)
	f.add(series("quick", 10, 10)...)
	f.config.PublishTimeout = 2 * testenv.Patience
	relay(t, f.replica(f.pool), b)
	b.await(t, 100)

	close(release)
	b.await(t, 25_101)
	f.awaitDepth(0)
	slow := slices.DeleteFunc(b.all(), func(s sent) bool { return s.Order != "slow" })
	for i, s := range slow {
		if len(slow) != 25_001 || s.position(t).Row != slow[0].position(t).Row+int64(i) {
			t.Fatalf("record %d of %d is at %v, and the first at %v", i, len(slow), s.position(t), slow[0].position(t))
		}
	}
}

func TestOthersFlowPastMoreRejectedAggregatesThanTheWindowHolds(t *testing.T) {
	t.Parallel()
	eachPublisher(t, func(t *testing.T, b *broker, p message.Publisher, refusal func(string) error) {
		f := setup(t)
		b.on(func(_ context.Context, s sent) error {
			if strings.HasPrefix(s.Order, "bad") {
				return refusal("no such topic")
			}
			return nil
		})
		f.add(append(series("bad", 8500, 1), place("bad7", 1), place("good", 0))...)
		relay(t, f.Outbox, p)
		b.await(t, 1)
		b.on(nil)
		f.awaitDepth(0)
		wantOnceInOrder(t, b.all(), 8502)
	})
}

func TestADiscardIsAuditedAndItsSuccessorsFlow(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	bad := place("a", 0, event.AlsoAs(placedV2{Order: "a"}))
	b.on(func(_ context.Context, s sent) error {
		if s.id == bad.ID {
			return rejection("never")
		}
		return nil
	})
	f.add(bad, place("a", 1), place("a", 2))
	relay(t, f.Outbox, batching{b})
	row := f.awaitFailed(isRejected)

	gone, err := f.ops.Discard(t.Context(), []int64{row.ID}, "ann", "it's junk")
	check(t, err)
	f.awaitDepth(0)
	if log := b.all(); len(gone) != 2 || len(log) != 2 || log[0].N != 1 || log[1].N != 2 {
		t.Errorf("discarded %+v, and sent %+v", gone, log)
	}
	audit := value[string](f, "SELECT string_agg(concat_ws('|', actor, action, reason, service, event_id, event_type), ',') FROM audit")
	if want := "ann|outbox discard|it's junk|shop|" + bad.ID + "|order.placed"; audit != want {
		t.Errorf("the audit has %q, want %q", audit, want)
	}
}

func TestAnOperatorsRetryCutsTheBackoffShort(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	b.on(refusing("a", rejection("no")))
	f.add(place("a", 0), place("a", 1))
	stop := relay(t, f.Outbox, batching{b})
	f.awaitFailed(isRejected)
	stop()
	f.exec("UPDATE outbox_failures SET retry_at = now() + interval '1 day'")
	b.on(nil)
	relay(t, f.Outbox, batching{b})
	f.add(place("b", 0))
	f.awaitDepth(2)

	rows, err := f.ops.Retry(t.Context(), outboxdb.Filter{Service: service})
	if err != nil || len(rows) != 1 {
		t.Fatalf("retried %+v: %v", rows, err)
	}
	f.awaitDepth(0)
	wantOnceInOrder(t, b.all(), 3)
}

func TestADamagedRowIsRejected(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	f.add(place("a", 0), place("b", 0))
	f.exec(`UPDATE outbox SET headers = '\xff' WHERE aggregate_id = 'a'`)
	relay(t, f.Outbox, batching{b})
	f.awaitDepth(1)
	if row := f.awaitFailed(isRejected); !strings.Contains(row.Error, "damaged") || b.all()[0].Order != "b" {
		t.Errorf("got %+v", row)
	}
}

func TestOrderHoldsUnderRandomFailuresAndConcurrentWriters(t *testing.T) {
	t.Parallel()
	eachPublisher(t, func(t *testing.T, b *broker, p message.Publisher, refusal func(string) error) {
		f := setup(t)
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(1, 2))
		b.on(func(context.Context, sent) error {
			mu.Lock()
			defer mu.Unlock()
			return []error{refusal("no"), errDown, nil}[min(random.IntN(25), 2)]
		})
		relay(t, f.Outbox, p)
		var wg sync.WaitGroup
		for w := range 4 {
			wg.Go(func() {
				for events := range slices.Chunk(series(fmt.Sprint(w, "-"), 10, 25), 1+2*w) {
					if err := f.tryAdd(events...); err != nil {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
		f.awaitDepth(0)
		wantOnceInOrder(t, b.all(), 1000)
	})
}

func TestServicesShareASchema(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	reviews, err := outbox.New(f.pool, outbox.Config{Service: "review", Schema: f.config.Schema, Logger: f.config.Logger})
	check(t, err)
	check(t, pgx.BeginFunc(t.Context(), f.pool, func(tx pgx.Tx) error {
		return reviews.Add(t.Context(), tx, event.New(event.ReviewCreated{ReviewID: 1, PlaceID: 1, UserID: 1, Rating: 5}))
	}))
	f.add(place("review:1", 0))
	relay(t, f.Outbox, b)
	f.awaitDepth(1)
	relay(t, reviews, b)
	f.awaitDepth(0)
	if log := b.all(); len(log) != 2 || log[0].topic != "order.placed" || log[0].after() != "" || log[0].position(t).Outbox == log[1].position(t).Outbox {
		t.Errorf("got %+v, want two unrelated events from two outboxes", log)
	}
}

func TestALongGapInTheIDsIsCrossedAtOnce(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.add(place("a", 0))
	f.exec("SELECT setval('outbox_id_seq', 1e15::bigint)")
	f.add(place("a", 1))
	wantOnceInOrder(t, f.drain(), 2)
}

// A row that was sent but not deleted must not be left in front of a recorded failure:
// the next relay skips it with its aggregate, and goes back only as far as the failure.
func TestASentRowIsNotStrandedInFrontOfARejectedOne(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	b.on(func(_ context.Context, s sent) error {
		if s.Order == "a" && s.N == 1 {
			return rejection("no")
		}
		return nil
	})
	// A sequence counts the refused deletions, since it is not rolled back with them.
	f.exec(`CREATE SEQUENCE refusals;
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM nextval('refusals'); RAISE 'no'; END $$;
		CREATE TRIGGER refuse BEFORE DELETE ON outbox FOR EACH ROW EXECUTE FUNCTION refuse()`)
	f.add(place("a", 0), place("a", 1))
	stop := relay(t, f.Outbox, batching{b})
	testenv.Eventually(t, "deleting to fail", func() bool { return value[int](f, "SELECT last_value FROM refusals") >= 3 })
	stop()
	f.exec("DROP TRIGGER refuse ON outbox")

	relay(t, f.Outbox, batching{b})
	attempts := f.awaitFailed(isRejected).Attempts
	// By then the low-water mark has passed both rows.
	f.awaitFailed(func(r outboxdb.Row) bool { return r.Attempts >= attempts+2 })
	b.on(nil)
	f.awaitDepth(0)
	wantInOrder(t, b.all(), 2)
}
