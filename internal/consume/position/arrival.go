package position

import (
	"context"
	"slices"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Arrival is a record as a subscriber has delivered it.
type Arrival struct {
	envelope.Record
	TopicID string
	// CutTo is where its log was cut before it, for a reader that has no gap handler.
	CutTo *int64
}

// source is what an arrival tells of its log.
type source struct {
	transport.Partition
	inboxdb.Origin
}

func (a Arrival) source() source {
	from := source{transport.Partition{Topic: a.Topic, ID: a.Partition}, inboxdb.Origin{TopicID: a.TopicID, RewrittenFrom: inboxdb.NeverCut}}
	if a.CutTo != nil {
		from.RewrittenFrom = *a.CutTo
	}
	return from
}

// Identify is Origins.Identify for records that are about to be claimed. It goes to Postgres
// only for a partition's first record, and when one has no id: the partition's last owner
// may have seen a cut that this replica knows nothing of.
func (t *Tracker) Identify(ctx context.Context, arrivals ...Arrival) error {
	for _, from := range t.unnoted(arrivals) {
		if err := t.store.NoteOrigin(ctx, from.Partition, from.Origin); err != nil {
			return err
		}
		t.mu.Lock()
		t.noted[from] = true
		t.mu.Unlock()
	}
	if !slices.ContainsFunc(arrivals, func(a Arrival) bool { return Anonymous(a.Record) }) {
		return nil
	}
	origins, err := t.Origins(ctx)
	if err != nil {
		return err
	}
	for _, a := range arrivals {
		origins.Identify(a.Record, a.TopicID)
	}
	return nil
}

// unnoted lists the logs that arrivals come from, and that this replica has not yet stored.
func (t *Tracker) unnoted(arrivals []Arrival) (sources []source) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var last source
	for _, a := range arrivals {
		from := a.source()
		if from == last || a.Offset < 0 || from.Origin == (inboxdb.Origin{RewrittenFrom: inboxdb.NeverCut}) {
			continue
		}
		last = from
		if !t.noted[from] && !slices.Contains(sources, from) {
			sources = append(sources, from)
		}
	}
	return sources
}
