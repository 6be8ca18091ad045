package check_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/dev/chaos/check"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A run in which all went well. The groups interleave the aggregates differently.
const goodRun = check.ProducerTables + check.ConsumerTables + `
	INSERT INTO facts VALUES (11, 'a', 1, false), (12, 'a', 2, true), (13, 'a', 3, false), (21, 'b', 1, false);
	INSERT INTO effects VALUES ('one', 13, 3), ('one', 11, 1), ('one', 12, 2), ('one', 21, 1),
	                           ('two', 21, 1), ('two', 11, 1), ('two', 12, 2), ('two', 13, 3);
	INSERT INTO dead_letters VALUES (12, 'poison');
	INSERT INTO facts VALUES (31, 'b', 0, false, now() - interval '1s', false), (32, 'b', 0, false, now(), true);
	INSERT INTO effects VALUES ('one', 31, 2), ('two', 31, 2);`

const mailA = `UPDATE facts SET mailed = true WHERE token IN (11, 13)`

type counts map[check.Breach]int

// journal turns "act process run second" lines about one job into JSON. A line
// "mailed token 0 second" is of that token.
func journal(t *testing.T, lines ...string) io.Reader {
	var file bytes.Buffer
	for _, line := range lines {
		s, second := check.Sighting{Group: "one", Token: 11, Step: "charge"}, int64(0)
		_, err := fmt.Sscanf(line, "%s %d %d %d", &s.Act, &s.PID, &s.Run, &second)
		testenv.Check(t, err)
		if s.Act == check.Mailed {
			s.Token = int64(s.PID)
		}
		s.At = time.Unix(second, 0)
		testenv.Check(t, json.NewEncoder(&file).Encode(s))
	}
	return &file
}

