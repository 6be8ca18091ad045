package execute

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

// A connection is kept for one transaction after another for keepTime. If the pool has been full for
// longer than our own statements take, someone may be waiting for it, and it goes back after turnTime.
const (
	keepTime = time.Second
	turnTime = 100 * time.Millisecond
	fullTime = 25 * time.Millisecond
)

// errPoolFull is no outage: the server may be well, and handlers may be why.
var errPoolFull = errors.New("every connection of the pool is in use")

// connection is a session's hold on one of the pool's connections.
type connection struct {
	*pgx.Conn // nil while it has none
	pool      *pgxpool.Pool
	// forSQL has it taken through database/sql's driver, which cannot adopt one later.
	forSQL bool
	pooled *pgxpool.Conn
	driver *stdlib.Conn
	since  time.Time
	// roomAt is when the pool was last seen with a connection to spare.
	roomAt time.Time
}

func (c *connection) usable() bool { return c.Conn != nil && !c.IsClosed() }

// mayKeep reports whether it may begin a further transaction without going back to the pool.
func (c *connection) mayKeep() bool {
	now := time.Now()
	if !query.PoolIsFull(c.pool) {
		c.roomAt = now
	}
	held := now.Sub(c.since)
	return held < turnTime || held < keepTime && now.Sub(c.roomAt) < fullTime
}

// acquire makes sure of a connection that is not known to be lost.
func (c *connection) acquire(parent context.Context) error {
	if c.usable() {
		return nil
	}
	c.release()
	ctx, cancel := context.WithTimeout(parent, inboxdb.Timeout)
	defer cancel()
	var err error
	if c.forSQL {
		var conn driver.Conn
		conn, err = stdlib.GetPoolConnector(c.pool).Connect(ctx)
		c.driver, _ = conn.(*stdlib.Conn)
	} else {
		c.pooled, err = c.pool.Acquire(ctx)
	}
	switch {
	case c.driver != nil:
		c.Conn = c.driver.Conn()
	case c.pooled != nil:
		c.Conn = c.pooled.Conn()
	}
	c.since = time.Now()
	if err != nil && ctx.Err() != nil && parent.Err() == nil && query.PoolIsFull(c.pool) {
		return fmt.Errorf("%w for %s", errPoolFull, inboxdb.Timeout)
	}
	return err
}

func (c *connection) release() {
	if c.pooled != nil {
		c.pooled.Release()
	}
	if c.driver != nil {
		_ = c.driver.Close() // it only gives the connection back
	}
	c.Conn, c.pooled, c.driver = nil, nil, nil
}

// sever cuts a handler that cannot be stopped off from the database.
func (c *connection) sever() {
	_ = c.PgConn().Conn().Close()
	if c.pooled != nil {
		c.pooled.Hijack() // the handler may still touch it
	}
	c.Conn, c.pooled = nil, nil
}
