package consume

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// newEngine has a batch handler for topic "t" that fails for the event "bad".
func newEngine(t *testing.T) *Engine {
	t.Helper()
	pool, name := testenv.Schema(t)
	parsed, err := schema.Parse(name)
	testenv.Check(t, err)
	testenv.Check(t, schema.Migrate(t.Context(), pool, parsed))
	e, err := New(pool, Config{
		Service: "s", Group: "g", Schema: parsed, Retry: retry.Policy{Attempts: 1}, HandlerTimeout: testenv.Patience,
		Logger: testenv.Logger(t), TracerProvider: tracenoop.NewTracerProvider(), MeterProvider: metricnoop.NewMeterProvider(),
	})
	testenv.Check(t, err)
	testenv.Check(t, e.Add(&Handler{
		Handler: route.Handler{Key: route.Raw("t")}, BatchSize: 10,
		Run: func(_ context.Context, _ pgx.Tx, ds []Delivery) error {
			if ds[0].Envelope.ID == "bad" {
				return errors.New("bad")
			}
			return nil
		},
	}))
	return e
}

func turnOf(t *testing.T, parts ...[]*item) *turn {
	h := parts[0][0].handler
	return &turn{ctx: t.Context(), callCtx: t.Context(), startCtx: t.Context(), handler: h, room: h.BatchSize, parts: parts}
}

func record(id string, offset int64) envelope.Record {
	return envelope.Record{Topic: "t", Offset: offset, Key: []byte("k"), Headers: map[string]string{"Event-Id": id}}
}

func TestAStaleItemDoesNotHideAFailureFromTheRestOfItsBatch(t *testing.T) {
	t.Parallel()
	e := newEngine(t)
	for offset, id := range []string{"done", "bad"} {
		_, err := e.Receive(t.Context(), record(id, int64(offset)))
		testenv.Check(t, err)
	}
	set := e.set.Load()
	// Another replica finished "done" after this one had read it from the parked table.
	gone := e.storedItem(set, park.Stored{Stamp: park.Stamp{Seq: 99}, ID: "done", LockID: park.LockID("g", "k"), Record: record("done", 0)})
	next := e.newItem(set, record("next", 2))
	testenv.Check(t, e.perform(turnOf(t, []*item{gone, next})))
	if gone.outcome != stale || next.outcome != Waiting {
		t.Errorf("the outcomes are %q and %q, want stale and waiting", gone.outcome, next.outcome)
	}
}

func TestABatchThatFailsLeavesNoKnowledgeOfWhatWasParked(t *testing.T) {
	t.Parallel()
	e := newEngine(t)
	later := record("later", 9)
	later.Headers["Position"], later.Headers["After"] = "box:2", "t=unseen"
	_, err := e.Receive(t.Context(), later)
	testenv.Check(t, err)
	bad, next := e.newItem(e.set.Load(), record("bad", 0)), e.newItem(e.set.Load(), record("next", 1))
	for _, items := range [][]*item{{bad, next}, {bad}, {next}} {
		testenv.Check(t, e.perform(turnOf(t, items)))
	}
	if !next.hasParked || bad.outcome != Dead || next.outcome != Waiting {
		t.Errorf("the outcomes are %q and %q, want dead and waiting", bad.outcome, next.outcome)
	}
}

func TestAnIDThatTwoAggregatesShareIsNeverLeftParkedAndClaimed(t *testing.T) {
	t.Parallel()
	e := newEngine(t)
	_, err := e.Receive(t.Context(), record("bad", 0))
	testenv.Check(t, err)
	set, elsewhere := e.set.Load(), record("shared", 2)
	elsewhere.Key = []byte("other")
	waits, twin := e.newItem(set, record("shared", 1)), e.newItem(set, elsewhere)
	err = e.perform(turnOf(t, []*item{waits}, []*item{twin}))
	if err != nil || waits.outcome != Waiting || twin.outcome != Duplicate {
		t.Fatalf("in one batch the outcomes are %q and %q, error %v", waits.outcome, twin.outcome, err)
	}

	// Two replicas can still get there, each under its own aggregate's lock.
	_, err = e.pool.Exec(t.Context(), `INSERT INTO inbox (event_id, group_name, outcome) VALUES ('shared', 'g', 'handled');
		SELECT inbox_finish('g', 'bad', 'discarded')`, pgx.QueryExecModeSimpleProtocol)
	testenv.Check(t, err)
	results, err := e.RunDue(t.Context())
	left, _ := e.store.Leftovers(t.Context(), false)
	if err != nil || len(results) != 1 || results[0].Outcome != Duplicate || len(left) != 0 {
		t.Errorf("got %v and error %v, leaving %v", results, err, left)
	}
}

func TestTheStartsOfReplicasThatAreAboutToCallAreNoCrashes(t *testing.T) {
	t.Parallel()
	e := newEngine(t)
	set, err := e.current(t.Context())
	testenv.Check(t, err)
	e.watch.arm()
	it := e.newItem(set, record("wanted", 0))
	for _, step := range []struct {
		sql  string
		want Outcome
	}{
		// They stay new however slow the test is.
		{`INSERT INTO starts SELECT 'wanted', 'g', n::text, n::text, now() + interval '1 hour' FROM generate_series(1, 4) n`, pending},
		{`DELETE FROM starts`, Handled},
	} {
		_, err = e.pool.Exec(t.Context(), step.sql)
		testenv.Check(t, err)
		if testenv.Check(t, e.perform(turnOf(t, []*item{it}))); it.outcome != step.want {
			t.Fatalf("after %s\nthe outcome is %q, want %q", step.sql, it.outcome, step.want)
		}
	}
}

func TestAFailureIsNotRecordedAheadOfAnEventThatARebalanceHasTaken(t *testing.T) {
	t.Parallel()
	e := newEngine(t)
	set, err := e.current(t.Context())
	testenv.Check(t, err)
	owned, revoke := context.WithCancel(t.Context())
	items := []*item{e.newItem(set, record("first", 0)), e.newItem(set, record("bad", 1))}
	for _, it := range items {
		it.msg = message.NewMessage(it.ID, nil)
		it.msg.SetContext(owned)
	}
	shared := turnOf(t, items)
	shared.handler.BatchSize, shared.handler.Coalesce = 0, 2
	testenv.Check(t, e.perform(shared))
	revoke()
	if left := dropRevoked(shared.parts); items[1].ending == nil || len(left) > 0 {
		t.Errorf("the failure is %v, and %d aggregates are left to record", items[1].ending, len(left))
	}
}

func TestLinesAboutSingleEventsAreThrottled(t *testing.T) {
	var th throttle
	now, written := time.Now(), 0
	for range 1000 {
		if ok, _ := th.admit("failed", now); ok {
			written++
		}
	}
	if ok, _ := th.admit("dead", now); !ok {
		t.Error("one kind of line crowds out another")
	}
	if ok, suppressed := th.admit("failed", now.Add(logWindow)); written != logBurst || !ok || suppressed != 1000-logBurst {
		t.Errorf("%d lines were written; the next window's first: %t, counting %d left out", written, ok, suppressed)
	}
}
