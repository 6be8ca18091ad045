// Package report holds the benchmark's results, judges them against their targets,
// and renders them as Markdown and SVG.
package report

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
)

// Metric names a measured quantity, with its unit.
type Metric string

// The metrics. CPU times are microseconds for each event.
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
	PeakMemory  Metric = "peak_mb"
)

// Sample is what one run of one contender measured.
type Sample map[Metric]float64

// Ref names a contender in a scenario.
type Ref struct {
	Scenario  string `json:"scenario"`
	Contender string `json:"contender"`
}

func (r Ref) String() string { return r.Scenario + "/" + r.Contender }

// Row is a contender's rounds in a scenario. One with a Failure has no figures.
type Row struct {
	Ref
	Rounds  []Sample `json:"rounds"`
	Failure string   `json:"failure,omitempty"`
}

// Results is one run of a suite.
type Results struct {
	Suite   string `json:"suite"`
	Date    string `json:"date"`
	Commit  string `json:"commit"`
	Machine string `json:"machine"`
	Rounds  int    `json:"rounds"`
	// Partial says why the run is not one that may be published.
	Partial []string `json:"partial,omitempty"`
	Rows    []Row    `json:"rows"`
}

// Median returns the median over the rounds, and whether there is one.
func (r Row) Median(m Metric) (float64, bool) {
	values := r.values(m)
	if len(values) == 0 {
		return 0, false
	}
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2, true
}

// values returns the rounds' values in ascending order.
func (r Row) values(m Metric) []float64 {
	var values []float64
	for _, sample := range r.Rounds {
		if v, ok := sample[m]; ok && r.Failure == "" {
			values = append(values, v)
		}
	}
	slices.Sort(values)
	return values
}

// Percentile returns the smallest of values that at least p percent of them do not exceed.
func Percentile(values []float64, p float64) float64 {
	rank := int(math.Ceil(p * float64(len(values)) / 100))
	return slices.Sorted(slices.Values(values))[max(rank, 1)-1]
}

func (r Results) row(ref Ref) (Row, bool) {
	i := slices.IndexFunc(r.Rows, func(row Row) bool { return row.Ref == ref })
	if i < 0 {
		return Row{}, false
	}
	return r.Rows[i], true
}

// Save writes the results as JSON.
func (r Results) Save(path string) error {
	data, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	return write(path, append(data, '\n'))
}

// Load reads what Save wrote.
func Load(path string) (Results, error) {
	var r Results
	data, err := os.ReadFile(filepath.Clean(path))
	if err != nil {
		return r, err
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return r, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

func write(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644) //nolint:gosec // documentation, at a path that the user chose
}
