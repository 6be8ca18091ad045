package acceptance

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/topics"
)

// format is a folder of fixtures: what one release wrote. Once that is out they never change.
type format string

const (
	firstFormat  format = "testdata/format1/"
	secondFormat format = "testdata/format2/"
	thirdFormat  format = "testdata/format3/"

	// foreignFixture has other producers' records, which every format reads.
	foreignFixture = string(firstFormat) + "foreign.json"

	regenerate = "go -C dev test ./acceptance -run TestThirdFormat -update"
	unreadable = "not JSON \x00\xff"
)

func (f format) database() string { return string(f) + "database.sql" }
func (f format) records() string  { return string(f) + "records.json" }
func (f format) states() string   { return string(f) + "states.sql" }

var update = flag.Bool("update", false, "write the third format's fixtures anew with the current code")

func TestFirstFormat(t *testing.T) {
	t.Parallel()
	firstFormat.test(t)
}

func TestSecondFormat(t *testing.T) {
	t.Parallel()
	secondFormat.test(t)
}

func TestThirdFormat(t *testing.T) {
	t.Parallel()
	if *update {
		testenv.Check(t, os.MkdirAll(string(thirdFormat), 0o750))
		if !t.Run("write the fleet", thirdFormat.writeFleet) || !t.Run("write the states", thirdFormat.writeStates) {
			return
		}
	}
	thirdFormat.test(t)
}

func TestReleasedFormatsAreFrozen(t *testing.T) {
	t.Parallel()
	for path, want := range map[string]string{
		"dev/acceptance/testdata/format1/database.sql": "c62e7cc0948357cf",
		"dev/acceptance/testdata/format1/foreign.json": "254d5a8543c2e9cb",
		"dev/acceptance/testdata/format1/records.json": "95ab0ee2958263f6",
		"dev/acceptance/testdata/format2/database.sql": "08f058e1a43af500",
		"dev/acceptance/testdata/format2/records.json": "5fafec7e586539e2",
		"dev/acceptance/testdata/format2/states.sql":   "10c1cd0ebc13057e",
		"internal/schema/migrations/001_outbox.sql":    "6e40b91ef5ae2de2",
		"internal/schema/migrations/002_inbox.sql":     "4595d1f93418acfd",
		"internal/schema/migrations/003_audit.sql":     "eebf0e8ce8d15907",
		"internal/schema/migrations/004_views.sql":     "f107ec6703304426",
		"internal/schema/migrations/005_engine.sql":    "644c017e3ae8b30b",
		"internal/schema/migrations/006_tokens.sql":    "ba1d3c60fb260e21",
		"internal/schema/migrations/007_id_header.sql": "ee9d42b1ff039334",
		"internal/schema/migrations/008_positions.sql": "b47a3613b2fbc48d",
		"internal/schema/migrations/009_schedule.sql":  "adf2fc214ffbfcb8",
	} {
		text := strings.ReplaceAll(readFile(t, path), "\r\n", "\n")
		if got := fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))); got != want {
			t.Errorf("%s is released, and was changed: its SHA-256 begins with %s, want %s", path, got, want)
		}
	}
}

