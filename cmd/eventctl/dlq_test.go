package main

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/display"
)

func TestAnIncidentFromStatusToReplay(t *testing.T) {
	g, sh := incident(t)
	sh.run(exitFailed, "status").has("group g has 1 dead letter", "eventctl dlq list --group g", "no live replica of group g handles made v1, sold v1")
	sh.run(exitFailed, "status --json").values("kind code replicas waiting dead lag", "group 0 1 1 <nil>; problem dead-letters; problem unserved; summary")
	sh.run(exitFine, "dlq list").has("a1 g made", "out of stock").lacks("a2")
	sh.run(exitFine, "dlq show a1 --group g").has("State dead, after 1 attempt", `{"n":1}`, "out of stock", "1 event behind it", "waits for a1", "not yet in made.dlq")
	sh.run(exitFine, "dlq replay a1 --group g --reason first")
	sh.run(exitFailed, "dlq replay a1 --group g --reason second").oneLine().has("already being replayed")
	sh.run(exitFailed, "dlq replay a1 --group g --reason second --wait --timeout 1ms").has("a1 has no outcome")
	g.RunDue()

	g.Run(nil)
	sh.run(exitFailed, "dlq replay a1 --group g --reason third --wait").has("a1 died again: out of stock")
	g.Fix()
	sh.run(exitFine, "dlq replay a1 --group g --reason fourth --actor me --wait --json").values("event_id result", "a1 replayed; a1 handled")
	g.AwaitEffects(2)
	g.WantEffects("a1", "a2")
	sh.run(exitFine, "status").has("Nothing is stuck.")
	sh.run(exitFine, "dlq list").has("No dead letters.")
	sh.run(exitFine, "dlq audit --json").values("actor reason outcome", "me fourth handled; on-call third dead; on-call first dead")
	sh.run(exitFine, "dlq audit --limit 1").has("replay a1 handled g", "me fourth", "there are more").lacks("third")
	sh.run(exitFine, "dlq audit --until 1h").has("No audit entries.")
	sh.run(exitFine, "group list --json").values("group event_type version", "g made 1; g sold 1")
	sh.run(exitFailed, "group unregister --group g --all --reason r").oneLine().has("a live replica")
}

func TestAllTakesTheFiltersOfListAndHasADryRun(t *testing.T) {
	g, sh := incident(t)
	g.KillMany("sold", "s", 3, "bug")
	g.Exec(`UPDATE failures SET dead_at = now() - interval '2 days' WHERE event_id = 's0'`)
	g.Fix()
	for filters, want := range map[string]string{
		"--type sold": "s0; s1; s2", "--aggregate of-s1": "s1", "--until 1d": "s0", "--since 24h --type sold": "s1; s2",
		"--state all --aggregate a": "a1; a2", "--until 2001-01-01": "",
	} {
		sh.run(exitFine, "dlq list --json "+filters).values("event_id", want)
		sh.run(exitFine, "dlq discard --all --group g --dry-run --json "+filters).values("event_id", want)
	}
	sh.run(exitFine, "dlq replay --all --group g --dry-run").has("Would replay 4 events.")
	g.Want(`SELECT action FROM audit`)

	sh.run(exitFine, "dlq discard --all --until 1d --group g --reason stale").has("s0 discarded", "discarded_records", "1 event discarded.")
	g.Run(nil)
	sh.run(exitFine, "dlq replay --all --type sold --group g --reason fixed --wait").has("s1 handled", "s2 handled")
	g.Want(`SELECT event_id FROM dead_letters`, "a1")
}

func TestListsArePagedWithoutGapsOrRepeats(t *testing.T) {
	g, sh := incident(t)
	g.Exec(`INSERT INTO audit (action, outcome) SELECT 'discard', 'discarded' FROM generate_series(1, $1::integer)`, 2*listPage+1)
	entries := sh.run(exitFine, "dlq audit --limit 0 --json").objects()
	for i, e := range entries {
		if e["id"] != float64(2*listPage+1-i) {
			t.Fatalf("entry %d has id %v", i, e["id"])
		}
	}
	if len(entries) != 2*listPage+1 {
		t.Errorf("got %d entries", len(entries))
	}
}

func TestUnregisterSaysWhatItDoes(t *testing.T) {
	g, sh := incident(t)
	sh.run(exitFine, "group unregister --group g --type made --version 1 --dry-run").has("Would unregister made v1.", "2 discarded")
	sh.run(exitFine, "group list").has("g made 1 0 made")
	sh.run(exitFine, "group unregister --group g --all --reason retired --json").values("dry_run discarded kept", "false 2 1")
	sh.run(exitFine, "status")
	sh.run(exitFine, "dlq audit --group g").has("unregister made v1 unregistered", "discard a2 discarded")
	g.Want(`SELECT event_id FROM stored_events`)
}

