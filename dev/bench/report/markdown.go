package report

import (
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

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
	{WAL, "WAL, bytes/event", "bytes"},
	{IdleCPU, "Idle Postgres, µs/s", "µs/s"},
	{Stored, "Most stored", "events"},
	{Tables, "Tables, MB", "MB"},
	{Used, "In use, MB", "MB"},
	{PeakMemory, "Peak MB", "MB"},
}

func unitOf(m Metric) string {
	return " " + columns[slices.IndexFunc(columns, func(c column) bool { return c.metric == m })].unit
}

// Figures renders a line for each row, under a caption that says where they were measured.
func (r Results) Figures(suite string, rows []Row) string {
	return r.table(suite, rows, "WAL for an event", Result.wal)
}

// Verdicts is Figures for whoever runs the benchmark: it says whether each row meets its target.
func (r Results) Verdicts(suite string, rows []Row) string {
	return r.table(suite, rows, "Target", Result.verdict)
}

func (r Results) table(suite string, rows []Row, lastHeading string, lastCell func(Result, Row) string) string {
	var b strings.Builder
	b.WriteString(r.caption(suite, rows) + "\n")
	tableLine(&b, []string{"Row", "Work", "eventkit", "Compared with", "Median (range)", lastHeading})
	b.WriteString("|---|---|--:|--:|--:|--:|\n")
	for _, row := range rows {
		result, cells := r[row.Name], []string{"`" + row.Name + "`", row.Work}
		switch {
		case result.Failure != "":
			cells = append(cells, "", "", "**failed**", "")
		case len(result.figures(row.Metric)) == 0:
			cells = append(cells, "", "", "not measured", "")
		default:
			ours, theirs := result.medians(row.Metric)
			cells = append(cells, ours, theirs, result.figures(row.Metric).withRange(result.unit(row.Metric)), lastCell(result, row))
		}
		tableLine(&b, cells)
	}
	return b.String()
}

// caption names the rows of each origin, unless they all have the same.
func (r Results) caption(suite string, rows []Row) string {
	var origins []string
	names := map[string][]string{}
	for _, row := range rows {
		result, ran := r[row.Name]
		if !ran || result.Failure != "" {
			continue
		}
		rounds := fmt.Sprintf("%d rounds", len(result.Ours.Rounds))
		if len(result.Ours.Rounds) == 1 {
			rounds = "one round"
		}
		origin := fmt.Sprintf("%s on %s at commit %s. %s.\n", rounds, result.Date, result.Commit, result.Machine)
		if names[origin] == nil {
			origins = append(origins, origin)
		}
		names[origin] = append(names[origin], "`"+row.Name+"`")
	}
	if len(origins) == 1 {
		return fmt.Sprintf("Suite `%s`, %s", suite, origins[0])
	}
	caption := fmt.Sprintf("Suite `%s`.\n", suite)
	for _, origin := range origins {
		caption += "- " + strings.Join(names[origin], ", ") + ": " + origin
	}
	return caption
}

// unit is that of a row's figure, which is a ratio if the row compares.
func (r Result) unit(m Metric) string {
	if r.Theirs.Contender != "" {
		return "×"
	}
	return unitOf(m)
}

// medians are empty for a row that compares nothing.
func (r Result) medians(m Metric) (ours, theirs string) {
	if r.Theirs.Contender == "" {
		return "", ""
	}
	return number(r.Ours.series(m).median()) + unitOf(m), number(r.Theirs.series(m).median()) + unitOf(m)
}

// wal is our side's, in a row of rates.
func (r Result) wal(row Row) string {
	written := r.Ours.series(WAL)
	if row.Metric != Rate || len(written) == 0 {
		return ""
	}
	return number(written.median()) + unitOf(WAL)
}

func (r Result) verdict(row Row) string {
	if row.Target == (Target{}) {
		return ""
	}
	verdict := "**short**"
	if row.Target.met(r.figures(row.Metric).median()) {
		verdict = "met"
	}
	return fmt.Sprintf("%s %s%s: %s", row.Target.Bound, number(row.Target.Limit), r.unit(row.Metric), verdict)
}

func (s series) withRange(unit string) string {
	text := number(s.median()) + unit
	if len(s) > 1 {
		text += fmt.Sprintf(" (%s to %s)", number(slices.Min(s)), number(slices.Max(s)))
	}
	return text
}

// Contenders renders the medians of all that each side of the rows measured. A side that
// several rows share stands once.
func (r Results) Contenders(rows []Row) string {
	var (
		sides []Side
		names [][]string
	)
	for _, row := range rows {
		result := r[row.Name]
		for _, side := range []Side{result.Ours, result.Theirs} {
			if result.Failure != "" || len(side.Rounds) == 0 {
				continue
			}
			i := slices.IndexFunc(sides, func(s Side) bool { return slices.EqualFunc(s.Rounds, side.Rounds, maps.Equal) })
			if i < 0 {
				i, sides, names = len(sides), append(sides, side), append(names, nil)
			}
			names[i] = append(names[i], "`"+row.Name+"`")
		}
	}
	shown := slices.DeleteFunc(slices.Clone(columns), func(c column) bool {
		return !slices.ContainsFunc(sides, func(s Side) bool { return len(s.series(c.metric)) > 0 })
	})
	var b strings.Builder
	headings := []string{"Rows", "Contender"}
	for _, c := range shown {
		headings = append(headings, c.heading)
	}
	tableLine(&b, headings)
	b.WriteString("|---|---|" + strings.Repeat("--:|", len(shown)) + "\n")
	for i, side := range sides {
		cells := []string{strings.Join(names[i], ", "), side.Contender}
		for _, c := range shown {
			cell := ""
			if values := side.series(c.metric); len(values) > 0 {
				cell = number(values.median())
			}
			cells = append(cells, cell)
		}
		tableLine(&b, cells)
	}
	return b.String()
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

// Publish adds the results to those that the directory docs has of the suite, and rewrites
// the suite's part of performance.md and performance/contenders.md there.
func (r Results) Publish(docs, suite string, rows []Row) error {
	file := filepath.Join(docs, "performance", suite+".json")
	all, err := load(file)
	if err != nil {
		return err
	}
	maps.Copy(all, r)
	maps.DeleteFunc(all, func(name string, _ Result) bool {
		return !slices.ContainsFunc(rows, func(row Row) bool { return row.Name == name })
	})
	if err := all.save(file); err != nil {
		return err
	}
	if err := replace(filepath.Join(docs, "performance.md"), suite, all.Figures(suite, rows)); err != nil {
		return err
	}
	link := fmt.Sprintf("\nEvery round is in [%s.json](%[1]s.json).\n", suite)
	return replace(filepath.Join(docs, "performance", "contenders.md"), suite, all.Contenders(rows)+link)
}

// replace puts text between the suite's markers in a page.
func replace(path, suite, text string) error {
	page, err := os.ReadFile(filepath.Clean(path))
	if err != nil {
		return err
	}
	begin, end := "<!-- "+suite+":begin -->\n", "<!-- "+suite+":end -->"
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s lacks the markers %q and %q", path, begin, end)
	}
	return write(path, before+begin+text+end+after)
}
