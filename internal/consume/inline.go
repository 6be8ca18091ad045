package consume

import (
	"context"
	"errors"

	"github.com/kazmaps/eventkit/internal/consume/dispatch"
	"github.com/kazmaps/eventkit/internal/consume/execute"
	"github.com/kazmaps/eventkit/internal/consume/intake"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// This file runs one leased event on its caller's goroutine, for a webhook or a test.

// maxCutOff bounds the receipts that are remembered as cut off. The leases of any others run out by themselves.
const maxCutOff = 64

// runLeased runs a lease's one event while keeping a heartbeat, and then ends its replica.
func (e *Engine) runLeased(ctx context.Context, h *heartbeat, l *line, held *lease, m manner) (Result, error) {
	h.lived(held.leasedAt)
	beatCtx, stopBeating := context.WithCancel(ctx)
	beating := make(chan struct{})
	go func() {
		defer close(beating)
		defer h.close()
		h.run(beatCtx)
	}()

	result := Result{ID: held.Events[0].ID, Outcome: Waiting}
	err := e.runInline(ctx, h.executor, l, held, m)
	stopBeating()
	<-beating
	leaveErr := e.leave(ctx, h.me.ID, []*lease{held}, h.executor.JobEvents())
	if leaveErr != nil {
		e.noteCutOff(h.me.ID)
	}
	if !held.begun {
		err = errors.Join(err, leaveErr)
	}
	if r := e.running.Load(); r != nil && held.More {
		r.leasing.expect(intake.News{Handlers: map[string]bool{l.name: true}})
	}

	switch {
	case held.begun:
		result.Outcome = Handled
	case len(held.failures) > 0:
		result.Outcome, result.Err = Retrying, held.failures[0].Err
		if held.failures[0].judge().State == inboxdb.Dead {
			result.Outcome = Dead
		}
	}
	return result, err
}

// runInline calls the handler as a worker would, until the event has an outcome or the gate is closed.
func (e *Engine) runInline(ctx context.Context, x *execute.Executor, l *line, held *lease, m manner) error {
	w := e.newWorker(execute.Contexts{Call: ctx, Work: ctx}, l, x)
	defer w.Close()
	w.ungated, w.rehearse = m.now, m.rehearse
	task := dispatch.Task[*lease]{Parts: []dispatch.Part[*lease]{{Lease: held, Events: 1}}}
	for range maxSetbacks + 1 {
		if err := w.run(task); err != nil || held.Left() == 0 {
			return err
		}
		w.rehearse = false
	}
	return nil
}

// noteCutOff remembers the replica of a receipt that an outage has cut off, and that may still have its lease.
func (e *Engine) noteCutOff(replica string) {
	select {
	case e.cutOff <- replica:
	default:
	}
}

// endCutOffReceipts gives those leases back, so that a sender's next try finds its event ready to run.
func (e *Engine) endCutOffReceipts(ctx context.Context) {
	for {
		select {
		case replica := <-e.cutOff:
			if e.leave(ctx, replica, nil, nil) != nil {
				e.noteCutOff(replica)
				return
			}
		default:
			return
		}
	}
}
