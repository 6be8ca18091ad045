package relay

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	// deleteLinger gathers acknowledged rows into fewer statements.
	deleteLinger = 10 * time.Millisecond
	// stalledRenewals is how many renewals in a row must find the broker down before standbys are told.
	stalledRenewals = 3
)

var (
	errLeaseLost    = errors.New("another relay has the lease, or an operator is discarding a row")
	errLeaseExpired = errors.New("the lease could not be renewed in time")
)

// term is one unbroken spell as the active relay. Everything that the relay knows
// about the outbox's rows lives here, and is forgotten with it.
type term struct {
	*Relay
	db       *outboxdb.Term
	window   *window
	end      context.CancelCauseFunc
	deletion sync.Mutex // the reader deletes too, before it records a failure
	// sendUntil is when the lease stops covering a new call to the publisher.
	sendUntil atomic.Pointer[time.Time]

	reading, deleting, moving *activity
	publishing                *retry.Outage
	// offline only logs. As with a rejected row, the rest flows and a restart would mend nothing.
	offline *retry.Outage
}

func newTerm(r *Relay, db *outboxdb.Term) *term {
	return &term{
		Relay: r, db: db, window: newWindow(),
		reading:    newActivity(r.config.Logger, "reading the outbox"),
		publishing: retry.NewOutage(r.config.Logger, "publishing from the outbox"),
		deleting:   newActivity(r.config.Logger, "deleting sent rows from the outbox"),
		moving:     newActivity(r.config.Logger, "moving scheduled events into the outbox"),
		offline:    retry.NewOutage(r.config.Logger, "publishing to one of the partitions"),
	}
}

// run returns when stop ends or the term does. leased is when the lease was asked for.
func (t *term) run(stop context.Context, leased time.Time) {
	// Loops start nothing new once ctx ends; their calls run under work.
	ctx, end := context.WithCancelCause(stop)
	defer end(nil)
	work, cancel := retry.Outlasting(ctx, stopGrace)
	defer cancel()
	t.end = end
	t.sendUntil.Store(new(leased.Add(sendingTime)))
	t.term.Store(t)
	defer t.term.Store(nil)
	t.config.Logger.InfoContext(ctx, "the outbox relay is active", "relay", t.name)

	var wg sync.WaitGroup
	wg.Go(func() { t.renew(ctx, work) })
	wg.Go(func() { newReader(t).run(ctx, work) })
	wg.Go(func() { t.deleteSent(ctx, work) })
	wg.Go(func() { (&mover{term: t}).run(ctx, work) })
	wg.Go(func() { t.prune(ctx, work) })
	for range t.sender.concurrency {
		wg.Go(func() { t.send(ctx, work) })
	}
	wg.Wait()

	if stop.Err() == nil {
		t.config.Logger.WarnContext(ctx, "the outbox relay is no longer active", "relay", t.name, "cause", context.Cause(ctx))
	}
	last, cancelLast := context.WithTimeout(context.WithoutCancel(stop), stopTimeout)
	defer cancelLast()
	if err := t.flush(last); err != nil && stop.Err() != nil {
		t.config.Logger.WarnContext(last, "some sent rows are still in the outbox, and will be sent again", "error", err)
	}
}

func (t *term) renew(ctx, work context.Context) {
	expiry := time.AfterFunc(time.Until(*t.sendUntil.Load()), func() { t.end(errLeaseExpired) })
	defer expiry.Stop()
	for down := 0; retry.Sleep(ctx, renewInterval); {
		down++
		if t.publishing.Err() == nil {
			down = 0
		}
		until := time.Now().Add(sendingTime)
		renewed, err := t.db.Renew(work, down >= stalledRenewals)
		t.lease.Observe(ctx, err)
		switch {
		case renewed:
			t.sendUntil.Store(&until)
			expiry.Reset(time.Until(until))
		case err == nil:
			t.end(errLeaseLost)
		}
	}
}

// report records the result of a statement, and pauses after a failure.
func (t *term) report(ctx context.Context, a *activity, err error) (ok bool) {
	if errors.Is(err, outboxdb.ErrTermEnded) {
		t.end(err)
	}
	return a.report(ctx, err)
}

// Delete only after the broker's acknowledgement: a crash in between repeats an event
// instead of losing it.
func (t *term) deleteSent(ctx, work context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.window.hasSent:
		}
		if !retry.Sleep(ctx, deleteLinger) {
			return
		}
		if !t.report(ctx, t.deleting, t.deleteOnce(work)) {
			t.window.hasSent.Wake()
		}
	}
}

func (t *term) deleteOnce(ctx context.Context) error {
	t.deletion.Lock()
	defer t.deletion.Unlock()
	ids := t.window.sentIDs()
	if len(ids) == 0 {
		return nil
	}
	if err := t.db.Delete(ctx, ids); err != nil {
		return err
	}
	t.window.deleted(len(ids))
	return nil
}

// flush deletes every row that has been acknowledged, once the loops have ended.
func (t *term) flush(ctx context.Context) error {
	if err := t.deleteOnce(ctx); err != nil {
		return err
	}
	_, mended := t.window.outcomes()
	return t.unblock(ctx, mended)
}
