package inbox_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// jitAboveCost is Postgres's default, scaled from a million stored events to the test's.
const (
	manyStored   = 20_000
	jitAboveCost = 100_000 * manyStored / 1_000_000
)

// planLog keeps the highest cost of each statement that Postgres was free to compile.
type planLog struct {
	mu    sync.Mutex
	costs map[string]float64
}

func (l *planLog) listen(c *pgxpool.Config) {
	c.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, `LOAD 'auto_explain'; SET jit = on; SET auto_explain.log_min_duration = 0; SET auto_explain.log_level = notice;
			SET auto_explain.log_format = json; SET auto_explain.log_settings = on; SET auto_explain.log_nested_statements = on`)
		return err
	}
	c.ConnConfig.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) {
		var explained struct {
			Text string `json:"Query Text"`
			Plan struct {
				Cost float64 `json:"Total Cost"`
			}
			Settings struct{ JIT string }
		}
		_, plan, _ := strings.Cut(n.Message, "plan:")
		if json.Unmarshal([]byte(plan), &explained) == nil && explained.Settings.JIT != "off" {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.costs[explained.Text] = max(l.costs[explained.Text], explained.Plan.Cost)
		}
	}
}

// Compiling takes some 20 ms each time that a statement runs, and only its estimated cost decides.
func TestNoFrequentStatementIsCompiledBesideManyStoredEvents(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	r.exec(`INSERT INTO events (event_id, group_name, queue_id, place, admission, aggregate_id, event_type, major, correlation_id, handler,
			outbox, outbox_row, topic, kafka_partition, kafka_offset, record_headers, record_value)
		SELECT n::text, 'lights', n, 1, 'admitted', n::text, 'other', 1, '', 'other other 1', '', 0, 'other', 0, n, '', repeat('x', 500)::bytea
		FROM generate_series(1, $1::int) n`, manyStored)
	r.exec(`INSERT INTO queues (queue_id, group_name, state, handler, due_at, last_place) SELECT queue_id, group_name, 'ready', handler, now(), 1 FROM events;
		ANALYZE events, queues`)

	plans := &planLog{costs: map[string]float64{}}
	c := r.consumerOn(testenv.Pool(t, r.url, plans.listen), inbox.Config{})
	var failed atomic.Bool
	inbox.Handle(c, recording[opened](func(context.Context, pgx.Tx, string) error {
		if !failed.Swap(true) {
			return errors.New("once")
		}
		return nil
	}))
	inbox.HandleJob(c, func(ctx context.Context, e event.Event[closed]) error {
		label, err := inbox.Step(ctx, "label", func(context.Context) (string, error) { return e.Payload.label(), nil })
		return errors.Join(err, inbox.Complete(ctx, func(tx pgx.Tx) error { return effect(ctx, tx, "lights", label) }))
	})
	stop := r.run(c)
	r.add(opening("a1"), closing("a2"))
	r.send(r.forge(opening("a3"), "Position", "box:2", "After", closedTopic+"=gone"))
	testenv.Eventually(t, "all have run", func() bool { return r.query(`SELECT count(*)::text FROM effects`) == "3" })
	stop()

	plans.mu.Lock()
	defer plans.mu.Unlock()
	if len(plans.costs) == 0 {
		t.Fatal("no plan was reported")
	}
	for statement, cost := range plans.costs {
		if cost > jitAboveCost {
			t.Errorf("estimated at %.0f: %s", cost, statement)
		}
	}
}
