package outboxdb

import (
	"context"
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
)

const selectLastPending = `SELECT coalesce(max(id), 0) FROM {{schema}}.outbox WHERE service = $1 AND ($2::bigint = 0 OR id <= $2)`

// AwaitSent returns nil once some relay has sent the rows that the service has now. It does not
// wait for those that other replicas add meanwhile.
func (s *Service) AwaitSent(ctx context.Context) error {
	var last int64
	for {
		if err := s.scan(ctx, selectLastPending, []any{s.name, last}, &last); err != nil {
			return err
		}
		if last == 0 {
			return nil
		}
		if !retry.Sleep(ctx, 20*time.Millisecond) {
			return ctx.Err()
		}
	}
}
