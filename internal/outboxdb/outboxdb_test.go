package outboxdb_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"pgregory.net/rapid"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/outbox"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func migrated(t *testing.T) (*pgxpool.Pool, schema.Name) {
	t.Helper()
	pool, name := testenv.Schema(t)
	n, err := schema.Parse(name)
	check(t, err)
	check(t, schema.Migrate(t.Context(), pool, n))
	return pool, n
}

// seeded has, by id: 1 rejected, 2 its copy and 3 behind it; 4 retrying; 5 pending in another service.
func seeded(t *testing.T) (*pgxpool.Pool, outboxdb.Store) {
	t.Helper()
	pool, n := migrated(t)
	_, err := pool.Exec(t.Context(), `
		INSERT INTO outbox (position, service, aggregate_id, event_id, correlation_id, event_type, topic, after, headers, value, added_at)
		SELECT *, 't', '', '', '{}', now() - interval '1 hour' FROM (VALUES
			(1, 'shop', 'a', 'e1', 'c1', 'placed'), (1, 'shop', 'a', 'e1', 'c1', 'placed'), (2, 'shop', 'a', 'e2', 'c2', 'paid'),
			(1, 'shop', 'b', 'e3', 'c1', 'placed'), (1, 'mail', 'a', 'e4', 'c4', 'sent')) v;
		INSERT INTO outbox_failures VALUES
			(1, now(), now() + interval '1 hour', 3, true, 'shop', 'a', '\x00ff'),
			(4, now(), now() + interval '1 hour', 1, false, 'shop', 'b', 'down');
		INSERT INTO outbox_relays (service, holder, acquired_at, expires_at) VALUES
			('shop', 'host/1', now() - interval '1 day', now() + interval '1 hour'), ('idle', 'dead', now(), now() - interval '1 second')`)
	check(t, err)
	return pool, outboxdb.New(pool, n)
}

func summary(rows []outboxdb.Row, err error) string {
	if err != nil {
		return err.Error()
	}
	var parts []string
	for _, r := range rows {
		parts = append(parts, fmt.Sprint(r.ID, ":", r.State))
	}
	return strings.Join(parts, " ")
}

