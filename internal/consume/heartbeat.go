package consume

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

// stall is a wait for the answer to a heartbeat that only an outage explains.
const stall = 2 * time.Second

// heart tells the group that this replica runs, and learns what the others and the operators
// have done. Since it writes, it also finds a database that has become read-only.
type heart struct {
	*session
	me    park.Replica
	peers *park.Peers // nil before the first beat
}

func (s *session) newHeart() *heart {
	host, _ := os.Hostname()
	h := &heart{session: s, me: park.Replica{ID: s.replica, Host: retry.Printable(host)}}
	for _, handler := range s.Handlers() {
		h.me.Handlers = append(h.me.Handlers, handler.Key.String())
	}
	return h
}

func (h *heart) run(ctx context.Context) {
	for retry.Sleep(ctx, park.HeartbeatInterval) {
		failed := false
		h.persist(ctx, h.database, func() error {
			err := h.beat(ctx)
			failed = failed || err != nil
			return err
		})
		if failed {
			h.scheduler.resume()
			h.reading.Observe(ctx, nil)
			h.pollNow.Wake()
		}
		h.recording.Observe(ctx, h.scheduler.trouble())
		if h.runningJobs() == 0 {
			h.noteWrite(ctx, "", nil)
		}
	}
}

func (h *heart) beat(ctx context.Context) error {
	peers, err := h.exchange(ctx)
	if err != nil {
		if !errors.Is(err, errPoolFull) {
			h.pulse.trouble()
		}
		return query.LeaveReadOnly(h.pool, err)
	}
	// A replica that starts cannot yet tell a peer that lives from its own crashed predecessor.
	if h.peers == nil && peers.Others > 0 || h.peers != nil && peers.LastSilent.After(h.peers.LastSilent) {
		h.watch.arm()
	}
	h.peers = &peers
	// An idle replica too must learn of changes, which decide what it polls for.
	if set := h.set.Load(); set == nil || set.Generation != peers.Generation {
		_, err = h.reload(ctx)
	}
	return err
}

func (h *heart) exchange(ctx context.Context) (peers park.Peers, err error) {
	conn := &connection{pool: h.pool}
	defer conn.release()
	if err := conn.acquire(ctx); err != nil {
		return peers, err
	}
	defer h.pulse.await()()
	if err := h.readHolds(ctx, conn.Conn); err != nil {
		return peers, err
	}
	h.me.CopyError = ""
	if err := h.copying.Err(); err != nil {
		h.me.CopyError = retry.Clip(retry.Printable(err.Error()), 1024)
	}
	return h.store.Heartbeat(ctx, conn.Conn, h.me)
}

// leave marks the stop as clean. If that fails, the rows go stale by themselves.
func (h *heart) leave() {
	if h.peers == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(h.workCtx), grace)
	defer cancel()
	_ = h.store.Leave(ctx, h.replica)
}

// pulse remembers when the database last failed to answer a heartbeat. A handler that times
// out meanwhile is not to blame. Waiting for the pool does not count: handlers can cause that.
type pulse struct {
	mu            sync.Mutex
	asked, failed time.Time
}

func (p *pulse) trouble() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failed = time.Now()
}

// await notes a question to the server, and returns what notes its answer.
func (p *pulse) await() (answered func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.asked = time.Now()
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if time.Since(p.asked) > stall {
			p.failed = time.Now()
		}
		p.asked = time.Time{}
	}
}

func (p *pulse) stalledSince(t time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failed.After(t) || !p.asked.IsZero() && time.Since(p.asked) > stall
}
