package consume

import (
	"fmt"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/decide"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/order"
)

// minSnooze keeps a handler that snoozes for no time from spinning.
const minSnooze = 10 * time.Millisecond

// setbackBackoff spaces the tries at an event whose failures spend no attempt.
var setbackBackoff = retry.Policy{Initial: 250 * time.Millisecond, Max: 30 * time.Second}

// step is what a pass does with one item, once it commits.
type step struct {
	decide.Decision
	item    *item
	outcome Outcome
	// before is the item's status, and blame that of the call which the step records.
	before park.Status
	blame  retry.Blame
	// endsStarts clears the item of suspicion.
	endsStarts bool
}

// plan decides for the items of one locked aggregate, in order, as far as it can.
func (p *pass) plan(items []*item) error {
	// What this pass parks is not yet in the table, but the items behind must wait for it.
	var parked []park.Neighbour
	for _, it := range items {
		if it.history.Starting {
			return nil // as good as locked
		}
		snapshot := decide.Snapshot{Set: p.set, Marks: p.marks, Statuses: p.statuses, History: it.history, Parked: parked}
		if b := p.blockers[it]; b != nil {
			snapshot.Parked = slices.Concat(parked, slices.DeleteFunc(b.Found, func(n park.Neighbour) bool {
				return slices.ContainsFunc(parked, func(newer park.Neighbour) bool { return newer.ID == n.ID })
			}))
		}
		it.hasParked = it.hasParked || len(parked) > 0
		st := step{Decision: decide.Next(&it.Event, it.handlerFacts(), snapshot), item: it, before: p.statuses[it.ID]}
		if st.MayCycle != nil {
			if len(parked) > 0 {
				return nil // the walk needs them in the table
			}
			cyclic, err := p.tx.ClosesCycle(p.turn.ctx, &it.Event.Event, *st.MayCycle)
			if err != nil {
				return err
			}
			if cyclic {
				st.Cyclic()
			}
		}
		if !p.resolve(&st) {
			return nil
		}
		p.steps = append(p.steps, st)
		switch st.Action {
		case decide.Park:
			p.statuses[it.ID], it.hasParked = park.Parked, true
			parked = append(parked, st.neighbour())
		case decide.Run, decide.Skip:
			if p.statuses[it.ID] = park.Status(st.outcome); st.before == park.Parked {
				return nil // what was found about the rest no longer holds
			}
		}
	}
	return nil
}

func (it *item) handlerFacts() decide.Handler {
	facts := decide.Handler{Called: it.Lease != "" || it.ending != nil && it.ending.mayStand}
	if h := it.handler; h != nil {
		facts.Local, facts.Job, facts.Unordered, facts.StartAt = true, h.Job != nil, h.Unordered, h.StartAt
	}
	return facts
}

// resolve gives a step its outcome. It reports false for an item that could run, but not in this turn.
func (p *pass) resolve(st *step) bool {
	it, t := st.item, p.turn
	switch st.Action {
	case decide.Stale:
		st.outcome = stale
		return true
	case decide.Duplicate:
		st.outcome = Duplicate
		return true
	case decide.Ignore, decide.Skip:
		if st.outcome = Skipped; st.before.Final() {
			st.outcome = Duplicate
		}
		return true
	case decide.Park:
		st.outcome = Outcome(st.Hold.State)
		st.endsStarts = st.outcome == Dead
		return true
	}

	it.attempts = st.Hold.Attempts
	switch {
	case it.ending != nil:
		st.record(it.ending)
	case it.errand == toQueue:
		st.Action, st.outcome, st.Absent = decide.Park, Queued, nil
		st.Hold.AwaitedTopic = park.Queue(it.Handler.String())
		if st.Hold.Tried {
			st.Hold.State = park.Retrying
		}
	case it.handler != t.handler || len(p.runs) == t.room || t.startCtx.Err() != nil:
		it.errand, it.checked = toRun, true
		return false
	case !p.admitSuspect(it):
		return false
	case t.handler.Job != nil:
		it.start = envelope.NewID()
		st.Action, st.outcome = decide.Park, leased
		st.Hold.State, st.Hold.Tried = park.Retrying, true
		st.Hold.Due, st.Hold.Delay = true, park.LeaseTime
		p.runs = append(p.runs, it)
	default:
		st.outcome, st.endsStarts = Handled, true
		p.runs = append(p.runs, it)
	}
	return true
}

