package outbox_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/order"
	"github.com/kazmaps/eventkit/outbox"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const service = "shop"

// placed, paid and placedV2 are the tests' events. N counts within an order.
type placed struct {
	Order string `json:"order"`
	N     int    `json:"n"`
	Note  string `json:"note,omitempty"`
}

func (placed) Spec() event.Spec      { return event.Spec{Type: "order.placed", Publisher: service} }
func (p placed) AggregateID() string { return p.Order }

func (p placed) Validate() error {
	if p.N < 0 {
		return fmt.Errorf("n is %d, want 0 or more", p.N)
	}
	return nil
}

type paid placed

func (paid) Spec() event.Spec {
	return event.Spec{Type: "order.paid", Topic: "payments", Publisher: service, Retention: 30 * 24 * time.Hour}
}
func (p paid) AggregateID() string { return p.Order }

type placedV2 placed

func (placedV2) Spec() event.Spec {
	return event.Spec{Type: "order.placed", Topic: "order.placed.v2", Version: "2", Publisher: service}
}
func (p placedV2) AggregateID() string { return p.Order }

func place(order string, n int, opts ...event.Option) event.Event[placed] {
	return event.New(placed{Order: order, N: n}, opts...)
}

func pay(order string, n int, opts ...event.Option) event.Event[paid] {
	return event.New(paid{Order: order, N: n}, opts...)
}

// series returns events 0 to each-1 of so many orders, interleaved.
func series(prefix string, orders, each int) []event.Any {
	var events []event.Any
	for n := range each {
		for o := range orders {
			events = append(events, place(fmt.Sprint(prefix, o), n))
		}
	}
	return events
}

type fixture struct {
	*outbox.Outbox
	t      testing.TB
	url    string
	pool   *pgxpool.Pool
	config outbox.Config
	ops    outboxdb.Store
}

func setup(t testing.TB, tune ...func(*outbox.Config)) *fixture {
	t.Helper()
	url, name := testenv.SchemaURL(t)
	return setupAt(t, url, name, tune...)
}

func setupAt(t testing.TB, url, name string, tune ...func(*outbox.Config)) *fixture {
	t.Helper()
	return setupOn(t, url, testenv.Pool(t, url), name, tune...)
}

func setupOn(t testing.TB, url string, pool *pgxpool.Pool, name string, tune ...func(*outbox.Config)) *fixture {
	t.Helper()
	f := &fixture{t: t, url: url, pool: pool}
	f.config = outbox.Config{Service: service, Schema: name, Logger: testenv.Logger(t)}
	for _, change := range tune {
		change(&f.config)
	}
	f.Outbox = f.replica(f.pool)
	check(t, f.Migrate(t.Context()))
	parsed, err := schema.Parse(name)
	check(t, err)
	f.ops = outboxdb.New(f.pool, parsed)
	return f
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

// replica returns the same outbox as another process would have it.
func (f *fixture) replica(pool *pgxpool.Pool) *outbox.Outbox {
	f.t.Helper()
	box, err := outbox.New(pool, f.config)
	check(f.t, err)
	return box
}

func (f *fixture) tryAdd(events ...event.Any) error {
	ctx := f.t.Context()
	return pgx.BeginFunc(ctx, f.pool, func(tx pgx.Tx) error { return f.Add(ctx, tx, events...) })
}

func (f *fixture) add(events ...event.Any) {
	f.t.Helper()
	check(f.t, f.tryAdd(events...))
}

// begin returns an open transaction that has added events.
func (f *fixture) begin(events ...event.Any) pgx.Tx {
	f.t.Helper()
	tx, err := f.pool.Begin(f.t.Context())
	check(f.t, err)
	f.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	check(f.t, f.Add(f.t.Context(), tx, events...))
	return tx
}

func (f *fixture) exec(sql string, args ...any) {
	f.t.Helper()
	_, err := f.pool.Exec(f.t.Context(), sql, args...)
	check(f.t, err)
}

func value[T any](f *fixture, sql string, args ...any) T {
	f.t.Helper()
	var v T
	check(f.t, f.pool.QueryRow(f.t.Context(), sql, args...).Scan(&v))
	return v
}

func (f *fixture) depth() int { return value[int](f, "SELECT count(*) FROM outbox") }

func (f *fixture) awaitDepth(n int) {
	f.t.Helper()
	testenv.Eventually(f.t, fmt.Sprintf("%d rows in the outbox", n), func() bool { return f.depth() == n })
}

func (f *fixture) status() outboxdb.Status {
	f.t.Helper()
	all, err := f.ops.Status(f.t.Context())
	check(f.t, err)
	for _, s := range all {
		if s.Service == service {
			return s
		}
	}
	return outboxdb.Status{}
}

// awaitFailed returns the only failed row, once it is as cond wants it.
func (f *fixture) awaitFailed(cond func(outboxdb.Row) bool) outboxdb.Row {
	f.t.Helper()
	var rows []outboxdb.Row
	testenv.Eventually(f.t, "a failed row", func() bool {
		var err error
		rows, err = f.ops.List(f.t.Context(), outboxdb.Filter{Failed: true})
		check(f.t, err)
		return len(rows) == 1 && cond(rows[0])
	})
	return rows[0]
}

func isRejected(r outboxdb.Row) bool { return r.State == outboxdb.Rejected }

// awaitLockWait returns once some statement waits for tx.
func (f *fixture) awaitLockWait(tx pgx.Tx) {
	f.t.Helper()
	testenv.Eventually(f.t, "a writer to wait", func() bool {
		return value[bool](f, "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid)))", tx.Conn().PgConn().PID())
	})
}

func relay(t testing.TB, box *outbox.Outbox, publisher message.Publisher) (stop func()) {
	return testenv.Go(t, func(ctx context.Context) error { return box.Relay(ctx, publisher) })
}

// drain relays until the outbox is empty, and returns what was sent.
func (f *fixture) drain() []sent {
	f.t.Helper()
	b := &broker{}
	defer relay(f.t, f.Outbox, batching{b})()
	f.awaitDepth(0)
	return b.all()
}

// sent is a record that reached a broker.
type sent struct {
	placed
	topic, id string
	headers   map[string]string
}

func sentOf(topic string, msg *message.Message) sent {
	s := sent{topic: topic, id: msg.UUID, headers: msg.Metadata}
	if err := json.Unmarshal(msg.Payload, &s.placed); err != nil {
		panic(err)
	}
	return s
}

func (s sent) after() string { return s.headers[envelope.HeaderAfter] }

func (s sent) position(t testing.TB) order.Position {
	t.Helper()
	p, err := order.ParsePosition(s.headers[envelope.HeaderPosition])
	if err != nil || p.Row == 0 {
		t.Fatalf("Position is %q: %v", s.headers[envelope.HeaderPosition], err)
	}
	return p
}

// broker is a scripted publisher that takes one message a call.
type broker struct {
	mu     sync.Mutex
	log    []sent
	script func(context.Context, sent) error
}

// on sets what happens before a record is taken; an error refuses it.
func (b *broker) on(script func(context.Context, sent) error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.script = script
}

func (b *broker) take(ctx context.Context, topic string, msg *message.Message) error {
	s := sentOf(topic, msg)
	b.mu.Lock()
	script := b.script
	b.mu.Unlock()
	if script != nil {
		if err := script(ctx, s); err != nil {
			return err
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.log = append(b.log, s)
	return nil
}

func (b *broker) Publish(topic string, messages ...*message.Message) error {
	if len(messages) != 1 {
		panic("a plain publisher must get one message a call")
	}
	return b.take(messages[0].Context(), topic, messages[0])
}

func (*broker) Close() error { return nil }

func (b *broker) all() []sent {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.log)
}

func (b *broker) count() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.log)
}

