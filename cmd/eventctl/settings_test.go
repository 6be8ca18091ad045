package main

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestNoSettingOfTheSessionChangesWhatACommandDoes(t *testing.T) {
	for name, settings := range map[string]map[string]string{
		"dmy": {
			"DateStyle": "SQL,DMY", "IntervalStyle": "sql_standard", "bytea_output": "escape", "TimeZone": "Asia/Kathmandu",
			"extra_float_digits": "-15", "default_transaction_isolation": "serializable",
		},
		"german": {
			"DateStyle": "German", "IntervalStyle": "iso_8601", "TimeZone": "America/St_Johns", "standard_conforming_strings": "off",
			"default_transaction_isolation": "serializable", "lock_timeout": "1s",
		},
		"verbose": {"DateStyle": "Postgres,MDY", "IntervalStyle": "postgres_verbose", "array_nulls": "off"},
	} {
		t.Run(name, func(t *testing.T) {
			g, usual := incident(t)
			binary := admintest.Record("sold", "b1", "b")
			binary.Value = []byte("\x00\xff\\x41")
			g.Kill(binary, "bad \\ byte \xff")
			addReviews(t, g.Database)
			// The day and the month could be taken for each other.
			g.Exec(`UPDATE events SET stored_at = '2024-02-03 04:05:06.789Z'; UPDATE failures SET dead_at = '2024-02-03 04:05:07Z'`)
			address, err := url.Parse(g.URL)
			g.Must(err)
			query := address.Query()
			for name, value := range settings {
				query.Set(name, value)
			}
			address.RawQuery = query.Encode()
			odd := usual.with("DATABASE_URL", address.String())

			until, _ := odd.run(exitFine, "group pause --group g --type sold --for 26h --reason r --json").objects()[0]["until"].(string)
			g.Want(`SELECT (until - since)::text FROM holds`, "1 day 02:00:00")
			if at, err := time.Parse(time.RFC3339, until); err != nil || time.Until(at).Round(time.Hour) != 26*time.Hour {
				t.Errorf("the pause ends at %v", until)
			}
			for _, line := range []string{
				"dlq list --state all", "dlq list --since 2024-02-03 --until 2024-02-04", "dlq list --error byte", "dlq causes", "dlq show b1 --group g",
				"dlq audit --since 1h", "find a1", "group list", "group unregister --group g --all --dry-run",
			} {
				if got, want := odd.run(exitFine, line+" --json").stdout, usual.run(exitFine, line+" --json").stdout; got != want || got == "" {
					t.Errorf("%s:\n got %s\nwant %s", line, got, want)
				}
			}
			days, _, _ := strings.Cut(display.Age(time.Since(time.Date(2024, 2, 3, 4, 5, 6, 0, time.UTC))), "d")
			odd.run(exitFailed, "status").has("1 0 2 "+days+"d", "sold in group g is paused", "has 2 pending events")
			odd.run(exitFailed, "group show --group g").has("1 0 2 " + days + "d")
			odd.run(exitFine, "outbox list").has("review.created", "pending")
			odd.run(exitFine, "group resume --group g --type sold --reason r").has("Resumed.")
			odd.run(exitFine, "dlq discard --all --type sold --until 2024-02-04 --group g --reason r").has("1 event discarded.")
			g.Want(`SELECT encode(record_value, 'hex') FROM discarded_records`, "00ff5c783431")
			g.Fix()
			stop := g.Run(nil)
			odd.run(exitFine, "dlq replay --all --group g --reason r --wait").has("a1 handled")
			stop()
			odd.run(exitFine, "group unregister --group g --all --reason r")
		})
	}
}

func TestDiscardAndUnregisterWorkUnderAPublicationOfAllTables(t *testing.T) {
	t.Parallel()
	// A publication takes in the whole database, so this one is the test's own.
	db := admintest.NewDatabaseAt(t, testenv.Database(t), "public")
	db.Exec(`CREATE PUBLICATION cdc FOR ALL TABLES`)
	g, sh := db.Group("g", admintest.Key("made")), newShell(t, db)
	g.KillMany("made", "e", 3, "bug")
	sh.run(exitFine, "dlq discard e0 --group g --reason r").has("discarded_records")
	// The next discard deletes this one.
	g.Exec(`UPDATE discarded_records SET discarded_at = now() - interval '1 year'`)
	for _, line := range []string{"dlq replay e1", "group pause", "group pause", "group resume", "group unregister --all"} {
		sh.run(exitFine, line+" --group g --reason r")
	}
	g.Want(`SELECT event_id FROM discarded_records ORDER BY 1`, "e1", "e2")
	g.Want(`SELECT event_id FROM stored_events UNION ALL SELECT topic FROM handlers`)
}
