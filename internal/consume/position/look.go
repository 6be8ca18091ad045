package position

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Tracker follows one group's partitions. It is safe for concurrent use.
type Tracker struct {
	store *inboxdb.Store

	mu    sync.Mutex
	noted map[source]bool
}

// New returns the Tracker of the store's group.
func New(store *inboxdb.Store) *Tracker { return &Tracker{store: store, noted: map[source]bool{}} }

// Mode says what a look may write. Whatever it is, the look returns all that it finds.
type Mode int

const (
	// ReadOnly writes nothing.
	ReadOnly Mode = iota
	// Running leaves expired records to the subscriber, which may have them in memory.
	Running
	// Starting also records them where the group has no commit, since a subscriber
	// begins there at the log's start, and notices nothing.
	Starting
	// Stopped records all expired records.
	Stopped
	// Accepting also records a missing topic, which otherwise may be a broker's stale view.
	Accepting
)

// Sight is the result of a look.
type Sight struct {
	Partitions []Standing
	// Losses are those that no operator has accepted, old and new.
	Losses []inboxdb.Loss
}

// Standing is a partition, and where the group is in it. Its Commit is the stored position, where that counts.
type Standing struct {
	transport.PartitionState
	// Resume is the offset that it reads next, and Began its commit at the first look.
	Resume, Began int64
}

// change is what a look found in one partition.
type change struct {
	seen
	losses []inboxdb.Loss
	// origin is set for a partition that is new to the group, or was cut.
	origin *inboxdb.Origin
}

// Look compares the group's positions in topics, which may be patterns, with the log.
func (t *Tracker) Look(ctx context.Context, log transport.History, topics []string, mode Mode) (Sight, error) {
	for {
		if sight, err := t.look(ctx, log, topics, mode); !errors.Is(err, inboxdb.ErrOvertaken) {
			return sight, err
		}
	}
}

func (t *Tracker) look(ctx context.Context, log transport.History, topics []string, mode Mode) (Sight, error) {
	// Postgres first, so that the log is never older than what it is compared with.
	known, err := t.store.Partitions(ctx)
	if err != nil {
		return Sight{}, err
	}
	positions, err := t.store.Positions(ctx)
	if err != nil {
		return Sight{}, err
	}
	names, err := route.Resolve(ctx, log, topics)
	if err != nil {
		return Sight{}, err
	}
	states, err := log.Partitions(ctx, t.store.Group(), names)
	if err != nil {
		return Sight{}, err
	}
	var (
		sight    Sight
		changes  []change
		topicIDs = map[string]string{}
	)
	for _, now := range states {
		topicIDs[now.Topic] = now.TopicID
		now.Commit = standing(now, positions)
		row, seenBefore := known[now.Partition]
		old := seen(row)
		delete(known, now.Partition)
		c, err := t.follow(ctx, log, old, now, mode)
		if err != nil {
			return Sight{}, fmt.Errorf("topic %s partition %d: %w", now.Topic, now.ID, err)
		}
		past, expired := c.expire(now.First)
		sight.Partitions = append(sight.Partitions, Standing{now, c.resume(now), c.Began})
		sight.Losses = append(append(sight.Losses, c.losses...), expired...)
		if mode >= Stopped || mode == Starting && now.Commit == transport.NoCommit {
			c.seen = past
			c.losses = append(c.losses, expired...)
		}
		if !seenBefore || c.seen != old {
			changes = append(changes, c)
		}
	}
	for _, row := range known {
		old := seen(row)
		topicID, exists := topicIDs[old.Topic]
		read := slices.ContainsFunc(topics, func(name string) bool { return route.Matches(name, old.Topic) })
		if !read || old.TopicID == gone || exists && !old.replacedBy(topicID) {
			continue
		}
		cause := inboxdb.Deleted
		if exists {
			cause = inboxdb.Recreated // with fewer partitions
		}
		left, lost := old.leave(cause, gone)
		sight.Losses = append(sight.Losses, lost...)
		if exists || mode == Accepting {
			changes = append(changes, change{seen: left, losses: lost})
		}
	}
	remembered, err := t.store.Losses(ctx)
	if err != nil {
		return Sight{}, err
	}
	sight.Losses = Merged(append(remembered, sight.Losses...))
	if mode == ReadOnly {
		return sight, nil
	}
	if err := t.save(ctx, changes); err != nil {
		return Sight{}, err
	}
	return sight, nil
}

func (t *Tracker) save(ctx context.Context, changes []change) error {
	sightings := make([]inboxdb.Sighting, len(changes))
	for i, c := range changes {
		sightings[i] = inboxdb.Sighting{Partition: inboxdb.Partition(c.seen), Losses: c.losses, Origin: c.origin}
	}
	slices.SortFunc(sightings, func(a, b inboxdb.Sighting) int { return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.ID, b.ID)) })
	return t.store.SaveSightings(ctx, sightings)
}

// follow brings what was seen of a partition, which may be nothing, up to the log's present state.
func (t *Tracker) follow(ctx context.Context, log transport.History, old seen, now transport.PartitionState, mode Mode) (c change, err error) {
	c.seen = old
	switch {
	case old == seen{}:
		c.seen = firstSight(now)
		if mode != ReadOnly {
			if c.origin, err = t.firstOrigin(ctx, log, now); err != nil {
				return c, err
			}
		}
	case old.replacedBy(now.TopicID):
		c.seen, c.losses = old.leave(inboxdb.Recreated, now.TopicID)
	}
	kept, err := keptOf(ctx, log, now, c.reached(now))
	if err != nil {
		return c, err
	}
	var cut []inboxdb.Loss
	if c.seen, cut = c.advance(now, kept); cut != nil {
		c.losses = append(c.losses, cut...)
		c.origin = &inboxdb.Origin{TopicID: now.TopicID, RewrittenFrom: kept}
	}
	return c, nil
}

// keptOf returns the lowest offset to which the log has been cut since it reached the
// points. A log that has grown again shows that only in where its leaders' epochs end.
func keptOf(ctx context.Context, log transport.History, now transport.PartitionState, reached []transport.Point) (int64, error) {
	kept := int64(math.MaxInt64)
	for _, point := range reached {
		end := now.End.Offset
		if point.Epoch >= 0 && point.Epoch < now.End.Epoch {
			epochEnd, err := log.EpochEnd(ctx, now.Partition, point.Epoch)
			if err != nil {
				return 0, err
			}
			if epochEnd >= 0 {
				end = min(end, epochEnd)
			}
		}
		if end < point.Offset {
			kept = min(kept, end)
		}
	}
	return kept, nil
}
