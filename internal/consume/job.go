package consume

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/retry"
)

// leaseMargin is how long before its lease would end a job that cannot renew it is
// cancelled, so that it has stopped before another replica may start it.
const leaseMargin = 4 * time.Second

// job is a call under a lease.
type job struct {
	engine *Engine
	turn   *turn // its own, with its permit
	item   item
	// leaseCtx ends when the lease can no longer be counted on.
	leaseCtx context.Context
	lose     context.CancelFunc
	expiry   *time.Timer

	completing sync.Mutex
	completed  atomic.Bool
	over       atomic.Bool // its call has returned, or was abandoned
}

// startJobs is the executor of jobs: it commits the pass with their leases, and starts them.
func (p *pass) startJobs() error {
	t, asked := p.turn, time.Now()
	if err := p.commit(); err != nil {
		return err
	}
	for _, it := range p.runs {
		j := &job{engine: p.Engine, item: *it, turn: &turn{ctx: t.ctx, callCtx: t.callCtx, startCtx: t.startCtx, mode: t.mode, permit: t.permit}}
		j.item.Lease, j.item.outcome, j.item.msg = it.start, pending, nil
		j.turn.permit.unused = min(1, t.permit.unused)
		t.permit.unused -= j.turn.permit.unused
		t.permit.probe = nil
		it.start, it.endSuspect = "", nil

		j.leaseCtx, j.lose = context.WithCancel(t.ctx)
		j.expiry = time.AfterFunc(time.Until(asked.Add(park.LeaseTime-leaseMargin)), j.lose)
		p.keep(func(l *leases) { l.jobs[j.item.Lease] = j })
		if t.share == nil {
			p.conn.release()
			it.outcome, it.err = j.run()
			continue
		}
		t.occupied--
		p.scheduler.turns.Go(func() {
			_, _ = j.run() // it is recorded
			p.scheduler.update(func(time.Time) { p.scheduler.occupy(t.share, -1) })
		})
	}
	return nil
}

func (j *job) lease() park.Lease { return park.Lease{EventID: j.item.ID, Token: j.item.Lease} }

// run makes the call and records its end. It returns what became of the event, and why.
func (j *job) run() (Outcome, error) {
	e, t, h := j.engine, j.turn, j.item.handler
	defer j.lose()
	defer j.expiry.Stop()
	ctx, cancel := context.WithCancelCause(t.callCtx)
	defer cancel(nil)
	defer context.AfterFunc(j.leaseCtx, func() { cancel(park.ErrLeaseLost) })()

	// Complete may be reading j.item, also from a call that was abandoned.
	it := j.item
	ctx, span := e.telemetry.begin(ctx, h, []*item{&it})
	delivery := it.delivery()
	c := call{handler: h, items: []*item{&j.item}, job: j, permit: &t.permit, body: func(ctx context.Context) error { return h.Job(ctx, delivery) }}
	result, _ := e.makeCall(ctx, c)
	if t.mode == forRehearsal && result.Err == nil && !j.completed.Load() {
		result, _ = e.makeCall(ctx, c)
	}
	j.over.Store(true)
	if !errors.Is(result.Err, errLate) {
		t.permit.unused = 0
	}
	if j.completed.Load() {
		if result.Err != nil {
			e.telemetry.log(ctx, slog.LevelWarn, "inbox: job failed after Complete; its event stays handled", &it, slog.String("error", retry.Cause(result.Err.Error(), it.Record.Value)))
		}
		result = retry.Call{}
	}
	// A job has no connection of ours, so only our own trouble tells that a lost one is our server's.
	result.Lost = result.Stalled && retry.IsDisconnection(result.Err)
	it.ending = newEnding(h, result)
	span.end(t.ctx, result.Err, it.ending.blame)

	j.record(&it)
	e.keep(func(l *leases) {
		delete(l.jobs, it.Lease)
		delete(l.failing, it.Lease)
	})
	e.withdrawStart(&it)
	return it.outcome, it.err
}

// record writes how the job ended, trying for as long as its lease holds.
func (j *job) record(it *item) {
	e, t, end := j.engine, j.turn, it.ending
	conn := &connection{pool: e.pool}
	if end.blame == retry.Dependency || t.permit.probe != nil || t.permit.unused > 0 {
		if conn.acquire(t.ctx) != nil {
			end = nil // the next call will tell
		}
	}
	if end != nil {
		_ = e.noteCall(t, conn.Conn, it, end) // likewise
	}
	e.returnPermits(t.ctx, conn, it.handler, &t.permit)
	conn.release()

	if j.completed.Load() {
		it.outcome, it.start = Handled, ""
	} else if t.mode == forGroup && j.leaseCtx.Err() == nil {
		e.recordWithOthers(t, it)
	}
	for failures := 1; it.outcome == pending && j.leaseCtx.Err() == nil; failures++ {
		_, err := e.complete(j.leaseCtx, it, func() (*turn, func(), error) {
			return &turn{ctx: t.ctx, startCtx: t.startCtx, mode: t.mode}, func() {}, nil
		})
		e.noteWrite(j.leaseCtx, it.Lease, err)
		if err != nil {
			retry.Sleep(j.leaseCtx, retry.Server.Delay(failures))
		}
	}
	if it.outcome == pending || it.outcome == stale {
		it.outcome = stale
		e.telemetry.log(t.ctx, slog.LevelWarn, "inbox: job has lost its lease, and records nothing", it)
	}
}
