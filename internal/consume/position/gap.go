package position

import (
	"context"
	"slices"

	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// RecordGap remembers what a subscriber could not read. The group's position moves past a loss only after this.
func (t *Tracker) RecordGap(ctx context.Context, log transport.History, gap transport.Gap) error {
	sight, err := t.Look(ctx, log, []string{gap.Topic}, Running)
	at := slices.IndexFunc(sight.Partitions, func(p Standing) bool { return p.ID == gap.Partition })
	switch {
	case at < 0:
		return err
	case gap.Cause == inboxdb.Expired:
		return t.store.RecordExpired(ctx, gap)
	}
	kept := gap.To
	if now := sight.Partitions[at]; gap.To <= now.First {
		// Without an epoch, a subscriber knows only that it was beyond the end, and starts over.
		kept = min(now.End.Offset, gap.From)
	}
	if kept >= gap.From {
		kept = gap.To
	}
	return t.store.RecordCut(ctx, gap, kept)
}