func TestCheckerFindsEachBrokenPromise(t *testing.T) {
	t.Parallel()
	cases := map[string]struct {
		damage string
		seen   []string
		want   counts
	}{
		"nothing wrong":            {},
		"lost in the middle":       {damage: `DELETE FROM effects WHERE grp = 'two' AND token = 12`, want: counts{check.Lost: 1}},
		"lost at the end":          {damage: `DELETE FROM effects WHERE token = 13`, want: counts{check.Lost: 2}},
		"a group did nothing":      {damage: `DELETE FROM effects WHERE grp = 'one'`, want: counts{check.Lost: 5}},
		"twice":                    {damage: `INSERT INTO effects VALUES ('one', 11, 4)`, want: counts{check.Twice: 1}},
		"twice does not hide lost": {damage: `UPDATE effects SET token = 11 WHERE grp = 'one' AND token = 12`, want: counts{check.Lost: 1, check.Twice: 1}},
		"out of order":             {damage: `UPDATE effects SET turn = 5 - turn WHERE grp = 'two' AND token IN (12, 13)`, want: counts{check.OutOfOrder: 1}},
		"healthy dead letter":      {damage: `INSERT INTO dead_letters VALUES (21, 'timeout'), (21, 'timeout')`, want: counts{check.HealthyDead: 1}},
		"unreadable dead letter":   {damage: `INSERT INTO dead_letters VALUES (0, 'broken JSON')`, want: counts{check.HealthyDead: 1}},
		"rollback published":       {damage: `INSERT INTO effects VALUES ('one', 99, 2)`, want: counts{check.Invented: 1}},
		"scheduled and lost":       {damage: `DELETE FROM effects WHERE token = 31`, want: counts{check.Lost: 2}},
		"scheduled and early":      {damage: `UPDATE facts SET due = now() + interval '1h' WHERE token = 31`, want: counts{check.Early: 2}},
		"cancelled and applied":    {damage: `INSERT INTO effects VALUES ('one', 32, 3)`, want: counts{check.Uncancelled: 1}},
		"a scheduled event hides no disorder": {
			damage: `INSERT INTO facts VALUES (22, 'b', 2, false); INSERT INTO effects VALUES ('one', 22, 0), ('two', 22, 3);
				UPDATE effects SET turn = 3 WHERE grp = 'one' AND token = 21`,
			want: counts{check.OutOfOrder: 1},
		},

		"a lethal event is named": {
			damage: `UPDATE facts SET poison = true; INSERT INTO dead_letters VALUES (11, 'the event kills its process')`,
			seen:   []string{"crashed 1 0 0"},
		},
		"a lethal event dies of something else": {
			damage: `UPDATE facts SET poison = true; INSERT INTO dead_letters VALUES (11, 'timeout')`,
			seen:   []string{"crashed 1 0 0"}, want: counts{check.Unnamed: 1},
		},
		"a job is taken over":      {seen: []string{"began 1 1 0", "worked 1 1 1", "began 2 2 20", "worked 2 2 21"}},
		"two runs at once":         {seen: []string{"began 1 1 0", "began 2 2 20", "worked 1 1 21", "worked 1 1 22"}, want: counts{check.RanAtOnce: 1}},
		"two runs in one process":  {seen: []string{"began 1 1 0", "began 1 2 1", "worked 1 1 2"}, want: counts{check.RanAtOnce: 1}},
		"a thawed run's last act":  {seen: []string{"began 1 1 0", "began 2 2 20", "stored 2 2 20", "thawed 1 0 25", "step 1 1 25", "worked 1 1 25"}},
		"a thawed run's first act": {seen: []string{"began 2 2 20", "thawed 1 0 25", "began 1 1 25", "worked 2 2 30"}},
		"a thawed run goes on":     {seen: []string{"began 1 1 0", "began 2 2 20", "thawed 1 0 25", "worked 1 1 28"}, want: counts{check.RanAtOnce: 1}},
		"another process thawed":   {seen: []string{"began 1 1 0", "began 2 2 20", "thawed 3 0 25", "worked 1 1 25"}, want: counts{check.RanAtOnce: 1}},
		"a step was never stored":  {seen: []string{"step 1 1 0", "step 2 2 20", "stored 2 2 20", "stored 2 3 21"}},
		"a stored step runs again": {seen: []string{"step 1 1 0", "stored 1 1 0", "step 2 2 20"}, want: counts{check.StepRepeated: 1}},
		"a repeat in a deploy":     {seen: []string{"called 1 0 0", "called 2 0 1", "storm 9 0 2"}, want: counts{check.RepeatedInDeploy: 1}},
		"a repeat under faults":    {seen: []string{"called 1 0 0", "storm 9 0 1", "called 2 0 2"}},

		"a time recurs twice":  {damage: `INSERT INTO facts VALUES (21, 'b', 1, false)`, want: counts{check.Recurred: 1}},
		"mail is repeated":     {damage: mailA, seen: []string{"mailed 11 0 0", "mailed 13 0 1", "mailed 11 0 2"}},
		"mail is lost":         {damage: mailA, seen: []string{"mailed 11 0 0"}, want: counts{check.Lost: 1}},
		"mail is out of order": {damage: mailA, seen: []string{"mailed 13 0 0", "mailed 11 0 1", "mailed 13 0 2"}, want: counts{check.OutOfOrder: 1}},
		"calls at the rate":    {seen: append(slices.Repeat([]string{"limited 1 0 0"}, check.RateCalls), "limited 2 0 3")},
		"calls over the rate":  {seen: append(slices.Repeat([]string{"limited 1 0 0"}, check.RateCalls), "limited 2 0 0"), want: counts{check.OverRate: 1}},

		"a restore loses a step":      {seen: []string{"saved 9 0 0", "stored 1 1 1", "back 9 0 5", "step 2 2 6"}},
		"a restore keeps a step":      {seen: []string{"stored 1 1 0", "saved 9 0 1", "stored 1 2 2", "back 9 0 5", "step 2 3 6"}, want: counts{check.StepRepeated: 1}},
		"a restore loses a lease":     {seen: []string{"saved 9 0 0", "began 1 1 1", "back 9 0 5", "began 2 2 6", "worked 1 1 7"}},
		"a restore keeps a lease":     {seen: []string{"began 1 1 0", "saved 9 0 1", "back 9 0 5", "began 2 2 6", "worked 1 1 7"}, want: counts{check.RanAtOnce: 1}},
		"a lost lease goes unnoticed": {seen: []string{"saved 9 0 0", "began 1 1 1", "back 9 0 5", "began 2 2 6", "worked 1 1 26"}, want: counts{check.RanAtOnce: 1}},
	}
	shown := counts{}
	for name, c := range cases {
		maps.Copy(shown, c.want)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool, _ := testenv.Schema(t)
			_, err := pool.Exec(t.Context(), goodRun+c.damage)
			testenv.Check(t, err)
			ledger, err := check.Load(t.Context(), pool, pool, journal(t, c.seen...), "one", "two")
			testenv.Check(t, err)
			if v := ledger.Judge(); !maps.EqualFunc(v, c.want, func(lines []string, n int) bool { return len(lines) == n }) {
				t.Errorf("got %v, want %v", v, c.want)
			}
		})
	}
	for _, b := range check.Breaches {
		if shown[b] == 0 {
			t.Errorf("no case shows that %q can be counted", b)
		}
	}
}

func TestOnlyAggregatesWithSeveralTopicsSpanThem(t *testing.T) {
	t.Parallel()
	ledger := check.Ledger{Facts: []check.Fact{
		{Aggregate: "a", Topic: "x"}, {Aggregate: "b", Topic: "y"}, {Aggregate: "a", Topic: "x"}, {Aggregate: "b", Topic: "y"}, {Aggregate: "a", Topic: "y"},
	}}
	if got := ledger.Spanning(); got != 0.6 {
		t.Errorf("%v of the events span topics, want 0.6", got)
	}
}

func TestCheckerSharesNoCodeWithTheLibrary(t *testing.T) {
	t.Parallel()
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	testenv.Check(t, err)
	for dep := range strings.FieldsSeq(string(deps)) {
		if strings.Contains(dep, "eventkit") && !strings.HasSuffix(dep, "/chaos/check") {
			t.Errorf("the checker imports %s", dep)
		}
	}
}
