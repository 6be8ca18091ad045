package consume

import (
	"context"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/execute"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	// beatTimeout leaves time to try again on a new connection before a lease runs out.
	beatTimeout = 3 * time.Second
	// stall is a wait for the answer to a heartbeat that only an outage explains.
	stall = 2 * time.Second
	// cutOffTime without a heartbeat makes a replica leave new work to the others.
	cutOffTime = inboxdb.LeaseTime / 2
	// jobMargin is how long before its lease could end a job is cancelled, so that it has
	// stopped before another replica may start it.
	jobMargin = 4 * time.Second
)

// heartbeat keeps a replica's leases, and learns what the other replicas and the operators have
// done. Since it writes, it also finds a database that has become read-only.
type heartbeat struct {
	engine   *Engine
	me       inboxdb.Replica
	executor *execute.Executor
	outage   *retry.Outage
	// copying is whether the replica's copies of dead letters fail, which its row tells operators.
	copying *retry.Outage
	// silentPeer is set while another replica's leases may have run out.
	silentPeer atomic.Bool

	// These belong to the goroutine that beats.
	connection *heartbeatConnection // nil until the first beat
	expiry     *time.Timer

	mu sync.Mutex
	// livedAt is when the last heartbeat that got through was sent.
	livedAt time.Time
	// askedAt is zero unless one is waiting for its answer.
	askedAt, troubledAt time.Time
}

// newHeartbeat returns the heartbeat of a replica, which has the executor whose jobs it keeps.
func (e *Engine) newHeartbeat(me inboxdb.Replica) *heartbeat {
	host, _ := os.Hostname()
	me.Host = retry.Printable(host)
	h := &heartbeat{engine: e, me: me, outage: e.telemetry.Outage("using Postgres"), copying: e.telemetry.Outage("copying dead letters to the broker")}
	h.executor = e.newExecutor(me.ID, h.stalledSince)
	return h
}

func (h *heartbeat) run(ctx context.Context) {
	for retry.Sleep(ctx, inboxdb.HeartbeatInterval) {
		retry.Persist(ctx, h.outage, func() error { return h.beat(ctx) })
	}
}

func (h *heartbeat) beat(ctx context.Context) error {
	began, jobs := time.Now(), h.executor.JobEvents()
	h.noteQuestion(began)
	answer, err := h.send(ctx, jobs)
	h.noteAnswer(err == nil)
	if err != nil {
		return err
	}
	h.lived(began)
	h.engine.lines.learn(answer.Holds, began)
	h.silentPeer.Store(answer.Silent)
	if len(answer.Lost) > 0 {
		lost := slices.DeleteFunc(jobs, func(e inboxdb.Leased) bool { return !slices.Contains(answer.Lost, e.EventID) })
		h.executor.CancelJobs(func(e inboxdb.Leased) bool { return slices.Contains(lost, e) })
	}
	h.engine.handlers.Saw(answer.Generation)
	return nil
}

func (h *heartbeat) send(ctx context.Context, jobs []inboxdb.Leased) (_ inboxdb.Heartbeat, err error) {
	if h.connection == nil {
		if h.connection, err = shareHeartbeatConnection(h.engine.pool); err != nil {
			return inboxdb.Heartbeat{}, err
		}
	}
	me := h.me
	if err := h.copying.Err(); err != nil {
		me.CopyError = retry.Clip(retry.Printable(err.Error()), 1024)
	}
	ctx, cancel := context.WithTimeout(ctx, beatTimeout)
	defer cancel()
	return h.engine.store.On(h.connection.pool).Beat(ctx, me, jobs)
}

// lived notes that the replica's row was refreshed no earlier than at. If that does not happen
// again in time, all its jobs are cancelled.
func (h *heartbeat) lived(at time.Time) {
	h.mu.Lock()
	h.livedAt = at
	h.mu.Unlock()
	if h.expiry != nil {
		h.expiry.Stop()
	}
	h.expiry = time.AfterFunc(time.Until(at.Add(inboxdb.JobLeaseTime-jobMargin)), func() {
		h.executor.CancelJobs(func(inboxdb.Leased) bool { return true })
	})
}

// close comes after the last beat.
func (h *heartbeat) close() {
	if h.expiry != nil {
		h.expiry.Stop()
	}
	if h.connection != nil {
		h.connection.leave()
	}
}

// cutOff reports whether Postgres has not heard from the replica for long.
func (h *heartbeat) cutOff() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return time.Since(h.livedAt) > cutOffTime
}

func (h *heartbeat) noteQuestion(at time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.askedAt = at
}

func (h *heartbeat) noteAnswer(worked bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !worked || time.Since(h.askedAt) > stall {
		h.troubledAt = time.Now()
	}
	h.askedAt = time.Time{}
}

// stalledSince reports whether Postgres has failed to answer a heartbeat since t, or is failing to now.
func (h *heartbeat) stalledSince(t time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.troubledAt.After(t) || !h.askedAt.IsZero() && time.Since(h.askedAt) > stall
}
