package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

// Verb is what is done with events, as the audit names it.
type Verb string

const (
	// Replay makes a dead, retrying or snoozed event due. The consumer adds the outcome to the audit.
	Replay Verb = "replay"
	// Discard ends an event without running it. If its handler is running, that is waited for: it
	// can no longer commit, and a job is cancelled.
	Discard Verb = "discard"
)

// Result is what an action did with one event.
type Result struct {
	ID, Type string
	// Refused says why nothing was done. It matches ErrNotFound or ErrNotDead.
	Refused error
	// AuditID is the entry that gets the outcome: of what was done, or of the replay under way.
	AuditID int64
	// Kept says that a discarded event's record is in the table discarded_records.
	Kept bool
	// MayHaveRun says that a replica had a discarded event's job, and StillRunning that its handler has not returned.
	MayHaveRun, StillRunning bool
}

// ErrNotDead is matched by the refusal to replay an event that waits, runs, or is already being replayed.
var ErrNotDead = errors.New("not dead")

type notDead string

func (e notDead) Error() string { return string(e) }
func (e notDead) Unwrap() error { return ErrNotDead }

// whyNotDead is the refusal to replay or correct an event.
func whyNotDead(t inboxdb.Target) error {
	var why string
	switch {
	case t.State == inboxdb.Running && t.Job:
		why = "its job is running"
	case t.ReplayID != 0:
		return notDead(fmt.Sprintf("event %s is no longer dead: it is already being replayed (audit entry %d)", t.ID, t.ReplayID))
	case t.State != inboxdb.Waiting:
		why = "it is " + string(t.State)
	case t.WaitsFor != "":
		why = "it waits for " + t.WaitsFor + ", and runs after it"
	default:
		why = "it waits for its turn"
	}
	return notDead(fmt.Sprintf("event %s is not dead: %s", t.ID, why))
}

// Apply does verb to the events with these ids, and returns one Result for each
// distinct id. A Router's dead letters can be discarded too. With an error, the results are what was done before it.
func (s *Store) Apply(ctx context.Context, verb Verb, a Action, ids []string) ([]Result, error) {
	if err := s.allow(ctx, a); err != nil {
		return nil, err
	}
	ids = distinct(ids)
	done := map[string]Result{}
	targets, err := s.Targets(ctx, inboxdb.Selection{Group: a.Group, IDs: ids})
	if err == nil {
		err = s.apply(ctx, verb, a, targets, time.Time{}, func(r Result) { done[r.ID] = r })
	}
	if err == nil && verb == Discard && len(done) < len(ids) {
		var changes []inboxdb.Change
		changes, err = s.operator.DiscardRouterLetters(ctx, a, ids)
		for _, c := range changes {
			done[c.ID] = resultOf(c)
		}
	}
	var results []Result
	for _, id := range ids {
		if r, ok := done[id]; ok {
			results = append(results, r)
		} else if err == nil {
			why := s.notStored(ctx, a.Group, id)
			if !errors.Is(why, ErrNotFound) {
				why = inboxdb.NotFoundf("event %s is not parked in group %s", id, a.Group)
			}
			results = append(results, Result{ID: id, Refused: why})
		}
	}
	return results, err
}

// distinct never returns nil, which would select everything.
func distinct(ids []string) []string {
	kept := []string{}
	seen := map[string]bool{}
	for _, id := range ids {
		if id = query.Sendable(id); !seen[id] {
			kept = append(kept, id)
			seen[id] = true
		}
	}
	return kept
}

// ApplyChosen does verb to the group's chosen events, and passes on the results as they
// commit. It leaves out those that have finished since they were chosen, and those that an
// operator has acted on: a second call does only what an interrupted first one left.
func (s *Store) ApplyChosen(ctx context.Context, verb Verb, a Action, c Chosen, each func(Result)) error {
	if err := s.allow(ctx, a); err != nil {
		return err
	}
	targets, err := s.Targets(ctx, inboxdb.Selection{Group: a.Group, Seqs: c.spans()})
	if err != nil {
		return err
	}
	return s.apply(ctx, verb, a, targets, c.at, each)
}

