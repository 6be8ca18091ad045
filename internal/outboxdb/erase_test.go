package outboxdb_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/wire/match"
)

// withPeople is seeded with an address in rows 1, 2 and 5, and 2,500 scheduled events of which each thousandth has it.
func withPeople(t *testing.T) (*pgxpool.Pool, outboxdb.Store) {
	t.Helper()
	pool, store := seeded(t)
	_, err := pool.Exec(t.Context(), `
		UPDATE outbox_relays SET expires_at = now();
		UPDATE outbox SET value = '{"email": "ann@example.com"}' WHERE id IN (1, 2, 5);
		UPDATE outbox_failures SET error = 'no ann@example.com' WHERE row_id = 1;
		INSERT INTO outbox_scheduled (service, key, due_at, key_seconds, aggregate_id, event_id, event_type, correlation_id, entry, topics, header_sets, payloads)
		SELECT 'shop', 'remind:' || who, now() + interval '1 day', 0, 'user:' || i, 's' || i, 'due', 'c' || i, '', '{v2,v1}', '{"",""}',
		       ARRAY['{}', convert_to(json_build_object('email', CASE WHEN i % 1000 = 0 THEN 'ann@example.com' ELSE who END)::text, 'UTF8')]
		FROM generate_series(1, 2500) i, concat(i, CASE WHEN i % 1000 = 0 THEN ':ann@example.com' END) who`)
	check(t, err)
	return pool, store
}

func describe(s outboxdb.Selected, err error) string {
	var scheduled []string
	for _, e := range s.Scheduled {
		scheduled = append(scheduled, e.EventID)
	}
	return fmt.Sprintf("%s | %s | %s", strings.Join(scheduled, " "), summary(s.Rejected, err), summary(s.UnderWay, nil))
}

var ann = outboxdb.Selection{Fields: []match.Field{{Name: "email", Value: "ann@example.com"}}}

func TestSelectFindsByAggregateKeyAndField(t *testing.T) {
	t.Parallel()
	_, store := withPeople(t)
	for want, sel := range map[string]outboxdb.Selection{
		" |  | ":                {Keys: []string{""}},
		"s2500 |  | 4:retrying": {Aggregates: []string{"b", "user:2500", "\x00"}},
		"s7 |  | ":              {Keys: []string{"remind:7"}},
		"s1000 s2000 | 1:rejected 2:waiting | 5:pending": ann,
	} {
		if got := describe(store.Select(t.Context(), sel)); got != want {
			t.Errorf("%+v: got %q, want %q", sel, got, want)
		}
	}
}

func TestEraseLeavesAValueOnlyInRowsThatAreOnTheirWay(t *testing.T) {
	t.Parallel()
	pool, store := withPeople(t)
	if _, err := store.Erase(t.Context(), outboxdb.Selection{}, "bob", " "); err == nil {
		t.Error("it needed no reason")
	}
	for _, want := range []string{"s1000 s2000 | 1:rejected 2:waiting | 5:pending", " |  | 5:pending"} {
		if got := describe(store.Erase(t.Context(), ann, "bob", "asked for")); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	var left, audit string
	check(t, pool.QueryRow(t.Context(), `
		SELECT (SELECT string_agg(place, ',') FROM (
		            SELECT 'outbox ' || id, encode(value, 'escape') FROM outbox
		            UNION ALL SELECT 'failures', encode(error, 'escape') FROM outbox_failures
		            UNION ALL SELECT 'scheduled', key || encode(payloads[2], 'escape') FROM outbox_scheduled
		            UNION ALL SELECT 'audit', a::text FROM audit a) texts(place, words) WHERE words LIKE '%ann@%'),
		       (SELECT string_agg(concat_ws(' ', action, event_id, outcome), ',' ORDER BY id) FROM audit)`).Scan(&left, &audit))
	if left != "outbox 5" || audit != "outbox erase s1000 cancelled,outbox erase s2000 cancelled,outbox erase e1 discarded" {
		t.Errorf("the address is left in %q, and the audit has %q", left, audit)
	}
}

func TestWhatWasRemovedIsFoundByItsAggregateKeyAndCorrelationID(t *testing.T) {
	t.Parallel()
	pool, store := withPeople(t)
	var current string
	check(t, pool.QueryRow(t.Context(), `SELECT current_schema()`).Scan(&current))
	name, err := schema.Parse(current)
	check(t, err)
	viewer := inboxdb.NewViewer(pool, name)
	_, err = store.Cancel(t.Context(), []int64{7}, "bob", "no need")
	check(t, err)
	_, err = store.Discard(t.Context(), []int64{3}, "bob", "junk")
	check(t, err)
	const cancelled, discarded = "outbox cancel bob s7 user:7 remind:7 c7", "outbox discard bob e2 a  c2"
	for id, want := range map[string]string{"user:7": cancelled, "remind:7": cancelled, "c7": cancelled, "a": discarded, "c2": discarded, "": "", "b": ""} {
		found, err := viewer.AuditOf(t.Context(), id, 100)
		check(t, err)
		var got string
		for _, r := range found {
			got += strings.Join([]string{r.Action, r.Actor, r.EventID, r.AggregateID, r.ScheduleKey, r.CorrelationID}, " ")
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", id, got, want)
		}
	}
}
