package outbox_test

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/oklog/ulid/v2"
	"pgregory.net/rapid"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/names"
	"github.com/kazmaps/eventkit/outbox"
)

const someTrace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

func TestAddEventMakesTheRecordsThatAddMakes(t *testing.T) {
	t.Parallel()
	url, name := testenv.SchemaURL(t)
	inGo, inSQL := setup(t), setupOn(t, url, testenv.Pool(t, url, testenv.OddSettings), name)
	aggregate := `a "b", {c}\ 'é' 🙂 ` + strings.Repeat("x", 200)
	payload := func(n int) string {
		return fmt.Sprintf(`{"order":%q,"n":%d}`, aggregate, n)
	}
	for n := range 2 {
		e := pay(aggregate, n, event.WithIdempotencyKey(fmt.Sprint("ключ ", n)))
		e.CorrelationID, e.TraceParent = "request-1", someTrace
		inGo.add(e, e)
		for range 2 {
			id := value[string](inSQL, `SELECT add_event('shop', 'order.paid', $1, $2, topic => 'payments', correlation_id => 'request-1',
				idempotency_key => $3, traceparent => $4)`, aggregate, payload(n), e.IdempotencyKey, someTrace)
			if id != e.ID {
				t.Errorf("the id is %s, want %s", id, e.ID)
			}
		}
	}
	want, got := inGo.drain(), inSQL.drain()
	wantOnceInOrder(t, got, 2)
	for i := range got {
		occurred, err := time.Parse(time.RFC3339Nano, got[i].headers[envelope.HeaderOccurredAt])
		if err != nil || time.Since(occurred).Abs() > time.Hour {
			t.Errorf("it occurred at %s: %v", occurred, err)
		}
		for _, own := range []string{envelope.HeaderOccurredAt, envelope.HeaderPublishedAt, envelope.HeaderPosition} {
			got[i].headers[own] = want[i].headers[own]
		}
		if got[i].topic != want[i].topic || got[i].placed != want[i].placed || !maps.Equal(got[i].headers, want[i].headers) {
			t.Errorf("got  %+v\nwant %+v", got[i], want[i])
		}
	}
}

func TestAddAndAddEventShareOneOrderAndOneSetOfKeys(t *testing.T) {
	t.Parallel()
	f := setup(t)
	first, last := pay("a", 0, event.WithIdempotencyKey("k")), pay("a", 2)
	f.add(first)
	f.exec(`SELECT add_event('shop', 'order.paid', 'a', '{"order": "a", "n": 9}', topic => 'payments', idempotency_key => 'k')`)
	id := value[string](f, `SELECT add_event('shop', 'order.placed', 'a', '{"order": "a", "n": 1, "note": "\u0000"}', NULL, '', '', '', '')`)
	f.add(last)

	log := f.drain()
	wantOnceInOrder(t, log, 3)
	e, err := envelope.Read(envelope.Record{Headers: log[1].headers})
	check(t, errors.Join(err, e.Validate()))
	made, err := ulid.ParseStrict(id)
	if err != nil || time.Since(made.Timestamp()).Abs() > time.Hour || e.ID != id || e.SchemaVersion != "1" || e.IdempotencyKey != "" ||
		e.TraceParent != log[1].headers[envelope.HeaderTraceParent] || e.CorrelationID != log[1].headers[envelope.HeaderCorrelationID] {
		t.Errorf("got %+v under the id %s: %v", e, id, err)
	}
	paid := "order.paid=" + first.ID + "@payments"
	if log[1].after() != paid || log[2].after() != paid+"&order.placed="+id {
		t.Errorf("After is %q and %q", log[1].after(), log[2].after())
	}
}

func TestSQLEscapesAndJudgesTextAsGoDoes(t *testing.T) {
	t.Parallel()
	f := setup(t)
	rapid.Check(t, func(rt *rapid.T) {
		text := strings.ReplaceAll(rapid.StringN(1, -1, 300).Draw(rt, "text"), "\x00", "\x01")
		problem := value[string](f, "SELECT coalesce(outbox_id_problem($1), '')", text)
		if want := names.Problem(text); problem != want {
			rt.Fatalf("got the problem %q, want %q", problem, want)
		}
		if escaped := value[string](f, "SELECT outbox_escape($1)", text); problem == "" && escaped != url.QueryEscape(text) {
			rt.Fatalf("got %s, want %s", escaped, url.QueryEscape(text))
		}
	})
}

