package relay

import (
	"context"
	"time"

	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	// idlePoll, with the refreshes, renewals and moves, makes under 10 round trips a second.
	idlePoll   = 150 * time.Millisecond
	activePoll = 5 * time.Millisecond
	commitPoll = time.Millisecond

	idleRefresh   = 1250 * time.Millisecond
	activeRefresh = 100 * time.Millisecond
)

// reader is the only goroutine that reads rows, blocks aggregates and unblocks them.
// Doing those in turn is what keeps a read from skipping one row and taking its successor.
type reader struct {
	*term
	horizon horizon
	scans   scans
	retries retries

	refreshedAt, foundAt time.Time
	// addedAt is the time of the last Add in this process whose commit has not been seen.
	addedAt time.Time
}

func newReader(t *term) *reader {
	return &reader{term: t, scans: scans{busy: map[string]bool{}}}
}

// progress is what a round of reading came to.
type progress struct {
	found bool // it loaded rows
	more  bool // there may be more, and room for them
	full  bool // it waits for room
}

func (r *reader) run(ctx, work context.Context) {
	for ctx.Err() == nil {
		began := time.Now()
		p, err := r.round(work)
		if !r.report(ctx, r.reading, err) {
			continue
		}
		if p.found {
			r.foundAt = time.Now()
			r.addedAt = time.Time{}
		}
		if !p.more {
			// Polls that have become slow take at most half of the time.
			r.pause(ctx, min(time.Since(began), idlePoll), p.full)
		}
	}
}

// pause waits until the next poll, which comes no sooner than least, or until there is other work.
func (r *reader) pause(ctx context.Context, least time.Duration, full bool) {
	now := time.Now()
	delay := max(least, min(pollDelay(now.Sub(r.foundAt), now.Sub(r.addedAt)), r.retries.wait(now)))
	timer := time.NewTimer(delay)
	defer timer.Stop()
	var room retry.Signal
	if full {
		room = r.window.hasRoom
	}
	for added := r.config.Added; ; added = nil {
		select {
		case <-added:
			r.addedAt = time.Now()
			timer.Reset(min(delay-r.addedAt.Sub(now), max(least, commitPoll)))
			continue
		case <-timer.C:
		case <-room:
		case <-r.window.hasOutcomes:
		case <-ctx.Done():
		}
		return
	}
}

// pollDelay grows with the time since rows were last found, and with the time since an
// Add in this process, whose commit comes a little after it or never.
func pollDelay(sinceFound, sinceAdd time.Duration) time.Duration {
	return min(idlePoll, max(activePoll, sinceFound/4), max(commitPoll, sinceAdd/2))
}

func (r *reader) round(ctx context.Context) (progress, error) {
	if err := r.recordOutcomes(ctx); err != nil {
		return progress{}, err
	}
	if err := r.refresh(ctx); err != nil {
		return progress{}, err
	}
	room := r.scans.balance(r.window)
	if !room.retries {
		r.retries.notBefore = time.Now().Add(idlePoll)
	}
	if err := r.loadRetries(ctx); err != nil {
		return progress{}, err
	}
	return r.readScans(ctx, room)
}

// refresh moves the horizon on, and learns of retries that an operator has asked for.
func (r *reader) refresh(ctx context.Context) error {
	interval := idleRefresh
	if r.foundAt.After(r.refreshedAt) {
		interval = activeRefresh
	}
	if time.Since(r.refreshedAt) < interval {
		return nil
	}
	outlook, err := r.db.Outlook(ctx)
	if err != nil {
		return err
	}
	if outlook.LastID < max(r.horizon.final, r.horizon.candidate) {
		return outboxdb.ErrTermEnded // someone set the sequence back
	}
	r.refreshedAt = time.Now()
	r.horizon.observe(outlook.LastID, outlook.Running, outlook.Prepared)
	r.retries.dueAt = outlook.NextRetry
	return nil
}
