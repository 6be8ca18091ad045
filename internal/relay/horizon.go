package relay

import "slices"

// horizon finds the id up to which no row can still appear. An id is drawn before its
// transaction commits, but only by a transaction that already holds RowExclusiveLock on
// the table. So an id is final once all who held that lock when it was last have ended.
// A snapshot's xmin would not do, since a writer can draw its id before it has a transaction id.
type horizon struct {
	final int64

	// candidate is final once none of awaited is a writer.
	candidate int64
	awaited   []string
	// A writer changes its name when it is prepared for two-phase commit, so the wait
	// has a second round, for those that were prepared by the end of the first.
	secondRound bool
}

// observe takes the last id drawn, and the table's writers as listed after that.
func (h *horizon) observe(lastID int64, running, prepared []string) {
	writers := slices.Concat(running, prepared)
	if len(writers) == 0 {
		*h = horizon{final: lastID}
		return
	}
	if slices.ContainsFunc(h.awaited, func(w string) bool { return slices.Contains(writers, w) }) {
		return
	}
	if len(h.awaited) > 0 && len(prepared) > 0 && !h.secondRound {
		h.awaited, h.secondRound = prepared, true
		return
	}
	*h = horizon{final: max(h.final, h.candidate), candidate: lastID, awaited: writers}
}
