package inboxdb_test

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// oddRecords are more than intake inserts one by one. All are as they are read back.
func oddRecords() []envelope.Record {
	at := time.Date(2026, 2, 3, 4, 5, 6, 7000, time.UTC)
	var records []envelope.Record
	for _, content := range [][]byte{nil, {}, []byte(`{"a":"\\x00 ' \n"}`), []byte("\x00\xff\t\n\\.\n"), bytes.Repeat([]byte("é"), 40_000)} {
		for _, when := range []time.Time{{}, at} {
			records = append(records, envelope.Record{
				Topic: "t", Partition: 3, Offset: int64(len(records)) - 1, Time: when,
				Key: content, Value: content, Headers: map[string]string{"odd\x00": string(content)},
			})
		}
	}
	return records
}

func blocked(records []envelope.Record) (events []*admit.Decision) {
	for i, r := range records {
		e := admit.Event{ID: fmt.Sprint(`o'\`, i), QueueID: int64(i % 3), Aggregate: "é'\\\t", Record: r}
		events = append(events, &admit.Decision{Event: e, Answer: admit.Block})
	}
	return events
}

type eventStore struct {
	t    *testing.T
	pool *pgxpool.Pool
	name schema.Name
}

func newEventStore(t *testing.T, mode pgx.QueryExecMode) eventStore {
	t.Helper()
	name, err := schema.Parse("An odd.name")
	testenv.Check(t, err)
	pool := testenv.Pool(t, testenv.Database(t), testenv.OddSettings, func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = mode })
	testenv.Check(t, schema.Migrate(t.Context(), pool, name))
	return eventStore{t, pool, name}
}

func (s eventStore) store(events []*admit.Decision) {
	s.t.Helper()
	ctx := s.t.Context()
	in, err := inboxdb.New(s.pool, s.name, "g").BeginIntake(ctx, inboxdb.Arrivals{Queues: []int64{0, 1, 2}})
	testenv.Check(s.t, err)
	defer in.Close(ctx)
	_, err = in.Commit(ctx, admit.Plan{Arrivals: events}, inboxdb.Commitment{Accepted: &inboxdb.Acceptance{}})
	testenv.Check(s.t, err)
}

// expect compares the stored records, queue by queue and in the order in which they were stored.
func (s eventStore) expect(events []*admit.Decision) {
	s.t.Helper()
	want := slices.SortedStableFunc(slices.Values(events), func(a, b *admit.Decision) int { return int(a.QueueID - b.QueueID) })
	sql := s.name.SQL(`SELECT event_id, aggregate_id, ` + inboxdb.RecordColumns + ` FROM {{schema}}.events
		WHERE num_nonnulls(place, own_queue, type_hash, aggregate_hash, awaited_id, awaited_topic) = 0 ORDER BY queue_id, seq`)
	rows, _ := s.pool.Query(s.t.Context(), sql, pgx.QueryExecModeDescribeExec)
	var (
		id, aggregate string
		row           inboxdb.RecordRow
	)
	_, err := pgx.ForEachRow(rows, append([]any{&id, &aggregate}, row.Targets()...), func() error {
		if len(want) == 0 || id != want[0].ID || aggregate != want[0].Aggregate || !reflect.DeepEqual(row.Record(), want[0].Record) {
			return fmt.Errorf("event %q is out of its order, or has changed: %.200v", id, fmt.Sprintf("%#v", row.Record()))
		}
		want = want[1:]
		return nil
	})
	testenv.Check(s.t, err)
	if len(want) > 0 {
		s.t.Errorf("%d events are missing", len(want))
	}
}

func TestEventsAreStoredAlikeOneByOneAndManyAtOnce(t *testing.T) {
	t.Parallel()
	events := blocked(oddRecords())
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec} {
		for _, together := range []int{1, len(events)} {
			t.Run(fmt.Sprint(mode, "/", together), func(t *testing.T) {
				t.Parallel()
				s := newEventStore(t, mode)
				for some := range slices.Chunk(events, together) {
					s.store(some)
				}
				s.expect(events)
			})
		}
	}
}

func TestManyEventsAtOnceTakeThePlacesOfTheirLowerVersions(t *testing.T) {
	t.Parallel()
	s := newEventStore(t, pgx.QueryExecModeCacheStatement)
	s.store(blocked(oddRecords()))
	higher := blocked(oddRecords())
	for _, d := range higher {
		d.Supersedes, d.Record.Topic = true, "t.v2"
	}
	s.store(higher)
	s.expect(higher)

	var spares int
	testenv.Check(t, s.pool.QueryRow(t.Context(), s.name.SQL(`SELECT count(*) FROM {{schema}}.spares WHERE topic = 't'`)).Scan(&spares))
	if spares != len(higher) {
		t.Errorf("%d lower versions are kept as spares, want %d", spares, len(higher))
	}
}
