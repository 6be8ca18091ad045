package report

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

var (
	ours, peer = Ref{"drain", "eventkit"}, Ref{"drain", "peer <b>"}
	broken     = Ref{"drain", "broken"}
	layout     = Layout{
		Scenarios: []Scenario{{"drain", "Draining", Rate}, {"absent", "Not run", Rate}},
		Targets: []Target{
			{"Ten times", Rate, ours, peer, AtLeast, 10},
			{"More than ten times", Rate, ours, peer, Above, 10},
			{"Memory", PeakMemory, ours, Ref{}, Below, 100},
			{"Against a failure", Rate, ours, broken, AtLeast, 1},
			{"Against one not run", Rate, ours, Ref{"absent", "peer"}, AtLeast, 1},
		},
	}
)

func results() Results {
	return Results{Suite: "bench", Date: "2026-01-02", Commit: "abc", Machine: "2 cores", Rounds: 3, Rows: []Row{
		{Ref: ours, Rounds: []Sample{{Rate: 90_000, PeakMemory: 41.26}, {Rate: 1000, PeakMemory: 40}, {Rate: 50_000, PeakMemory: 500}}},
		{Ref: peer, Rounds: []Sample{{Rate: 4000}, {Rate: 6000}}},
		{Ref: broken, Rounds: []Sample{{Rate: 1}}, Failure: "an event is missing"},
	}}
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

func TestMarkdownShowsMediansAndVerdicts(t *testing.T) {
	want := "`make bench` on 2026-01-02 at commit abc, medians of 3 rounds. 2 cores." + `

| Work | eventkit | Compared with | Result | Target | |
|---|--:|--:|--:|--:|---|
| Ten times | 50,000 events/s | 5,000 events/s | 10× | ≥ 10× | met |
| More than ten times | 50,000 events/s | 5,000 events/s | 10× | > 10× | **short** |
| Memory | 41.3 MB |  | 41.3 MB | < 100 MB | met |
| Against a failure |  |  |  | ≥ 1× | **not measured** |

**Draining** (` + "`drain`" + `)

| Contender | Events/s | Peak MB |
|---|--:|--:|
| eventkit | 50,000 (1,000 to 90,000) | 41.3 |
| peer <b> | 5,000 (4,000 to 6,000) |  |
| broken (**failed**) |  |  |
`
	if got := results().Markdown(layout); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestChartDrawsBarsInProportion(t *testing.T) {
	var chart struct {
		Bars []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(results().Chart(layout)), &chart); err != nil {
		t.Fatal(err)
	}
	var widths []string
	for _, bar := range chart.Bars[1:] {
		widths = append(widths, bar.Width)
	}
	if got, want := strings.Join(widths, " "), "480.0 48.0 0.0"; got != want {
		t.Errorf("the bars' widths are %s, want %s", got, want)
	}
}

func TestPublishReplacesOnlyItsOwnPartAndOnlyWithAWholeRun(t *testing.T) {
	const before, after = "intro\n<!-- bench:begin -->\n", "<!-- bench:end -->\n<!-- growth:begin -->\nkept\n<!-- growth:end -->\n"
	docs := t.TempDir()
	path := filepath.Join(docs, "performance.md")
	if err := os.WriteFile(path, []byte(before+"old\n"+after), 0o600); err != nil {
		t.Fatal(err)
	}
	page := func() string {
		text, _ := os.ReadFile(path)
		return string(text)
	}

	partial, unmarked := results(), results()
	partial.Partial, unmarked.Suite = []string{"one round"}, "other"
	for _, r := range []Results{partial, unmarked} {
		if err := r.Publish(docs, layout); err == nil || page() != before+"old\n"+after {
			t.Fatalf("Publish returned %v and left\n%s", err, page())
		}
	}

	if err := results().Publish(docs, layout); err != nil {
		t.Fatal(err)
	}
	if got := page(); !strings.HasPrefix(got, before+results().Markdown(layout)) || !strings.HasSuffix(got, after) || strings.Contains(got, "old\n") {
		t.Errorf("the page is\n%s", got)
	}
	if saved, err := Load(filepath.Join(docs, "performance", "bench.json")); err != nil || !reflect.DeepEqual(saved, results()) {
		t.Errorf("loaded %+v, %v", saved, err)
	}
}