func TestControlCharactersAndTokensNeverReachTheTerminal(t *testing.T) {
	g, sh := incident(t)
	const hostile = "\x1b[2J\u009b\x9b\a\r\x7f\u202e"
	r := admintest.Record("made", "b1\u202e", "b", "X"+hostile, hostile)
	r.Key, r.Value = []byte(hostile), []byte(`{"token":"secret-token"}`+hostile+"\x00")
	g.Kill(r, "refused secret-token "+hostile)
	sh.run(exitFine, "dlq replay b1\u202e --group g --reason", strings.ToValidUTF8(hostile, ""))
	g.RunDue()
	for _, line := range []string{"dlq list --state all", "dlq show b1\u202e --group g", "dlq audit", "find b1\u202e", "find request-b"} {
		for _, format := range []string{"", " --json"} {
			p := sh.run(exitFine, line+format).has("[2J").lacks("secret")
			if text := strings.ReplaceAll(p.stdout, "\n", ""); text != display.Line(text) || strings.ContainsAny(text, "\x1b\u009b\a\r\x7f\u202e\x00") {
				t.Errorf("%s%s printed %q", line, format, p.stdout)
			}
		}
	}
	sh.run(exitFailed, "find", hostile).oneLine().lacks("\x1b", "\u202e")
	sh.run(exitFine, "dlq show b1\u202e --group g --reveal").has(`{"token":"secret-token"}\x1b[2J`)
	sh.run(exitFine, "dlq show b1\u202e --group g --reveal --json").has(`"value_base64":"eyJ0b2tlbiI6InNlY3JldC10b2tlbiJ9`)
}

func TestTablesFitTheTerminalAndKeepIDsWhole(t *testing.T) {
	t.Parallel()
	const id, eventType = "01JGZ8Q5X4N7M2K9P3R6T8V0WY", "user.push_token.created"
	g := admintest.NewDatabase(t).Group("notification", admintest.Key(eventType))
	g.Kill(admintest.Record(eventType, id, "push_tokens:1234"), strings.Repeat("қате 誤り ", 40))
	sh := newShell(t, g.Database)
	sh.run(exitFine, "dlq replay "+id+" --group notification --reason", strings.Repeat("long ", 50))
	g.RunDue()
	for columns, width := range map[string]int{"80": 80, "120": 120, "200": 200} {
		for _, line := range []string{"dlq list", "dlq list --state all", "dlq audit", "find " + id} {
			p := sh.with("COLUMNS", columns).run(exitFine, line).has(id)
			for row := range strings.SplitSeq(p.stdout, "\n") {
				if textWidth(row) > width {
					t.Errorf("%s is wider than %d:\n%s", line, width, p.stdout)
				}
			}
		}
	}
}

func TestTablesAlignByWhatIsSeen(t *testing.T) {
	t.Parallel()
	var got strings.Builder
	(&output{stdout: &got}).table([]column{{title: "NAME"}, number("N"), {title: "WHY"}}, [][]string{{"誤り誤", "1", "a\nb"}, {"қе\u0301", "100", ""}})
	if want := "NAME      N  WHY\n誤り誤    1  a\\nb\nқе\u0301      100  -\n"; got.String() != want {
		t.Errorf("got\n%swant\n%s", &got, want)
	}
}

func TestJSONKeepsItsFields(t *testing.T) {
	_, sh := incident(t)
	const letter = "aggregate_id attempts blocked correlation_id dead_at error event_id event_type group offset parked_at partition state topic"
	for _, c := range [][2]string{
		{"dlq list", letter},
		{"dlq show a1 --group g", letter + " behind failures history record uncopied"},
		{"find a1", letter + " kind"},
		{"group list", "event_type group live_hosts registered_at service topic version"},
		{"dlq replay a1 --group g --reason r", "audit_id event_id event_type group result"},
		{"dlq audit", "action action_id actor at db_role event_id event_type group id outcome reason service"},
	} {
		got := slices.Sorted(maps.Keys(sh.run(exitFine, c[0]+" --json").objects()[0]))
		if !slices.Equal(got, slices.Sorted(strings.FieldsSeq(c[1]))) {
			t.Errorf("%s: got %v", c[0], got)
		}
	}
}

func TestProgressGoesOnlyToATerminal(t *testing.T) {
	t.Parallel()
	for interactive, want := range map[bool]string{true: "\r\x1b[Kread 5\r\x1b[K", false: ""} {
		var got strings.Builder
		o := &output{stderr: &got, interactive: interactive}
		o.progress("read 5")
		if o.progress(""); got.String() != want {
			t.Errorf("interactive %t: got %q", interactive, &got)
		}
	}
}
