package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

const (
	// deleteLinger gathers acknowledged rows into fewer statements.
	deleteLinger = 10 * time.Millisecond

	deleteRows = `SELECT {{schema}}.outbox_delete($1, $2, $3)`
)

var (
	errLeaseLost    = errors.New("another relay has the lease")
	errLeaseExpired = errors.New("the lease could not be renewed in time")
	errTermEnded    = errors.New("another relay took over, or the database was restarted or restored")
)

// term is one unbroken spell as the active relay. Everything that the relay knows
// about the outbox's rows lives here, and is forgotten with it.
//
// A reader fills the window, senders publish from it, and a deleter removes what
// they have had acknowledged.
type term struct {
	*Relay
	id, identity string
	window       *window
	end          context.CancelCauseFunc
	deletion     sync.Mutex // the reader deletes too, before it records a failure

	reading, deleting *activity
	publishing        *retry.Outage
	// offline only logs. As with a rejected row, the rest flows and a restart would mend nothing.
	offline *retry.Outage
}

func newTerm(r *Relay, id, identity string) *term {
	return &term{
		Relay: r, id: id, identity: identity, window: newWindow(),
		reading:    newActivity(r.config.Logger, "reading the outbox"),
		publishing: retry.NewOutage(r.config.Logger, "publishing from the outbox"),
		deleting:   newActivity(r.config.Logger, "deleting sent rows from the outbox"),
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
	t.term.Store(t)
	defer t.term.Store(nil)
	t.config.Logger.InfoContext(ctx, "the outbox relay is active", "relay", t.name)

	var wg sync.WaitGroup
	wg.Go(func() { t.renew(ctx, work, leased) })
	wg.Go(func() { newReader(t).run(ctx, work) })
	wg.Go(func() { t.deleteSent(ctx, work) })
	wg.Go(func() { t.prune(ctx, work) })
	for range t.sender.concurrency {
		wg.Go(func() { t.send(ctx, work) })
	}
	wg.Wait()

	if stop.Err() == nil {
		t.config.Logger.WarnContext(ctx, "the outbox relay is no longer active", "relay", t.name, "cause", context.Cause(ctx))
		return
	}
	last, cancelLast := context.WithTimeout(context.WithoutCancel(stop), stopTimeout)
	defer cancelLast()
	if err := t.flush(last); err != nil {
		t.config.Logger.WarnContext(last, "some sent rows are still in the outbox, and will be sent again", "error", err)
	}
}

func (t *term) renew(ctx, work context.Context, leased time.Time) {
	expiry := time.AfterFunc(leaseDuration-time.Since(leased), func() { t.end(errLeaseExpired) })
	defer expiry.Stop()
	for retry.Sleep(ctx, renewInterval) {
		asked := time.Now()
		identity, err := t.holdLease(work, "")
		t.lease.Observe(ctx, err)
		switch {
		case identity != "":
			expiry.Reset(leaseDuration - time.Since(asked))
		case err == nil:
			t.end(errLeaseLost)
		}
	}
}

// report records the result of a statement, and pauses after a failure.
func (t *term) report(ctx context.Context, a *activity, err error) (ok bool) {
	if query.HasCode(err, termEnded) || errors.Is(err, errTermEnded) {
		t.end(errTermEnded)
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
	if err := t.exec(ctx, deleteRows, t.config.Service, t.id, ids); err != nil {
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
