package inboxdb

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/schema/query"
)

// slowCommit is a COMMIT long enough for someone to have cancelled its wait for a standby.
const slowCommit = 100 * time.Millisecond

// commitOn ends the connection's transaction with the batch. With confirm, it returns nil only once
// any synchronous standby has all that the transaction wrote or read, even if it only dropped a copy.
func (s *Store) commitOn(ctx context.Context, conn *pgx.Conn, b *batch, confirm bool) error {
	if confirm {
		b.add(query.FlushSQL)
	}
	b.Queue("COMMIT")
	began := time.Now()
	if err := s.send(ctx, conn, &b.Batch, Timeout); err != nil || !confirm {
		return err
	}
	return s.confirmIfSlow(ctx, conn, began)
}

// confirmIfSlow makes sure of a COMMIT that was sent at began.
func (s *Store) confirmIfSlow(ctx context.Context, conn *pgx.Conn, began time.Time) error {
	if time.Since(began) <= slowCommit {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	if err := query.Confirm(ctx, conn, s.schema.SQL(query.FlushSQL)); err != nil {
		return fmt.Errorf("confirming a slow commit: %w", err)
	}
	return nil
}
