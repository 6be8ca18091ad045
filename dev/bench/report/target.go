package report

// Bound says on which side of its limit a figure must lie.
type Bound string

// The bounds, as they are printed.
const (
	AtLeast Bound = "≥"
	Above   Bound = ">"
	AtMost  Bound = "≤"
	Below   Bound = "<"
)

func (b Bound) holds(value, limit float64) bool {
	switch b {
	case AtLeast:
		return value >= limit
	case Above:
		return value > limit
	case AtMost:
		return value <= limit
	default:
		return value < limit
	}
}

// Target is a limit on the median of Of, divided by that of Against if there is one.
type Target struct {
	Work        string
	Metric      Metric
	Of, Against Ref
	Bound       Bound
	Limit       float64
}

// Verdict is how a target fared. Its figures mean something only if Measured.
type Verdict struct {
	Target
	Ours, Theirs, Value float64
	Measured, Met       bool
}

// Judge returns a verdict on each target whose contenders were all run.
func (r Results) Judge(targets []Target) []Verdict {
	var verdicts []Verdict
	for _, t := range targets {
		of, ran := r.row(t.Of)
		v := Verdict{Target: t}
		v.Ours, v.Measured = of.Median(t.Metric)
		v.Value = v.Ours
		if t.Against != (Ref{}) {
			against, ranToo := r.row(t.Against)
			v.Theirs, _ = against.Median(t.Metric)
			ran, v.Measured, v.Value = ran && ranToo, v.Measured && v.Theirs > 0, v.Ours/v.Theirs
		}
		if ran {
			v.Met = v.Measured && t.Bound.holds(v.Value, t.Limit)
			verdicts = append(verdicts, v)
		}
	}
	return verdicts
}
