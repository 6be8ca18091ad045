package consume

import (
	"context"
	"runtime"
	"sync"
	"weak"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/consume/park"
)

// gate limits how many of a pool's connections handlers hold. All consumers on
// one pool together leave one free, so that handlers which use the pool besides
// their transaction cannot deadlock, and the relay keeps running. Remote handlers
// get half the pool between them, and those of one consumer a quarter.
type gate struct {
	all, remote, ownRemote semaphore
}

type semaphore chan struct{}

// gates maps a weak pointer to a pool to the gate that its consumers share.
var gates sync.Map

func newGate(pool *pgxpool.Pool) gate {
	size := int(pool.Stat().MaxConns())
	key := weak.Make(pool)
	shared, existed := gates.LoadOrStore(key, gate{all: make(semaphore, max(1, size-1)), remote: make(semaphore, max(1, size/2))})
	if !existed {
		runtime.AddCleanup(pool, func(key weak.Pointer[pgxpool.Pool]) { gates.Delete(key) }, key)
	}
	g, _ := shared.(gate)
	g.ownRemote = make(semaphore, max(1, size/4))
	return g
}

// withConn calls work with a connection, once the handler, which may be nil, has its turn.
func (e *Engine) withConn(ctx context.Context, h *Handler, work func(*pgxpool.Conn) error) error {
	connected := func() error {
		acquireCtx, cancel := context.WithTimeout(ctx, park.Timeout)
		conn, err := e.pool.Acquire(acquireCtx)
		cancel()
		if err != nil {
			return err
		}
		defer conn.Release()
		return work(conn)
	}
	inTurn := func() error { return e.gate.all.hold(ctx, connected) }
	if h == nil || !h.Remote {
		return inTurn()
	}
	return e.gate.ownRemote.hold(ctx, func() error { return e.gate.remote.hold(ctx, inTurn) })
}

func (s semaphore) hold(ctx context.Context, work func() error) error {
	select {
	case s <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-s }()
	return work()
}
