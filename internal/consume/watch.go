package consume

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/dispatch"
	"github.com/kazmaps/eventkit/internal/consume/intake"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

const (
	// commitLag is how long after it was made ready a queue may only become visible. A sweep finds any that takes longer.
	commitLag = 500 * time.Millisecond
	// lockedPause is how long a handler's due queues are left alone after none could be leased.
	// Intake or another replica has them locked.
	lockedPause = 5 * time.Millisecond
)

// longAgo is before any queue was due.
var longAgo = time.Unix(0, 0)

// watch is what the leasing loop knows of one handler's queues in Postgres.
type watch struct {
	line *line
	// since is where a search for them begins, by the database's clock. While an old snapshot is
	// open, the index keeps an entry for each time that a queue was ever ready.
	since time.Time
	// dueAt is when the next is due, by our clock. It is zero if none will be.
	dueAt time.Time
	// suspect means that a suspect is due.
	suspect  bool
	leasedAt time.Time
	// longestRun is that of the latest leases. Where an aggregate's events alternate between
	// handlers, it is short, and asking for much more would read events in vain.
	longestRun int

	// caughtUp means that none of the handler's queues was due when the loop last looked. Intake reads it.
	caughtUp atomic.Bool
}

// active reports whether the handler has lately had events.
func (w *watch) active(now time.Time) bool { return now.Sub(w.leasedAt) < time.Second }

// note takes in news from this replica: what intake has stored, what it has leased besides, and the
// queues that are about to go back.
func (w *watch) note(now time.Time, news []intake.News, accepted, returning []*lease) {
	if slices.ContainsFunc(news, func(n intake.News) bool { return n.Handlers[w.line.name] }) {
		w.dueAt = now
	}
	if slices.ContainsFunc(accepted, func(l *lease) bool { return l.Handler == w.line.name }) {
		w.leasedAt = now
	}
	for _, l := range returning {
		// The queue's next event may be any handler's, and is likeliest to be an active one's.
		if l.hasNext() && (l.Handler == w.line.name || w.active(now)) {
			w.dueAt = now
		}
		// A queue whose first event has not run keeps its place.
		if l.Handler == w.line.name && !l.begun && l.DueAt.Before(w.since) {
			w.since = l.DueAt
		}
	}
	w.caughtUp.Store(w.dueAt.IsZero() || w.dueAt.After(now))
}

// roomForOffers returns how many new events the handler could begin soon, without passing any that
// are due. It is safe for concurrent use.
func (w *watch) roomForOffers() int {
	if gate := w.line.gateState(); !w.caughtUp.Load() || gate.Outage || gate.OpensAt.After(time.Now()) {
		return 0
	}
	return w.line.Room().Events
}

// want says what to lease for the handler now. If that is nothing, it says when that may change by itself.
func (w *watch) want(now time.Time, room dispatch.Room, suspectMayBegin bool) (want inboxdb.Want, at time.Time) {
	gate := w.line.gateState()
	suspect := w.suspect && suspectMayBegin && room.FreeWorkers > 0
	at = w.dueAt
	if suspect {
		at = now
	}
	switch {
	case room.Events == 0 || at.IsZero():
		return want, time.Time{}
	case gate.OpensAt.After(now) && gate.OpensAt.After(at):
		return want, gate.OpensAt
	case at.After(now):
		return want, at
	case gate.Outage && room.Waiting > 0:
		return want, time.Time{} // one of those is the probe
	}

	h := w.line.handler
	want = inboxdb.Want{Handler: w.line.name, Since: w.since, Events: min(room.Events, maxWant), JobTimeout: h.JobTimeout(), Suspect: suspect}
	want.Run = min(room.Run, 2*w.longestRun+1)
	if h.Job != nil && h.BatchSize > 0 {
		want.Run = 1 // a job may fail one event and not the next
	}
	if gate.Outage {
		want.Probe, want.Events, want.Run = true, 1, 1
	}
	return want, now
}

// learn takes in the answer to an exchange, in which the handler has asked for queues or not, and got some or none.
func (w *watch) learn(now time.Time, due inboxdb.Due, got []*lease, asked bool) {
	w.since, w.dueAt, w.suspect = due.Now.Add(-commitLag), time.Time{}, due.Suspect
	if len(got) > 0 {
		w.leasedAt = now
		w.longestRun = slices.MaxFunc(got, func(a, b *lease) int { return a.Left() - b.Left() }).Left()
	}
	if due.At == nil {
		return
	}
	if due.At.Before(w.since) {
		w.since = *due.At
	}
	w.dueAt = now.Add(due.At.Sub(due.Now))
	if asked && len(got) == 0 && w.dueAt.Before(now.Add(lockedPause)) {
		w.dueAt = now.Add(lockedPause)
	}
}
