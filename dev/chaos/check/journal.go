package check

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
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
	Mailed     Act = "mailed"  // a batch job sent an event
	Limited    Act = "limited" // a call began that counts against the shared rate
	Refused    Act = "refused" // the provider was down
	Crashed    Act = "crashed" // an event killed its process
)

// What the run itself does.
const (
	CalmEnded Act = "storm"  // so far there were only clean deploys
	Thawed    Act = "thawed" // a frozen process is about to go on
	Saved     Act = "saved"  // what the consumers have committed so far will survive the next WentBack
	WentBack  Act = "back"   // their database is about to return, without its latest commits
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

// The shared rate is RateCalls in RatePer.
const (
	RateCalls = 20
	RatePer   = 3 * time.Second
	// rateSpan is the span in which calls are counted. The rest of RatePer is for the time that
	// a call may take from its beginning to the journal.
	rateSpan = time.Second
)

const (
	// waking is how long a thawed process may go on with what it was doing. No library can
	// stop a goroutine that was frozen between looking at its context and acting.
	waking = 2 * time.Second
	// jobLease is the longest that a replica goes on with a job before it finds that the database knows no such lease.
	jobLease = 20 * time.Second
)

type job struct {
	group string
	token int64
}

type step struct {
	job
	name string
}

// reader goes through the journal in order.
type reader struct {
	verdict Verdict
	stormy  bool
	called  map[job]bool
	began   map[int64]time.Time // by run
	newest  map[job]Sighting
	overlap map[int64]bool     // by run
	stored  map[step]time.Time // when that was first seen
	limited []Sighting
	thawed  map[int]time.Time

	saved  time.Time
	undone []period
}

// period is one whose commits the database has lost.
type period struct{ from, to time.Time }

func (v Verdict) judgeJournal(journal []Sighting) {
	r := reader{
		verdict: v, called: map[job]bool{}, began: map[int64]time.Time{}, newest: map[job]Sighting{},
		overlap: map[int64]bool{}, stored: map[step]time.Time{}, thawed: map[int]time.Time{},
	}
	for _, s := range journal {
		r.read(s)
	}
}

func (r *reader) read(s Sighting) {
	j := job{s.Group, s.Token}
	_, stored := r.stored[step{j, s.Step}]
	switch s.Act {
	case CalmEnded:
		r.stormy = true
	case Thawed:
		r.thawed[s.PID] = s.At
	case Saved:
		r.saved = s.At
	case WentBack:
		r.undone = append(r.undone, period{r.saved, s.At})
		maps.DeleteFunc(r.stored, func(_ step, at time.Time) bool { return at.After(r.saved) })
	case Called:
		if !r.stormy && r.called[j] {
			r.verdict.add(RepeatedInDeploy, "%s was called again", s)
		}
		r.called[j] = true
	case Began:
		r.newest[j], r.began[s.Run] = s, s.At
	case Worked:
		r.checkOverlap(s, r.newest[j])
	case StepRan:
		if stored && r.awake(s) {
			r.verdict.add(StepRepeated, "%s ran step %q again", s, s.Step)
		}
	case StepStored:
		// A thawed process may tell of a step that the database has lost meanwhile.
		if !stored && r.awake(s) {
			r.stored[step{j, s.Step}] = s.At
		}
	case Limited:
		r.checkRate(s)
	}
}

func (r *reader) awake(s Sighting) bool { return s.At.Sub(r.thawed[s.PID]).Abs() > waking }

func (r *reader) checkOverlap(worked, newest Sighting) {
	switch {
	case newest.Run == worked.Run || r.overlap[worked.Run]:
	case !r.awake(worked) || !r.awake(newest):
		// The newest run may be one whose lease was taken before a freeze, and is over.
	case r.leaseUndone(worked.Run, worked.At) || r.leaseUndone(newest.Run, worked.At):
	default:
		r.overlap[worked.Run] = true
		r.verdict.add(RanAtOnce, "%s still worked after %s began", worked, newest)
	}
}

// leaseUndone reports whether the database has lost a run's lease so lately that its replica may not know.
func (r *reader) leaseUndone(run int64, now time.Time) bool {
	return slices.ContainsFunc(r.undone, func(p period) bool {
		return r.began[run].After(p.from) && r.began[run].Before(p.to) && now.Sub(p.to) < jobLease
	})
}

func (r *reader) checkRate(call Sighting) {
	if !r.awake(call) {
		return
	}
	r.limited = slices.DeleteFunc(r.limited, func(earlier Sighting) bool { return call.At.Sub(earlier.At) >= rateSpan })
	r.limited = append(r.limited, call)
	if len(r.limited) > RateCalls {
		r.verdict.add(OverRate, "%s was call %d within %s", call, len(r.limited), rateSpan)
	}
}

func (s Sighting) String() string {
	return fmt.Sprintf("token %d of %s (process %d at %s)", s.Token, s.Group, s.PID, s.At.Format("15:04:05.000"))
}
