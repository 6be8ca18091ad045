package check

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"time"
)

// Act is something that can be seen from outside the consumers' database.
type Act string

// What handlers do.
const (
	Called     Act = "called"  // a handler was given an event that was committed in the calm
	Began      Act = "began"   // a run of a job
	Worked     Act = "worked"  // a run did a piece of outside work, its context being live
	StepRan    Act = "step"    // a step's function was called
	StepStored Act = "stored"  // Step returned a result
	Refused    Act = "refused" // the provider was down
	Crashed    Act = "crashed" // an event killed its process
)

// What the run itself does.
const (
	CalmEnded Act = "storm"  // so far there were only clean deploys
	Thawed    Act = "thawed" // a frozen process is about to go on
)

// Sighting is a line of the journal. All processes append to one file, so the order of
// its lines is that of the acts.
type Sighting struct {
	Act   Act
	At    time.Time
	PID   int
	Group string `json:",omitzero"`
	Token int64  `json:",omitzero"`
	Run   int64  `json:",omitzero"`
	Step  string `json:",omitzero"`
}

func readJournal(r io.Reader) (journal []Sighting, err error) {
	lines := bufio.NewScanner(r)
	for lines.Scan() {
		var s Sighting
		if err := json.Unmarshal(lines.Bytes(), &s); err != nil {
			return nil, fmt.Errorf("line %d of the journal: %w", len(journal)+1, err)
		}
		journal = append(journal, s)
	}
	return journal, lines.Err()
}

// waking is how long a thawed process may go on with what it was doing. No library can
// stop a goroutine that was frozen between looking at its context and acting.
const waking = 2 * time.Second

func (v Verdict) judgeJournal(journal []Sighting) {
	type job struct {
		group string
		token int64
	}
	type step struct {
		job
		name string
	}
	var (
		calm    = true
		called  = map[job]bool{}
		newest  = map[job]Sighting{}
		stored  = map[step]bool{}
		thawed  = map[int]time.Time{}
		overlap = map[int64]bool{} // by run
	)
	awake := func(s Sighting) bool { return s.At.Sub(thawed[s.PID]).Abs() > waking }
	for _, s := range journal {
		j := job{s.Group, s.Token}
		switch s.Act {
		case CalmEnded:
			calm = false
		case Thawed:
			thawed[s.PID] = s.At
		case Called:
			if calm && called[j] {
				v.add(RepeatedInDeploy, "%s was called again", s)
			}
			called[j] = true
		case Began:
			newest[j] = s
		case Worked:
			// The other run may be one whose lease was taken before a freeze, and is over.
			if other := newest[j]; other.Run != s.Run && awake(s) && awake(other) && !overlap[s.Run] {
				overlap[s.Run] = true
				v.add(RanAtOnce, "%s still worked after %s began", s, other)
			}
		case StepRan:
			if awake(s) && stored[step{j, s.Step}] {
				v.add(StepRepeated, "%s ran step %q again", s, s.Step)
			}
		case StepStored:
			stored[step{j, s.Step}] = true
		}
	}
}

func (s Sighting) String() string {
	return fmt.Sprintf("token %d of %s (process %d at %s)", s.Token, s.Group, s.PID, s.At.Format("15:04:05.000"))
}
