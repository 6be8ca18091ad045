package position

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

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
	Losses []Loss
}

// Standing is a partition, and where the group is in it.
type Standing struct {
	transport.PartitionState
	// Resume is the offset that it reads next, and Began its commit at the first look.
	Resume, Began int64
}

// change is what a look found in one partition.
type change struct {
	position
	losses []Loss
	// origin is set for a partition that is new to the group, or was cut.
	origin *origin
}

// errOvertaken means that another look wrote first, and so this one wrote only a part.
var errOvertaken = errors.New("the group's positions changed meanwhile")

// Look compares the group's positions in topics, which may be patterns, with the log.
func (s *Store) Look(ctx context.Context, log transport.History, topics []string, mode Mode) (Sight, error) {
	for {
		if sight, err := s.look(ctx, log, topics, mode); !errors.Is(err, errOvertaken) {
			return sight, err
		}
	}
}

func (s *Store) look(ctx context.Context, log transport.History, topics []string, mode Mode) (Sight, error) {
	// Postgres first, so that the log is never older than what it is compared with.
	known, err := s.positions(ctx)
	if err != nil {
		return Sight{}, err
	}
	names, err := route.Resolve(ctx, log, topics)
	if err != nil {
		return Sight{}, err
	}
	states, err := log.Partitions(ctx, s.group, names)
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
		old, seen := known[now.Partition]
		delete(known, now.Partition)
		c, err := s.follow(ctx, log, old, now, mode)
		if err != nil {
			return Sight{}, fmt.Errorf("topic %s partition %d: %w", now.Topic, now.ID, err)
		}
		past, expired := c.expire(now.First)
		sight.Partitions = append(sight.Partitions, Standing{now, c.resume(now), c.began})
		sight.Losses = append(append(sight.Losses, c.losses...), expired...)
		if mode >= Stopped || mode == Starting && now.Commit == transport.NoCommit {
			c.position = past
			c.losses = append(c.losses, expired...)
		}
		if !seen || c.position != old {
			changes = append(changes, c)
		}
	}
	for _, old := range known {
		topicID, exists := topicIDs[old.Topic]
		read := slices.ContainsFunc(topics, func(name string) bool { return route.Matches(name, old.Topic) })
		if !read || old.topicID == gone || exists && !old.replacedBy(topicID) {
			continue
		}
		cause := Deleted
		if exists {
			cause = Recreated // with fewer partitions
		}
		left, lost := old.leave(cause, gone)
		sight.Losses = append(sight.Losses, lost...)
		if exists || mode == Accepting {
			changes = append(changes, change{position: left, losses: lost})
		}
	}
	remembered, err := s.Losses(ctx)
	if err != nil {
		return Sight{}, err
	}
	sight.Losses = Merged(append(remembered, sight.Losses...))
	if mode == ReadOnly {
		return sight, nil
	}
	if err := s.save(ctx, changes); err != nil {
		return Sight{}, err
	}
	return sight, nil
}

// follow brings a position, which is zero if there was none, up to the log's present state.
func (s *Store) follow(ctx context.Context, log transport.History, old position, now transport.PartitionState, mode Mode) (c change, err error) {
	c.position = old
	switch {
	case old == position{}:
		c.position = firstSight(now)
		if mode != ReadOnly {
			if c.origin, err = s.firstOrigin(ctx, log, now); err != nil {
				return c, err
			}
		}
	case old.replacedBy(now.TopicID):
		c.position, c.losses = old.leave(Recreated, now.TopicID)
	}
	kept, err := keptOf(ctx, log, now, c.reached(now))
	if err != nil {
		return c, err
	}
	var cut []Loss
	if c.position, cut = c.advance(now, kept); cut != nil {
		c.losses = append(c.losses, cut...)
		c.origin = &origin{now.TopicID, kept}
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
