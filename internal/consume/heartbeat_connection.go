package consume

import (
	"context"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"
)

// heartbeatConnection is the connection of its own that the heartbeats of a pool's consumers
// share, so that a busy pool never costs a lease. It is a pool of one, made like the other.
type heartbeatConnection struct {
	of, pool *pgxpool.Pool
	users    int
}

var heartbeatConnections = struct {
	mu     sync.Mutex
	byPool map[*pgxpool.Pool]*heartbeatConnection
}{byPool: map[*pgxpool.Pool]*heartbeatConnection{}}

func shareHeartbeatConnection(of *pgxpool.Pool) (*heartbeatConnection, error) {
	heartbeatConnections.mu.Lock()
	defer heartbeatConnections.mu.Unlock()
	c := heartbeatConnections.byPool[of]
	if c == nil {
		config := of.Config()
		config.MaxConns, config.MinConns, config.MinIdleConns = 1, 0, 0
		// An attempt to connect goes on after the beat that began it, and no other can begin meanwhile.
		config.ConnConfig.ConnectTimeout = beatTimeout
		pool, err := pgxpool.NewWithConfig(context.Background(), config)
		if err != nil {
			return nil, err
		}
		c = &heartbeatConnection{of: of, pool: pool}
		heartbeatConnections.byPool[of] = c
	}
	c.users++
	return c, nil
}

// leave closes the connection after its last user.
func (c *heartbeatConnection) leave() {
	heartbeatConnections.mu.Lock()
	defer heartbeatConnections.mu.Unlock()
	c.users--
	if c.users == 0 {
		delete(heartbeatConnections.byPool, c.of)
		go c.pool.Close() // a connection that has gone silent would hold the stop up
	}
}