func (f format) test(t *testing.T) {
	for name, test := range map[string]func(*testing.T){
		"database": func(t *testing.T) { finishDatabase(t, f, testenv.Database(t)) },
		"database on the newest Postgres": func(t *testing.T) {
			finishDatabase(t, f, privatePostgres(t, launch.PostgresConfig{Bin: testenv.NewestPostgres(t)}).URL)
		},
		"migrates to the same tables as a new database": f.compareDefinitions,
		"records": func(t *testing.T) { finishRecords(t, f) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func load(t *testing.T, path, url string) database {
	dump, err := os.ReadFile(path)
	testenv.Check(t, err)
	conn, err := pgx.Connect(t.Context(), url)
	testenv.Check(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), string(dump))
	testenv.Check(t, err)
	return openDatabase(t, url, "")
}

func finishDatabase(t *testing.T, from format, url string) {
	f := newFleet(t, load(t, from.database(), url))
	f.start(func(string) error { return nil })
	unblocked := []string{
		`EvidenceGenerated {"aggregateId":"arc-1","state":"EVIDENCE_READY","reference":"evidence:arc-1:1"}`,
		`user.push_token.deleted {"user_id":1,"token":"one","platform":"android"}`,
		`user.level_changed {"user_id":3,"old_level":1,"new_level":2}`,
		`user.level_changed {"user_id":6,"level":2}`,
	}
	f.awaitEffects(unblocked...)
	f.awaitStored("dead", "dead", "waiting", "waiting")

	letters, err := f.queue.List(t.Context(), dlq.Filter{})
	testenv.Check(t, err)
	for _, letter := range letters {
		detail, err := f.queue.Show(t.Context(), letter.Group, letter.ID)
		testenv.Check(t, err)
		if string(detail.Record.Value) == unreadable {
			testenv.Check(t, f.queue.Discard(t.Context(), operator, letter.ID))
			continue
		}
		if len(detail.Failures) != 1 || detail.Failures[0].Error != "the template is missing" || letter.CorrelationID != "the-request" {
			t.Errorf("the dead letter has lost its history: %+v", detail)
		}
		testenv.Check(t, f.queue.Replay(t.Context(), operator, letter.ID))
	}
	f.awaitEffects(slices.Insert(unblocked, 2,
		`user.push_token.created {"user_id":2,"token":"two","platform":"android"}`,
		`user.push_token.deleted {"user_id":2,"token":"two","platform":"android"}`,
		`user.push_token.created {"user_id":2,"token":"two again","platform":"ios"}`)...)
	f.awaitStored()

	entries, err := f.queue.Audit(t.Context(), dlq.AuditFilter{Group: operator.Group})
	testenv.Check(t, err)
	var audit []string
	for _, e := range entries {
		audit = append(audit, e.Actor+" "+e.Action+" "+e.Outcome)
	}
	slices.Sort(audit)
	if want := []string{"on-call discard discarded", "on-call discard discarded", "on-call replay handled", "on-call replay handled"}; !slices.Equal(audit, want) {
		t.Errorf("the audit, old and new, is %q, want %q", audit, want)
	}
	if absent := query[string](t, f.database, `SELECT event_id FROM eventkit.inbox WHERE outcome = 'absent'`); len(absent) > 0 {
		t.Errorf("the old claims of %v were not recognised", absent)
	}
	if from != firstFormat {
		f.finishMailersWork()
	}
}

// compareDefinitions fails when a migration was edited after the fixture had applied it.
func (f format) compareDefinitions(t *testing.T) {
	const definitions = `
		SELECT concat_ws(' ', 'column', table_name, column_name, udt_name, is_nullable, column_default, collation_name)
		FROM information_schema.columns WHERE table_schema = 'eventkit'
		UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'eventkit'
		UNION ALL SELECT concat_ws(' ', 'function', oid::regprocedure, md5(pg_get_functiondef(oid))) FROM pg_proc WHERE pronamespace = 'eventkit'::regnamespace`
	old := query[string](t, newFleet(t, load(t, f.database(), testenv.Database(t))).database, definitions)
	fresh := query[string](t, newFleet(t, openDatabase(t, testenv.Database(t), "")).database, definitions)
	for _, definition := range slices.Concat(old, fresh) {
		if !slices.Contains(old, definition) || !slices.Contains(fresh, definition) {
			t.Errorf("in only one of the two: %s", definition)
		}
	}
	if t.Failed() {
		t.Log("Add a migration instead of editing one. Until the third format is released, run: " + regenerate)
	}
}

// Both can be huge, and a service waits for its migration.
func TestTheMigrationRewritesNeitherClaimsNorOutbox(t *testing.T) {
	t.Parallel()
	const storage = `
		SELECT concat_ws(' ', c.oid, c.relfilenode) FROM pg_class c LEFT JOIN pg_index i ON i.indexrelid = c.oid
		WHERE coalesce(i.indrelid, c.oid) IN ('eventkit.inbox'::regclass, 'eventkit.outbox'::regclass)
		UNION ALL SELECT concat_ws(' ', 'claim', ctid, xmin) FROM eventkit.inbox
		UNION ALL SELECT concat_ws(' ', 'row', ctid, xmin) FROM eventkit.outbox
		ORDER BY 1`
	for _, f := range []format{firstFormat, secondFormat} {
		d := load(t, f.database(), testenv.Database(t))
		before := query[string](t, d, storage)
		if after := query[string](t, newFleet(t, d).database, storage); !slices.Equal(before, after) {
			t.Errorf("%s: the files and rows were %q, and are %q", f, before, after)
		}
	}
}

func loadRecords(t *testing.T, path string) (records []wireRecord) {
	text, err := os.ReadFile(path)
	testenv.Check(t, err)
	testenv.Check(t, json.Unmarshal(text, &records))
	return records
}

func finishRecords(t *testing.T, from format) {
	f := newFleet(t, openDatabase(t, testenv.Database(t), ""))
	ours := loadRecords(t, from.records())
	// The first try at a token fails, so that only the headers keep its deletion behind it.
	var tried atomic.Bool
	f.start(func(aggregate string) error {
		if aggregate == "push_tokens:1" && !tried.Swap(true) {
			return errors.New("not yet")
		}
		return nil
	})
	f.produce(slices.Concat(ours, ours, loadRecords(t, foreignFixture))...)
	eventctl(t, f.database, f.brokers, 0, "dlq", "redrive", "--topic", topics.UserPushTokenCreated, "--group", "notification", "--reason", "mended")
	f.awaitEffects(
		`EvidenceGenerated {"aggregateId":"arc-1","state":"EVIDENCE_READY","reference":"evidence:arc-1:1"}`,
		`EvidenceGenerated {"aggregateId":"arc-test-001","state":"EVIDENCE_READY","reference":"evidence:arc-test-001:1"}`,
		`moderation.rejected {"photo_id":501,"reason":"bare"}`,
		`moderation.rejected {"photo_id":502,"reason":"CloudEvents"}`,
		`moderation.rejected {"photo_id":503,"reason":"Debezium"}`,
		`user.push_token.created {"user_id":1,"token":"one","platform":"android"}`,
		`user.push_token.deleted {"user_id":1,"token":"one","platform":"android"}`,
		`user.push_token.created {"user_id":2,"token":"two","platform":"android"}`,
		`user.level_changed {"user_id":6,"level":2}`,
		`user.level_changed {"user_id":7,"old_level":1,"new_level":2}`,
	)
	f.awaitStored()
	ids := query[string](t, f.database, `SELECT event_id FROM effects`)
	for _, r := range ours {
		if id := r.Headers[envelope.HeaderEventID]; !slices.Contains(ids, id) {
			t.Errorf("no effect has the id %s of a record on %s", id, r.Topic)
		}
	}
	// Claims are kept by id, so a reader that named a foreign event otherwise would apply it again.
	for _, id := range []string{"evt-test-001", "7c9e6679-7425-40de-944b-e07fc1f90ae7", "%2Fmoderation#502", "moderation.rejected:406c07f3-26f0-4eea-a50c-109940064b8f"} {
		if !slices.Contains(ids, id) {
			t.Errorf("no effect has the id %s: %q", id, ids)
		}
	}
}