func TestStatusCoversEveryServiceWithRowsOrARelay(t *testing.T) {
	t.Parallel()
	_, store := seeded(t)
	got, err := store.Status(t.Context())
	check(t, err)
	for i := range got {
		got[i].OldestAge, got[i].RelayAge = got[i].OldestAge.Truncate(time.Hour), got[i].RelayAge.Truncate(time.Hour)
	}
	if want := []outboxdb.Status{
		{Service: "idle"},
		{Service: "mail", Depth: 1, OldestAge: time.Hour},
		{Service: "shop", Depth: 4, OldestAge: time.Hour, Rejected: 1, Retrying: 1, Relay: "host/1", RelayAge: 24 * time.Hour},
	}; !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestListAndFind(t *testing.T) {
	t.Parallel()
	_, store := seeded(t)
	for _, c := range []struct {
		filter outboxdb.Filter
		want   string
	}{
		{outboxdb.Filter{}, "1:rejected 2:waiting 3:waiting 4:retrying 5:pending"},
		{outboxdb.Filter{Failed: true}, "1:rejected 4:retrying"},
		{outboxdb.Filter{Service: "shop", AggregateID: "a", EventType: "paid"}, "3:waiting"},
		{outboxdb.Filter{AfterID: 2, Limit: 2}, "3:waiting 4:retrying"},
		{outboxdb.Filter{IDs: []int64{5, 9}}, "5:pending"},
		{outboxdb.Filter{Service: "' OR true --"}, ""},
		{outboxdb.Filter{Service: "\x00\xff"}, ""},
		{outboxdb.Filter{Limit: -1}, "limit is -1, want 1 or more"},
	} {
		if got := summary(store.List(t.Context(), c.filter)); got != c.want {
			t.Errorf("%+v: got %q, want %q", c.filter, got, c.want)
		}
	}
	for id, want := range map[string]string{"e2": "3:waiting", "c1": "1:rejected 2:waiting 4:retrying", "": "", "x": ""} {
		if got := summary(store.Find(t.Context(), id)); got != want {
			t.Errorf("%q: got %q, want %q", id, got, want)
		}
	}
}

func TestRetryMakesOnlyTheSelectedFailuresDue(t *testing.T) {
	t.Parallel()
	_, store := seeded(t)
	if got := summary(store.Retry(t.Context(), outboxdb.Filter{AggregateID: "a"})); got != "1:rejected" {
		t.Fatalf("got %q", got)
	}
	rows, err := store.List(t.Context(), outboxdb.Filter{Failed: true})
	check(t, err)
	if a, b := rows[0], rows[1]; !a.RetryAt.Before(a.AddedAt) || b.RetryAt.Before(b.AddedAt) || a.Attempts != 3 || a.Error != "\x00\xff" {
		t.Errorf("got %+v", rows)
	}
}

func TestDiscardTakesAWholeEventOnceAndNeedsAReason(t *testing.T) {
	t.Parallel()
	pool, store := seeded(t)
	_, err := pool.Exec(t.Context(), "UPDATE outbox_relays SET expires_at = now()")
	check(t, err)
	for _, c := range []struct{ reason, want string }{
		{" ", "discarding outbox rows needs a reason"},
		{"\xff", "the reason is not valid UTF-8 without NUL"},
		{"junk", "1:rejected 2:waiting"},
		{"again", ""},
	} {
		if got := summary(store.Discard(t.Context(), []int64{1, 99}, "ann", c.reason)); got != c.want {
			t.Errorf("%q: got %q, want %q", c.reason, got, c.want)
		}
	}
	var audit string
	check(t, pool.QueryRow(t.Context(), "SELECT string_agg(concat_ws(' ', event_id, aggregate_id, correlation_id, reason), ',') FROM audit").Scan(&audit))
	status, err := store.Status(t.Context())
	check(t, err)
	if shop := status[2]; audit != "e1 a c1 junk" || shop.Depth != 2 || shop.Rejected != 0 {
		t.Errorf("the audit has %q, and the status %+v", audit, shop)
	}
}

func TestAddedHasOnlyThisTransactionsRecords(t *testing.T) {
	t.Parallel()
	pool, n := migrated(t)
	ctx := t.Context()
	box, err := outbox.New(pool, outbox.Config{Service: "review", Schema: n.String()})
	check(t, err)
	add := func(id int64) func(pgx.Tx) error {
		return func(tx pgx.Tx) error {
			return box.Add(ctx, tx, event.New(event.ReviewCreated{ReviewID: id, PlaceID: 1, UserID: 1, Rating: 5}))
		}
	}
	reviews := func(records []envelope.Record, err error) (ids []int64) {
		check(t, err)
		for _, r := range records {
			e, err := event.Decode[event.ReviewCreated](r)
			check(t, err)
			if string(r.Key) != e.AggregateID || r.Topic != e.Type {
				t.Errorf("got %+v", r)
			}
			ids = append(ids, e.Payload.ReviewID)
		}
		return ids
	}
	check(t, pgx.BeginFunc(ctx, pool, add(1)))
	check(t, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		store := outboxdb.New(pool, n)
		none := reviews(outboxdb.Added(ctx, tx, n))
		check(t, add(2)(tx))
		check(t, pgx.BeginFunc(ctx, pool, add(3)))
		check(t, pgx.BeginFunc(ctx, tx, add(4)))
		got := fmt.Sprint(none, reviews(outboxdb.Added(ctx, tx, n)), reviews(store.Records(ctx, "")), reviews(store.Records(ctx, "user")))
		if got != "[] [2 4] [1 3] []" {
			t.Errorf("got %s", got)
		}
		return nil
	}))
}

