package report

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Scenario is how one scenario is presented. Headline is the metric that the chart draws.
type Scenario struct {
	Name, Title string
	Headline    Metric
}

// Layout is what a suite's report shows, in order.
type Layout struct {
	Scenarios []Scenario
	Targets   []Target
}

type column struct {
	metric        Metric
	heading, unit string
}

var columns = []column{
	{Events, "Events", "events"},
	{Rate, "Events/s", "events/s"},
	{P50, "p50, ms", "ms"},
	{P99, "p99, ms", "ms"},
	{Statements, "Statements/s", "statements/s"},
	{Longest, "Longest, ms", "ms"},
	{OwnCPU, "Own CPU, µs/event", "µs"},
	{PostgresCPU, "Postgres CPU", "µs"},
	{KafkaCPU, "Kafka CPU", "µs"},
	{PeakMemory, "Peak MB", "MB"},
}

func columnOf(m Metric) column {
	return columns[slices.IndexFunc(columns, func(c column) bool { return c.metric == m })]
}

// Markdown renders the verdicts, and then a table for each scenario.
func (r Results) Markdown(layout Layout) string {
	var b strings.Builder
	fmt.Fprintf(&b, "`make %s` on %s at commit %s, medians of %d rounds. %s.\n", r.Suite, r.Date, r.Commit, r.Rounds, r.Machine)
	if verdicts := r.Judge(layout.Targets); len(verdicts) > 0 {
		b.WriteString("\n| Work | eventkit | Compared with | Result | Target | |\n|---|--:|--:|--:|--:|---|\n")
		for _, v := range verdicts {
			tableLine(&b, v.cells())
		}
	}
	for _, s := range layout.Scenarios {
		if rows := r.rowsOf(s.Name); len(rows) > 0 {
			fmt.Fprintf(&b, "\n**%s** (`%s`)\n\n", s.Title, s.Name)
			table(&b, rows, s.Headline)
		}
	}
	return b.String()
}

func (v Verdict) cells() []string {
	unit := " " + columnOf(v.Metric).unit
	ours, theirs, scale := number(v.Ours)+unit, "", unit
	if v.Against != (Ref{}) {
		theirs, scale = number(v.Theirs)+unit, "×"
	}
	target := fmt.Sprintf("%s %s%s", v.Bound, number(v.Limit), scale)
	switch {
	case !v.Measured:
		return []string{v.Work, "", "", "", target, "**not measured**"}
	case v.Met:
		return []string{v.Work, ours, theirs, number(v.Value) + scale, target, "met"}
	}
	return []string{v.Work, ours, theirs, number(v.Value) + scale, target, "**short**"}
}

func (r Results) rowsOf(scenario string) []Row {
	return slices.DeleteFunc(slices.Clone(r.Rows), func(row Row) bool { return row.Scenario != scenario })
}

func table(b *strings.Builder, rows []Row, headline Metric) {
	shown := slices.DeleteFunc(slices.Clone(columns), func(c column) bool {
		return !slices.ContainsFunc(rows, func(row Row) bool { return len(row.values(c.metric)) > 0 })
	})
	headings := []string{"Contender"}
	for _, c := range shown {
		headings = append(headings, c.heading)
	}
	tableLine(b, headings)
	b.WriteString("|---|" + strings.Repeat("--:|", len(shown)) + "\n")
	for _, row := range rows {
		cells := []string{row.Contender}
		if row.Failure != "" {
			cells[0] += " (**failed**)"
		}
		for _, c := range shown {
			cell := ""
			if median, ok := row.Median(c.metric); ok {
				cell = number(median)
			}
			if values := row.values(c.metric); c.metric == headline && len(values) > 1 {
				cell += fmt.Sprintf(" (%s to %s)", number(values[0]), number(values[len(values)-1]))
			}
			cells = append(cells, cell)
		}
		tableLine(b, cells)
	}
}

func tableLine(b *strings.Builder, cells []string) {
	b.WriteString("| " + strings.Join(cells, " | ") + " |\n")
}

// String lists the sample's figures on one line.
func (s Sample) String() string {
	var parts []string
	for _, c := range columns {
		if v, ok := s[c.metric]; ok {
			parts = append(parts, string(c.metric)+"="+number(v))
		}
	}
	return strings.Join(parts, " ")
}

// number keeps three significant digits, and all of those before the point.
func number(v float64) string {
	if math.Abs(v) < 100 {
		return strconv.FormatFloat(v, 'g', 3, 64)
	}
	digits := strconv.FormatFloat(v, 'f', 0, 64)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Publish replaces the suite's part of performance.md in the directory docs, and its
// results and chart in docs/performance. It refuses a partial run.
func (r Results) Publish(docs string, layout Layout) error {
	if len(r.Partial) > 0 {
		return fmt.Errorf("a partial run is not published: %s", strings.Join(r.Partial, "; "))
	}
	path := filepath.Join(docs, "performance.md")
	page, err := os.ReadFile(filepath.Clean(path))
	if err != nil {
		return err
	}
	begin, end := "<!-- "+r.Suite+":begin -->\n", "<!-- "+r.Suite+":end -->"
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s lacks the markers %q and %q", path, begin, end)
	}
	base := filepath.Join(docs, "performance", r.Suite)
	if err := r.Save(base + ".json"); err != nil {
		return err
	}
	if err := write(base+".svg", []byte(r.Chart(layout))); err != nil {
		return err
	}
	links := fmt.Sprintf("\n![A chart of the tables above](performance/%s.svg)\n\nEvery round is in [%[1]s.json](performance/%[1]s.json).\n", r.Suite)
	return write(path, []byte(before+begin+r.Markdown(layout)+links+end+after))
}