// record makes the step say how a call ended.
func (st *step) record(end *ending) {
	st.blame = end.blame
	// Only a call that ran to its end shows that the event does not kill its process.
	st.endsStarts = end.blame != retry.Stop && end.blame != retry.Database
	if end.blame == retry.Nobody {
		st.outcome = Handled
		return
	}
	hold := &st.Hold
	hold.State, hold.Due, hold.Tried, hold.Err = park.Retrying, true, true, end.err
	if end.unavailable {
		hold.Err = fmt.Errorf("%s%w", park.UnavailablePrefix, end.err)
	}
	switch end.blame {
	case retry.Stop:
		hold.Err = nil
	case retry.Database:
		hold.Delay = setbackBackoff.Delay(st.item.history.Failures - hold.Attempts + 1)
	case retry.Snoozed:
		hold.Err, hold.Cause, hold.Delay = nil, park.SnoozedCause, max(retry.Asked(end.err), minSnooze)
	case retry.Dependency:
		hold.Delay = probeWait(retry.Asked(end.err), 0)
	default:
		hold.Attempts++
		if hold.Delay, hold.Due = end.handler.Retry.Next(hold.Attempts, end.err); !hold.Due || end.blame == retry.Fatal {
			hold.State, hold.Due = park.Dead, false
		}
	}
	st.Action, st.outcome = decide.Park, Outcome(hold.State)
}

// advanceScan notes that nothing before the item is parked, if the waiting rule has let it
// run. That holds only once its pass has committed: the events before it may yet fail.
// The pass that ends a job has not looked.
func (it *item) advanceScan(st *step) {
	switch {
	case it.Lease != "" || st.Hold.Tried || it.handler.Unordered:
		it.scanFrom = scanFrom{}
	case it.hasParked:
		if it.scanFrom.offsets == nil {
			it.scanFrom.offsets = map[partition]int64{}
		}
		it.scanFrom.row = it.Position.Row
		it.scanFrom.offsets[it.partition()] = it.Record.Offset
	}
}

// neighbour is the row that a Park will write.
func (st *step) neighbour() park.Neighbour {
	it, hold := st.item, st.Hold
	return park.Neighbour{
		Parked: order.Parked{ID: it.ID, Place: it.Place(), Failed: hold.Tried || hold.State == park.Dead},
		LockID: it.LockID, Major: it.Major, Attempts: hold.Attempts, State: hold.State, Tried: hold.Tried, WaitsFor: hold.WaitsFor,
	}
}

// write queues a step's statements.
func (p *pass) write(st *step) {
	it, tx := st.item, p.tx
	row := &it.Event.Event
	if st.Supersede {
		tx.Supersede(row)
	}
	if st.WakeWaiters {
		tx.Wake(it.ID)
	}
	if len(st.Absent) > 0 {
		tx.RecordAbsent(st.Absent)
	}
	finished := st.Action == decide.Run || st.Action == decide.Skip
	switch {
	case st.KeepSpare:
		tx.KeepSpare(row)
	case st.Action == decide.Duplicate:
		tx.Flush()
	case st.Action == decide.Skip:
		tx.Finish(it.ID, park.Skipped)
	case st.Action == decide.Run && !it.hasParked && st.before == park.Unknown:
		tx.Claim(it.ID)
	case st.Action == decide.Run:
		tx.Finish(it.ID, park.Handled)
	case st.Action == decide.Park && st.before == park.Unknown:
		tx.Insert(row, st.Hold)
	case st.Action == decide.Park:
		if st.before == park.Absent {
			tx.Forget(it.ID)
		}
		tx.Hold(row, st.Hold)
	}
	if st.Action == decide.Run && it.Alias != "" && p.statuses[it.Alias] == park.Unknown {
		tx.Claim(it.Alias)
		p.statuses[it.Alias] = park.Handled
	}
	switch {
	case st.outcome == leased:
		tx.Start(it.ID, it.start, p.replica, it.handler.Timeout)
	case st.endsStarts && (it.start != "" || it.history.Crashes > 0):
		tx.End(it.ID, "", finished)
	case it.Lease != "" && st.Action != decide.Stale:
		tx.End(it.ID, it.Lease, finished)
	}
}