func TestHeadersRoundTripAnyBytes(t *testing.T) {
	t.Parallel()
	text := rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 300), func(b []byte) string { return string(b) })
	rapid.Check(t, func(t *rapid.T) {
		want, got := rapid.MapOfN(text, text, 1, 5).Draw(t, "headers"), map[string]string{}
		column := string(outboxdb.EncodeHeaders(want))
		if err := outboxdb.DecodeHeaders(column, got); err != nil || !maps.Equal(got, want) {
			t.Fatalf("got %q, %v", got, err)
		}
		if outboxdb.DecodeHeaders(column[:len(column)-1], got) == nil {
			t.Fatal("a cut column was accepted")
		}
	})
}

func FuzzDecodeHeaders(f *testing.F) {
	for _, seed := range []string{"", "\x01a\x01b", "\xff\xff\xff\xff\xff\xff", "\x05a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, column string) {
		first, second := map[string]string{}, map[string]string{}
		if outboxdb.DecodeHeaders(column, first) != nil {
			return
		}
		if err := outboxdb.DecodeHeaders(string(outboxdb.EncodeHeaders(first)), second); err != nil || !maps.Equal(first, second) {
			t.Errorf("%q became %q: %v", first, second, err)
		}
	})
}

func TestListingByStateAndAnAuditedRetry(t *testing.T) {
	t.Parallel()
	pool, store := seeded(t)
	for state, want := range map[outboxdb.State]int{outboxdb.Pending: 1, outboxdb.Rejected: 1, outboxdb.Retrying: 1, outboxdb.Waiting: 2, "other": 0} {
		rows, err := store.List(t.Context(), outboxdb.Filter{State: state})
		if err != nil || len(rows) != want || slices.ContainsFunc(rows, func(r outboxdb.Row) bool { return r.State != state }) {
			t.Errorf("%s: got %s", state, summary(rows, err))
		}
	}
	if _, err := store.RetryAudited(t.Context(), outboxdb.Filter{}, "ann", " "); err == nil {
		t.Error("a retry needed no reason")
	}
	_, err := store.RetryAudited(t.Context(), outboxdb.Filter{Service: "shop", State: outboxdb.Rejected}, "ann", "mended")
	check(t, err)
	var got string
	check(t, pool.QueryRow(t.Context(), `SELECT string_agg(concat_ws(' ', actor, action, reason, event_id, row_id), ';')
		FROM audit, outbox_failures WHERE retry_at < now()`).Scan(&got))
	if got != "ann outbox retry mended e1 1" {
		t.Errorf("got %q", got)
	}
}

func TestScheduledEventsArePagedWithoutGapsOrRepeats(t *testing.T) {
	t.Parallel()
	pool, n := migrated(t)
	store := outboxdb.New(pool, n)
	_, err := pool.Exec(t.Context(), `
		INSERT INTO outbox_scheduled (service, key, due_at, key_seconds, aggregate_id, event_id, event_type, correlation_id, entry, topics, header_sets, payloads)
		SELECT 's,' || i % 2, i, now() - i / 4 * interval '1 microsecond', 0, '', '', '', '', '', '{}', '{}', '{}' FROM generate_series(0, 7) i`)
	check(t, err)
	var keys string
	for f := (outboxdb.ScheduledFilter{Limit: 3}); ; {
		page, err := store.ListScheduled(t.Context(), f)
		check(t, err)
		if len(page) == 0 {
			break
		}
		for _, e := range page {
			keys += e.Key
			f.After = e.Cursor()
		}
	}
	if keys != "45670123" {
		t.Errorf("got the keys %s", keys)
	}
	if _, err := store.ListScheduled(t.Context(), outboxdb.ScheduledFilter{After: "1,soon"}); !errors.Is(err, outboxdb.ErrCursor) {
		t.Errorf("got %v", err)
	}
}
