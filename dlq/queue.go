package dlq

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/schema"
)

var (
	// ErrNotFound is matched by the error for an unknown group, and for an event that
	// is not parked, or no longer. The error's text says what became of it.
	ErrNotFound = admin.ErrNotFound
	// ErrNotDead is matched by the refusal to replay an event that waits for another,
	// whose job is running, or that somebody has just replayed.
	ErrNotDead = admin.ErrNotDead
	// ErrConflict is matched by the refusal to correct an event that was corrected after it was read.
	ErrConflict = admin.ErrConflict
	// ErrPayload is matched by the refusal of a corrected payload. The error's text says why.
	ErrPayload = admin.ErrPayload
)

// Config configures a Queue. The zero value works.
type Config struct {
	// Schema is the Postgres schema of eventkit's tables. Default "eventkit".
	Schema string
}

// Queue is the parked events of all the consumer groups in one database. Make it
// with [New]. It is safe for concurrent use.
type Queue struct {
	store *admin.Store
}

// New returns a Queue. It starts nothing and does not use the pool yet.
func New(pool *pgxpool.Pool, config Config) (*Queue, error) {
	if pool == nil {
		return nil, errors.New("dlq: pool is nil")
	}
	name, err := schema.Parse(config.Schema)
	if err != nil {
		return nil, fmt.Errorf("dlq: Config.Schema: %w", err)
	}
	return &Queue{admin.New(pool, name)}, nil
}

func wrapped(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("dlq: %w", err)
}
