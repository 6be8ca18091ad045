package park

import (
	"context"
	"time"
)

// PrunePage is one step of Prune, for a caller that has other work waiting.
func (s *Store) PrunePage(ctx context.Context, retention time.Duration) (more bool, err error) {
	deleted, err := s.exec(ctx, pruneSQL, retention.Microseconds(), page)
	return deleted == page, err
}