// allow says why an action cannot be taken in its group.
func (s *Store) allow(ctx context.Context, a Action) error {
	if err := a.Validate(); err != nil {
		return err
	}
	return s.CheckGroup(ctx, a.Group)
}

func (s *Store) apply(ctx context.Context, verb Verb, a Action, targets []inboxdb.Target, untouchedSince time.Time, each func(Result)) error {
	a = identified(a)
	still := inboxdb.Selection{UntouchedSince: untouchedSince}
	if verb == Replay {
		return inPages(ctx, s.operator.Replay, a, targets, still, func(c inboxdb.Change) { each(resultOf(c)) })
	}
	var interrupted []inboxdb.Change
	err := inPages(ctx, s.operator.Discard, a, targets, still, func(c inboxdb.Change) {
		if c.Replica != "" {
			interrupted = append(interrupted, c)
		} else {
			each(resultOf(c))
		}
	})
	running := s.awaitHandlers(ctx, interrupted)
	for i, c := range interrupted {
		r := resultOf(c)
		r.MayHaveRun, r.StillRunning = c.Job, running[i]
		each(r)
	}
	return err
}

func resultOf(c inboxdb.Change) Result {
	r := Result{ID: c.ID, Type: c.Type, AuditID: c.AuditID, Kept: c.Kept}
	if !c.Done {
		r.Refused = whyNotDead(c.Target)
	}
	return r
}

const leaseInterval = 50 * time.Millisecond

// awaitHandlers waits, for a job's lease at most, until the handlers of discarded events have
// returned. It says of each whether it may still be running.
func (s *Store) awaitHandlers(ctx context.Context, changes []inboxdb.Change) []bool {
	targets := make([]inboxdb.Target, len(changes))
	for i, c := range changes {
		targets[i] = c.Target
	}
	ctx, cancel := context.WithTimeout(ctx, inboxdb.JobLeaseTime)
	defer cancel()
	running := slices.Repeat([]bool{true}, len(targets))
	for slices.Contains(running, true) && retry.Sleep(ctx, leaseInterval) {
		if leased, err := s.StillLeased(ctx, targets); err == nil {
			running = leased
		}
	}
	return running
}

// PageAggregates is how many aggregates one transaction locks.
const PageAggregates = 200

// change is one of inboxdb.Operator's methods.
type change func(context.Context, Action, inboxdb.Selection) ([]inboxdb.Change, error)

// inPages changes those of the targets that still selects under their locks, and passes on each
// change once it is committed.
//
// All the events of one aggregate go in one transaction: were a part committed alone, a consumer
// would run the next. Aggregates that are running go last, since a job that is cancelled makes
// room for another.
func inPages(ctx context.Context, do change, a Action, targets []inboxdb.Target, still inboxdb.Selection, each func(inboxdb.Change)) error {
	var queues []int64
	ids, leased := map[int64][]string{}, map[int64]bool{}
	for _, t := range targets {
		if ids[t.QueueID] == nil {
			queues = append(queues, t.QueueID)
		}
		ids[t.QueueID] = append(ids[t.QueueID], t.ID)
		leased[t.QueueID] = leased[t.QueueID] || t.Replica != ""
	}
	var idle, running []int64
	for _, queue := range queues {
		if leased[queue] {
			running = append(running, queue)
		} else {
			idle = append(idle, queue)
		}
	}

	still.Group = a.Group
	for page := range slices.Chunk(append(idle, running...), PageAggregates) {
		still.IDs = nil
		for _, queue := range page {
			still.IDs = append(still.IDs, ids[queue]...)
		}
		changes, err := do(ctx, a, still)
		if err != nil {
			return err
		}
		for _, c := range changes {
			each(c)
		}
	}
	return nil
}

// changeAll changes the group's events that a selection picks, both now and under their locks, and counts them.
func (s *Store) changeAll(ctx context.Context, do change, a Action, selection inboxdb.Selection) (changed int64, err error) {
	selection.Group = a.Group
	targets, err := s.Targets(ctx, selection)
	if err != nil {
		return 0, err
	}
	err = inPages(ctx, do, a, targets, selection, func(inboxdb.Change) { changed++ })
	return changed, err
}
