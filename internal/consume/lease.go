package consume

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/retry"
)

// leases is what this replica must keep telling the database about its calls.
type leases struct {
	mu     sync.Mutex
	jobs   map[string]*job
	probes map[string]bool
	// withdrawn are starts whose calls are over, and which would count as crashes.
	withdrawn []string
	// failing has the error of each lease's latest write, if that failed; the renewal's is under "".
	failing map[string]error
	kept    bool // a goroutine does so
	changed retry.Signal
}

func (l *leases) empty() bool { return len(l.jobs)+len(l.probes)+len(l.withdrawn) == 0 }

// keep changes the leases. A goroutine looks after them for as long as there are any.
func (e *Engine) keep(change func(*leases)) {
	l := &e.leases
	l.mu.Lock()
	defer l.mu.Unlock()
	change(l)
	switch {
	case !l.kept && !l.empty():
		l.kept = true
		go e.keepLeases()
	case l.kept && (l.empty() || len(l.withdrawn) > 0):
		l.changed.Wake()
	}
}

// keepLeases renews all leases with one statement a second, which also finds those that are lost.
func (e *Engine) keepLeases() {
	l := &e.leases
	for renewed, failures := time.Now(), 0; ; {
		l.mu.Lock()
		if l.empty() {
			l.kept = false
			l.mu.Unlock()
			return
		}
		jobs, probes, withdrawn := slices.Collect(maps.Values(l.jobs)), slices.Collect(maps.Keys(l.probes)), slices.Clone(l.withdrawn)
		l.mu.Unlock()
		if wait := park.HeartbeatInterval - time.Since(renewed); wait > 0 && (len(withdrawn) == 0 || failures > 0) {
			l.changed.Wait(context.Background(), wait)
			continue
		}

		err := e.renew(jobs, probes, withdrawn)
		renewed = time.Now()
		s := e.session.Load()
		if len(jobs) > 0 {
			e.noteWrite(context.Background(), "", err)
		}
		if failures++; err == nil {
			failures = 0
		}
		if err == nil || s == nil {
			l.mu.Lock()
			l.withdrawn = l.withdrawn[len(withdrawn):]
			l.mu.Unlock()
		}
	}
}

func (e *Engine) renew(jobs []*job, probes, withdrawn []string) error {
	held := make([]park.Lease, len(jobs))
	for i, j := range jobs {
		held[i] = j.lease()
	}
	asked := time.Now()
	left, err := e.store.Renew(context.Background(), held, probes, withdrawn)
	if err != nil {
		return err
	}
	for _, j := range jobs {
		// Complete ends the lease itself, and the job may then take its time to return.
		switch lasts, holds := left[j.item.Lease]; {
		case holds && j.leaseCtx.Err() == nil:
			j.expiry.Reset(time.Until(asked.Add(lasts - leaseMargin)))
		case !holds && j.completing.TryLock():
			if !j.completed.Load() {
				j.lose()
			}
			j.completing.Unlock()
		}
	}
	return nil
}

// noteWrite reports how a write under a lease went. No success hides another lease's failure.
func (e *Engine) noteWrite(ctx context.Context, token string, err error) {
	l := &e.leases
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failing[token] = err; err == nil || ctx.Err() != nil {
		delete(l.failing, token)
	}
	for _, err = range l.failing {
		break
	}
	if s := e.session.Load(); s != nil {
		s.jobs.Observe(ctx, err)
	}
}

// runningJobs counts this replica's.
func (e *Engine) runningJobs() int {
	e.leases.mu.Lock()
	defer e.leases.mu.Unlock()
	return len(e.leases.jobs)
}
