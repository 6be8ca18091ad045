package check_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/dev/chaos/check"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A run in which all went well. The groups interleave the aggregates differently.
const goodRun = check.ProducerTables + check.ConsumerTables + `
	INSERT INTO facts VALUES (11, 'a', 1, false), (12, 'a', 2, true), (13, 'a', 3, false), (21, 'b', 1, false);
	INSERT INTO effects VALUES ('one', 13, 3), ('one', 11, 1), ('one', 12, 2), ('one', 21, 1),
	                           ('two', 21, 1), ('two', 11, 1), ('two', 12, 2), ('two', 13, 3);
	INSERT INTO dead_letters VALUES (12, 'poison');`

func TestCheckerFindsEachBrokenPromise(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		damage string
		want   [5]int // lost, twice, out of order, healthy dead, invented
	}{
		"nothing wrong":            {``, [5]int{}},
		"lost in the middle":       {`DELETE FROM effects WHERE grp = 'two' AND token = 12`, [5]int{0: 1}},
		"lost at the end":          {`DELETE FROM effects WHERE token = 13`, [5]int{0: 2}},
		"a group did nothing":      {`DELETE FROM effects WHERE grp = 'one'`, [5]int{0: 4}},
		"twice":                    {`INSERT INTO effects VALUES ('one', 11, 4)`, [5]int{1: 1}},
		"twice does not hide lost": {`UPDATE effects SET token = 11 WHERE grp = 'one' AND token = 12`, [5]int{0: 1, 1: 1}},
		"out of order":             {`UPDATE effects SET turn = 5 - turn WHERE grp = 'two' AND token IN (12, 13)`, [5]int{2: 1}},
		"healthy dead letter":      {`INSERT INTO dead_letters VALUES (21, 'timeout'), (21, 'timeout')`, [5]int{3: 1}},
		"unreadable dead letter":   {`INSERT INTO dead_letters VALUES (0, 'broken JSON')`, [5]int{3: 1}},
		"rollback published":       {`INSERT INTO effects VALUES ('one', 99, 2)`, [5]int{4: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool, _ := testenv.Schema(t)
			_, err := pool.Exec(t.Context(), goodRun+c.damage)
			testenv.Check(t, err)
			ledger, err := check.Load(t.Context(), pool, pool, "one", "two")
			testenv.Check(t, err)
			v := ledger.Judge()
			got := [5]int{len(v.Lost), len(v.Twice), len(v.OutOfOrder), len(v.HealthyDead), len(v.Invented)}
			if got != c.want || v.OK() != (c.damage == "") {
				t.Errorf("got %s (OK is %t), want %v", v, v.OK(), c.want)
			}
		})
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
