package main

import (
	"context"
	"encoding/binary"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// probe watches a pool's statements. It counts them on the wire, where pings and
// each statement of a batch show too.
type probe struct {
	statements atomic.Int64

	mu      sync.Mutex
	longest time.Duration
}

func (p *probe) attach(config *pgx.ConnConfig) {
	config.Tracer = p
	config.AfterNetConnect = func(_ context.Context, _ *pgconn.Config, conn net.Conn) (net.Conn, error) {
		return countingConn{conn, &p.statements}, nil
	}
}

// countingConn relies on pgx writing whole messages.
type countingConn struct {
	net.Conn
	statements *atomic.Int64
}

func (c countingConn) Write(data []byte) (int, error) {
	// The startup message has no type, and begins with the zero of its length.
	for rest := data; len(rest) >= 5 && rest[0] != 0; {
		if rest[0] == 'Q' || rest[0] == 'E' { // a simple query, or the execution of a prepared one
			c.statements.Add(1)
		}
		rest = rest[min(1+int(binary.BigEndian.Uint32(rest[1:])), len(rest)):]
	}
	return c.Conn.Write(data)
}

type startKey struct{}

func (p *probe) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return context.WithValue(ctx, startKey{}, time.Now())
}

func (p *probe) TraceQueryEnd(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryEndData) {
	if start, ok := ctx.Value(startKey{}).(time.Time); ok {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.longest = max(p.longest, time.Since(start))
	}
}

func (p *probe) longestStatement() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.longest
}

func (w *worker) countStatements(ctx context.Context) {
	if sleep(ctx, w.Watch/2) != nil {
		return
	}
	before, start := w.probe.statements.Load(), time.Now()
	if sleep(ctx, w.Watch) == nil {
		w.tell(outcome{Statements: w.probe.statements.Load() - before, Elapsed: time.Since(start)})
	}
}
