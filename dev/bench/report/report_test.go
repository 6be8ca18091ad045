package report

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var rows = []Row{
	{"twice", "Twice", Rate, Target{AtLeast, 2}},
	{"memory", "Memory", PeakMemory, Target{Below, 100}},
	{"broken", "Broken", Rate, Target{AtLeast, 1}},
	{"absent", "Absent", Rate, Target{}},
}

// results has medians whose ratio, 2, is not the median of the rounds' ratios, 1.5.
func results() Results {
	origin := Origin{"2026-01-02", "abc", "2 cores"}
	ours := Side{"ours", []Sample{{Rate: 1500, PeakMemory: 41.26}, {Rate: 4000, PeakMemory: 40}, {Rate: 9000, PeakMemory: 500}}}
	return Results{
		"twice":  {origin, ours, Side{"peer", []Sample{{Rate: 1000}, {Rate: 4000}, {Rate: 2000}}}, ""},
		"memory": {origin, ours, Side{}, ""},
		"broken": {origin, ours, Side{"other", []Sample{{Rate: 1}}}, "an event is missing"},
	}
}

func TestPercentileIsTheNearestRank(t *testing.T) {
	var values []float64
	for i := 1000; i > 0; i-- {
		values = append(values, float64(i))
	}
	for p, want := range map[float64]float64{0: 1, 50: 500, 99: 990, 99.95: 1000, 100: 1000} {
		if got := Percentile(values, p); got != want {
			t.Errorf("percentile %v is %v, want %v", p, got, want)
		}
	}
}

func TestAFigureIsTheMedianOfTheRoundsRatios(t *testing.T) {
	const want = `Suite 'bench', 3 rounds on 2026-01-02 at commit abc. 2 cores.

| Row | Work | eventkit | Compared with | Median (range) | Target |
|---|---|--:|--:|--:|--:|
| 'twice' | Twice | 4,000 events/s | 2,000 events/s | 1.5× (1 to 4.5) | ≥ 2×: **short** |
| 'memory' | Memory |  |  | 41.3 MB (40 to 500) | < 100 MB: met |
| 'broken' | Broken |  |  | **failed** |  |
| 'absent' | Absent |  |  | not measured |  |
| Rows | Contender | Events/s | Peak MB |
|---|---|--:|--:|
| 'twice', 'memory' | ours | 4,000 | 41.3 |
| 'twice' | peer | 2,000 |  |
`
	if got := strings.ReplaceAll(results().Verdicts("bench", rows)+results().Contenders(rows), "`", "'"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestPublishedFiguresHaveTheWALInPlaceOfATarget(t *testing.T) {
	r := Results{"twice": {Ours: Side{"ours", []Sample{{Rate: 30, WAL: 1800}}}, Theirs: Side{"peer", []Sample{{Rate: 10, WAL: 500}}}}}
	if got := r.Figures("bench", rows[:1]); !strings.HasSuffix(got, "| 3× | 1,800 bytes |\n") {
		t.Errorf("got\n%s", got)
	}
}

func TestPublishingOneRowKeepsTheOthersAndTheRestOfThePage(t *testing.T) {
	const before, after = "intro\n<!-- bench:begin -->\n", "<!-- bench:end -->\n<!-- growth:begin -->\nkept\n<!-- growth:end -->\n"
	docs := t.TempDir()
	if err := os.Mkdir(filepath.Join(docs, "performance"), 0o700); err != nil {
		t.Fatal(err)
	}
	rerun := Result{Origin: Origin{"2026-01-03", "def", "2 cores"}, Ours: Side{"ours", []Sample{{Rate: 7}}}}
	all := results()
	all["broken"] = rerun
	pages := map[string]string{"performance.md": all.Figures("bench", rows), "performance/contenders.md": all.Contenders(rows)}
	for name := range pages {
		if err := os.WriteFile(filepath.Join(docs, name), []byte(before+"old\n"+after), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, r := range []Results{results(), {"broken": rerun}} {
		if err := r.Publish(docs, "bench", rows); err != nil {
			t.Fatal(err)
		}
	}
	if err := results().Publish(docs, "other", rows); err == nil {
		t.Error("a suite without markers was published")
	}
	for name, want := range pages {
		page, _ := os.ReadFile(filepath.Join(docs, name))
		if got := string(page); !strings.HasPrefix(got, before+want) || !strings.HasSuffix(got, after) || strings.Contains(got, "old\n") {
			t.Errorf("%s is\n%s", name, got)
		}
	}
	if caption := all.caption("bench", rows); !strings.Contains(caption, "- `broken`: one round on 2026-01-03 at commit def") {
		t.Errorf("the caption does not tell the rerun apart:\n%s", caption)
	}
}