func (b *broker) await(t testing.TB, n int) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprintf("%d records at the broker", n), func() bool { return b.count() >= n })
}

// batching is a broker with a result for each record. It takes a batch's keys backwards,
// since a real one keeps order only among the records of one topic and key.
type batching struct{ *broker }

func (b batching) PublishBatch(ctx context.Context, topics []string, messages []*message.Message) []error {
	results := make([]error, len(messages))
	streams := map[[2]string][]int{}
	var keys [][2]string
	for i, msg := range messages {
		key := [2]string{topics[i], msg.Metadata.Get("Aggregate-Id")}
		if streams[key] == nil {
			keys = append(keys, key)
		}
		streams[key] = append(streams[key], i)
	}
	for _, key := range slices.Backward(keys) {
		var failed error
		for _, i := range streams[key] {
			if results[i] = failed; failed == nil {
				if results[i] = b.take(ctx, topics[i], messages[i]); results[i] != nil {
					failed = errors.New("not sent")
				}
			}
		}
	}
	return results
}

type rejection string

func (r rejection) Error() string { return string(r) }
func (rejection) Rejected() bool  { return true }

var errDown = errors.New("no broker answers")

func refusing(order string, err error) func(context.Context, sent) error {
	return func(_ context.Context, s sent) error {
		if order == "" || s.Order == order {
			return err
		}
		return nil
	}
}

// eachPublisher runs test with a batching publisher and a plain one. refusal is how
// that kind says no to a record: a plain one cannot mark it as a rejection.
func eachPublisher(t *testing.T, test func(t *testing.T, b *broker, p message.Publisher, refusal func(string) error)) {
	t.Run("batching", func(t *testing.T) {
		t.Parallel()
		b := &broker{}
		test(t, b, batching{b}, func(text string) error { return rejection(text) })
	})
	t.Run("plain", func(t *testing.T) {
		t.Parallel()
		b := &broker{}
		test(t, b, b, errors.New)
	})
}

// wantInOrder checks that the first deliveries are n events, and that each order's
// count up from 0 with rising positions.
func wantInOrder(t testing.TB, log []sent, n int) {
	t.Helper()
	seen, next, last := map[string]bool{}, map[string]int{}, map[string]int64{}
	for _, s := range log {
		if seen[s.id] {
			continue
		}
		position := s.position(t).Row
		if s.N != next[s.Order] || position <= last[s.Order] {
			t.Fatalf("order %s: got event %d at position %d, want event %d after %d", s.Order, s.N, position, next[s.Order], last[s.Order])
		}
		seen[s.id], next[s.Order], last[s.Order] = true, s.N+1, position
	}
	if len(seen) != n {
		t.Fatalf("got %d events, want %d", len(seen), n)
	}
}

// wantOnceInOrder is wantInOrder for runs in which nothing may be repeated.
func wantOnceInOrder(t testing.TB, log []sent, n int) {
	t.Helper()
	wantInOrder(t, log, n)
	if len(log) != n {
		t.Fatalf("got %d records for %d events", len(log), n)
	}
}

func byOrder(log []sent) []sent {
	slices.SortStableFunc(log, func(a, b sent) int { return cmp.Compare(a.Order, b.Order) })
	return log
}
