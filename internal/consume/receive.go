package consume

import (
	"context"
	"errors"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/consume/intake"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

// patience is how long a received event waits for a worker before it is left to Run.
const patience = 2 * time.Second

// Outcome is what became of a received event.
type Outcome string

// The outcomes. An event that is Waiting, Retrying or Dead is stored.
const (
	Handled   Outcome = "handled"
	Duplicate Outcome = "duplicate"
	Skipped   Outcome = "skipped"
	Waiting           = Outcome(inboxdb.Waiting)
	Retrying          = Outcome(inboxdb.Retrying)
	Dead              = Outcome(inboxdb.Dead)
)

// Result is what became of an event.
type Result struct {
	ID      string
	Outcome Outcome
	Err     error // why it is Retrying or Dead
}

// Receive deals with a record that came from no broker, on the caller's goroutine, whether or not
// Run is running. With a nil error the event is durable, or of no concern to the group. A job, and
// an event that cannot run soon, is left Waiting for Run. r.Offset is -1.
func (e *Engine) Receive(ctx context.Context, r envelope.Record) (Result, error) {
	return e.receive(ctx, r, manner{})
}

// manner is how tests differ from webhooks: the handler runs now, even if it is a job, held or over
// its rate. With rehearse it runs once before, and that outcome is lost as in a crash.
type manner struct{ now, rehearse bool }

func (e *Engine) receive(ctx context.Context, r envelope.Record, m manner) (Result, error) {
	e.mu.Lock()
	err := e.usable()
	e.mu.Unlock()
	for err == nil {
		var received intake.Received
		if received, err = e.intake.Route(ctx, r); err != nil {
			break
		}
		if received.Key == (route.Key{}) {
			return Result{ID: received.ID, Outcome: Skipped}, nil
		}
		result, storeErr := e.receiveRouted(ctx, received, m)
		if !errors.Is(storeErr, inboxdb.ErrHandlersChanged) {
			return result, storeErr
		}
		_, err = e.handlers.Reload(ctx)
	}
	return Result{}, err
}

// receiveRouted takes the steps that any event takes, as a replica that exists only for this one:
// it stores the event and leases it in one transaction, runs it, and leaves.
func (e *Engine) receiveRouted(ctx context.Context, received intake.Received, m manner) (Result, error) {
	l := e.lines.find(received.Key)
	giveBack, err := e.workerFor(ctx, l, m)
	if err != nil {
		return Result{}, err
	}
	if giveBack == nil {
		decision, _, err := e.intake.Store(ctx, received, nil)
		return resultOf(decision), err
	}
	defer giveBack()
	e.endCutOffReceipts(ctx)

	h := e.newHeartbeat(inboxdb.Replica{ID: envelope.NewID(), Receiving: true})
	own := inboxdb.OwnLease{Replica: h.me, EventID: received.ID, Handler: l.name, JobTimeout: l.handler.JobTimeout()}
	leasedAt := time.Now()
	decision, leased, err := e.intake.Store(ctx, received, &own)
	if err != nil {
		e.noteCutOff(h.me.ID) // the commit may have gone through
		return Result{}, err
	}
	result := resultOf(decision)
	if leased == nil && decision.Answer == admit.Admit {
		leased, leasedAt = e.awaitTurn(ctx, own, l.handler.Timeout)
	}
	if leased == nil {
		_ = e.leave(ctx, h.me.ID, nil, nil) // if that fails, the row goes stale by itself
		return result, nil
	}
	return e.runLeased(ctx, h, l, &lease{Lease: leased, leasedAt: leasedAt}, m)
}

func resultOf(d *admit.Decision) Result {
	switch {
	case d == nil:
		return Result{}
	case d.Answer == admit.Drop, d.Answer == admit.Spare:
		return Result{ID: d.ID, Outcome: Duplicate}
	case d.Answer == admit.Skip:
		return Result{ID: d.ID, Outcome: Skipped}
	case d.Dead != nil:
		return Result{ID: d.ID, Outcome: Dead, Err: d.Dead}
	}
	return Result{ID: d.ID, Outcome: Waiting}
}

// workerFor borrows the slots for a call of the line's handler. giveBack is nil if the event is to be left to Run.
func (e *Engine) workerFor(ctx context.Context, l *line, m manner) (giveBack func(), err error) {
	switch {
	case l == nil:
		return nil, nil
	case m.now:
		return func() {}, nil
	case l.handler.Job != nil:
		return nil, nil
	}
	// Without Run, no heartbeat tells of pauses.
	if time.Since(l.gate.LearntAt()) > inboxdb.HeartbeatInterval*3/2 {
		readAt := time.Now()
		holds, err := e.store.Holds(ctx)
		if err != nil {
			return nil, err
		}
		e.lines.learn(holds, readAt)
	}
	if l.gateState().OpensAt.After(time.Now()) {
		return nil, nil
	}
	soon, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	giveBack, _ = l.Borrow(soon)
	return giveBack, nil
}

// awaitTurn leases an event once the transactions before it in its queue are over. It returns nil
// if it has longer to wait, or another replica has taken it.
func (e *Engine) awaitTurn(ctx context.Context, own inboxdb.OwnLease, limit time.Duration) (*inboxdb.Lease, time.Time) {
	pauses := retry.Policy{Initial: 2 * time.Millisecond, Max: 100 * time.Millisecond}
	for tries, began := 1, time.Now(); ; tries++ {
		askedAt := time.Now()
		leased, soon, err := e.store.LeaseOwn(ctx, own)
		if leased != nil || !soon || err != nil || time.Since(began) > limit || !retry.Sleep(ctx, pauses.Delay(tries)) {
			return leased, askedAt
		}
	}
}