func TestABadArgumentOfAddEventIsNamed(t *testing.T) {
	t.Parallel()
	f := setup(t)
	nested := func(levels int) string {
		return `'{"a":` + strings.Repeat("[", levels-1) + "1" + strings.Repeat("]", levels-1) + `}'`
	}
	for arguments, want := range map[string]string{
		`NULL, 't', 'a', '{}'`:                                       "service is NULL",
		`'shop ', 't', 'a', '{}'`:                                    "service begins or ends with a space",
		`'s', '', 'a', '{}'`:                                         "type is empty",
		`'s', 'two words', 'a', '{}'`:                                "topic, which defaults to type, is not a name",
		`'s', 't', NULL, '{}'`:                                       "aggregate_id is NULL",
		`'s', 't', E'a\n', '{}'`:                                     "aggregate_id contains a control character",
		`'s', 't', repeat('я', 128), '{}'`:                           "aggregate_id is 256 bytes",
		`'s', 't', 'a', NULL`:                                        "payload is NULL",
		`'s', 't', 'a', '"{\"secret\": 1}"'`:                         "payload is a JSON string",
		`'s', 't', 'a', '{"n": 1, "n": "secret"}'`:                   `payload has the field "n" twice`,
		`'s', 't', 'a', '{"n": "secret \ud83d"}'`:                    "payload has half a surrogate pair",
		`'s', 't', 'a', '{"eventId": "x", "eventName": "t"}'`:        "payload has an eventName",
		`'s', 't', 'a', json_build_object('n', repeat('x', 921600))`: "want at most 921600",
		`'s', 't', 'a', ` + nested(65):                               "payload is nested more than 64",
		`'s', 't', 'a', '{}', version => 'v1'`:                       "version is not a number",
		`'s', 't', 'a', '{}', topic => 't.dlq'`:                      "topic is the name of a dead-letter topic",
		`'s', 't', 'a', '{}', topic => repeat('t', 246)`:             "topic is not a name",
		`'s', 't', 'a', '{}', correlation_id => repeat('c', 256)`:    "correlation_id is 256 bytes",
		`'s', 't', 'a', '{}', idempotency_key => E'\t'`:              "idempotency_key contains a control character",
		`'s', 't', 'a', '{}', traceparent => '00-' || repeat('0', 32) || '-b7ad6b7169203331-01'`: "traceparent is not",
	} {
		_, err := f.pool.Exec(t.Context(), "SELECT add_event("+arguments+")")
		refusal, ok := errors.AsType[*pgconn.PgError](err)
		if !ok || refusal.Code != "22023" || !strings.Contains(refusal.Message, want) || strings.Contains(fmt.Sprintf("%+v", *refusal), "secret") {
			t.Errorf("%s: got %v, want %q", arguments, err, want)
		}
	}
	f.exec("SELECT add_event('s', 't', 'a', " + nested(64) + ")")
	if f.depth() != 1 {
		t.Errorf("%d events were added, want only the last", f.depth())
	}
}

// The trigger and the grants are the manual's.
func TestATriggerAddsAnEventWithTheDocumentedGrants(t *testing.T) {
	t.Parallel()
	f := setup(t, func(c *outbox.Config) { c.Service = "review" })
	manual, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "publishing.md"))
	check(t, err)
	trigger := regexp.MustCompile("(?s)CREATE FUNCTION publish_review.*?CREATE TRIGGER[^;]*;").Find(manual)
	pool, role := f.asDocumentedRole("moderation_service")
	f.exec("CREATE TABLE reviews (id bigint, place_id bigint, user_id bigint, rating integer); GRANT INSERT ON reviews TO " + role + ";" +
		strings.ReplaceAll(string(trigger), "eventkit.", f.config.Schema+"."))

	_, err = pool.Exec(t.Context(), `BEGIN; INSERT INTO reviews VALUES (9, 9, 9, 1); ROLLBACK;
		INSERT INTO reviews VALUES (1001, 7, 1234, 5), (1002, 7, 1234, 4);
		SELECT add_event('other', 't', 'a', '{}', idempotency_key => 'k'), add_event('other', 't', 'a', '{}', idempotency_key => 'k')`)
	check(t, err)
	records, err := f.ops.Records(t.Context(), "review")
	if err != nil || len(records) != 2 {
		t.Fatalf("got %d records: %v", len(records), err)
	}
	got, err := event.Decode[event.ReviewCreated](records[0])
	want := event.ReviewCreated{ReviewID: 1001, PlaceID: 7, UserID: 1234, Rating: 5}
	if err != nil || got.Payload != want || got.AggregateID != want.AggregateID() {
		t.Errorf("got %+v: %v", got, err)
	}
}
