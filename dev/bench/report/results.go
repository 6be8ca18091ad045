// Package report holds the benchmark's results, judges them against their targets,
// and renders them as Markdown.
package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
)

// Metric names a measured quantity, with its unit.
type Metric string

// The metrics. CPU times and WAL are for each event, unless the name says otherwise.
const (
	Events      Metric = "events"
	Rate        Metric = "events_per_s"
	P50         Metric = "p50_ms"
	P99         Metric = "p99_ms"
	Statements  Metric = "statements_per_s"
	Longest     Metric = "longest_ms"
	OwnCPU      Metric = "own_cpu_us"
	PostgresCPU Metric = "postgres_cpu_us"
	KafkaCPU    Metric = "kafka_cpu_us"
	WAL         Metric = "wal_bytes"
	IdleCPU     Metric = "idle_postgres_cpu_us_per_s"
	Stored      Metric = "most_stored"
	Tables      Metric = "tables_mb"
	Used        Metric = "used_mb"
	PeakMemory  Metric = "peak_mb"
)

// Sample is what one run of one contender measured.
type Sample map[Metric]float64

// Side is a contender's samples, one for each round.
type Side struct {
	Contender string   `json:"contender"`
	Rounds    []Sample `json:"rounds"`
}

// Origin says where a result comes from.
type Origin struct {
	Date    string `json:"date"`
	Commit  string `json:"commit"`
	Machine string `json:"machine"`
}

// Result is what a row measured. One with a Failure has no figures.
type Result struct {
	Origin
	Ours    Side   `json:"ours"`
	Theirs  Side   `json:"theirs,omitzero"`
	Failure string `json:"failure,omitempty"`
}

// Results maps the names of rows to their results, which may come from several runs.
type Results map[string]Result

// Bound says on which side of its limit a figure must lie.
type Bound string

// The bounds, as they are printed.
const (
	AtLeast Bound = "≥"
	AtMost  Bound = "≤"
	Below   Bound = "<"
)

// Target is a limit on a row's figure. The zero Target is none.
type Target struct {
	Bound Bound
	Limit float64
}

func (t Target) met(value float64) bool {
	switch t.Bound {
	case AtLeast:
		return value >= t.Limit
	case AtMost:
		return value <= t.Limit
	default:
		return value < t.Limit
	}
}

// Row is a line of a suite's table.
type Row struct {
	Name, Work string
	Metric     Metric
	Target     Target
}

// series is a figure of each round.
type series []float64

func (s series) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s Side) series(m Metric) series {
	var values series
	for _, sample := range s.Rounds {
		if v, ok := sample[m]; ok {
			values = append(values, v)
		}
	}
	return values
}

// figures returns each round's ratio of our side to theirs or, if there is only ours, its value.
// Ratios are taken within a round, so that what slows both sides cancels out.
func (r Result) figures(m Metric) series {
	ours, theirs := r.Ours.series(m), r.Theirs.series(m)
	switch {
	case r.Failure != "":
		return nil
	case r.Theirs.Contender == "":
		return ours
	case len(ours) != len(theirs) || slices.Contains(theirs, 0):
		return nil
	}
	for i := range ours {
		ours[i] /= theirs[i]
	}
	return ours
}

// Percentile returns the smallest of values that at least p percent of them do not exceed.
func Percentile(values []float64, p float64) float64 {
	rank := int(math.Ceil(p * float64(len(values)) / 100))
	return slices.Sorted(slices.Values(values))[max(rank, 1)-1]
}

func (r Results) save(path string) error {
	data, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	return write(path, string(data)+"\n")
}

// load reads what save wrote. A missing file holds no results.
func load(path string) (Results, error) {
	r := Results{}
	data, err := os.ReadFile(filepath.Clean(path))
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

// write replaces a file in one step, so that a run that is cut leaves it whole.
func write(path, text string) error {
	if err := os.WriteFile(path+".new", []byte(text), 0o644); err != nil { //nolint:gosec // documentation, at a path that the user chose
		return err
	}
	return os.Rename(path+".new", path)
}
