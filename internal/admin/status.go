package admin

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/admin/outboxops"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Status answers "is anything stuck?".
type Status struct {
	Outboxes []outboxops.Status
	Groups   []GroupStatus
}

// GroupStatus is the state of one consumer group.
type GroupStatus struct {
	Group, Service          string
	Replicas                int64
	Waiting, Retrying, Dead int64
	// Oldest is how long its oldest parked event has been parked.
	Oldest time.Duration
	// Unserved are the registered handlers that no live replica has.
	Unserved []Handler `db:"-"`
	Topics   []string  `db:"-"`
	// Lag is nil unless a broker told it; LagErr is why one did not.
	Lag    *int64 `db:"-"`
	LagErr error  `db:"-"`
}

// Broker tells how far a group has read. If it also has FirstOffsets, records that
// have expired are not counted as lag.
type Broker interface {
	EndOffsets(ctx context.Context, topics []string) (transport.Offsets, error)
	CommittedOffsets(ctx context.Context, group string, topics []string) (transport.Offsets, error)
}

const (
	lagTimeout = 5 * time.Second

	// A group that was unregistered and has nothing parked is left out.
	groupsSQL = `SELECT group_name, coalesce(g.service, ''),
			(SELECT count(*) FROM {{schema}}.replicas r
				WHERE r.group_name = g.group_name AND r.seen_at > now() - $1::bigint * interval '1 microsecond'),
			coalesce(p.waiting, 0), coalesce(p.retrying, 0), coalesce(p.dead, 0), coalesce(now() - p.oldest, '0')
		FROM (SELECT group_name COLLATE "default" AS group_name, min(parked_at) AS oldest, count(*) FILTER (WHERE state = 'waiting') AS waiting,
				count(*) FILTER (WHERE state = 'retrying') AS retrying, count(*) FILTER (WHERE state = 'dead') AS dead
			FROM {{schema}}.parked GROUP BY parked.group_name) p
		FULL JOIN {{schema}}.groups g USING (group_name)
		WHERE p.oldest IS NOT NULL OR EXISTS (SELECT FROM {{schema}}.handlers h WHERE h.group_name = g.group_name)
		ORDER BY 1`
)

// Status reads the state of every outbox and group. The broker may be nil.
func (s *Store) Status(ctx context.Context, broker Broker) (Status, error) {
	var st Status
	if err := s.Check(ctx); err != nil {
		return st, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		st.Outboxes, err = s.Outbox().Status(ctx)
		return err
	})
	group.Go(func() (err error) {
		st.Groups, err = s.groups(ctx, broker)
		return err
	})
	err := group.Wait()
	return st, err
}

func (s *Store) groups(ctx context.Context, broker Broker) ([]GroupStatus, error) {
	groups, err := query(ctx, s, pgx.RowToStructByPos[GroupStatus], groupsSQL, park.LiveWindow.Microseconds())
	if err != nil {
		return nil, err
	}
	handlers, err := s.Handlers(ctx, "")
	if err != nil {
		return nil, err
	}
	var wg sync.WaitGroup
	for i := range groups {
		g := &groups[i]
		for _, h := range handlers {
			if h.Group == g.Group && len(h.Hosts) == 0 {
				g.Unserved = append(g.Unserved, h)
			}
			if h.Group == g.Group && !slices.Contains(g.Topics, h.Topic) {
				g.Topics = append(g.Topics, h.Topic)
			}
		}
		if broker != nil && len(g.Topics) > 0 {
			wg.Go(func() { g.Lag, g.LagErr = lag(ctx, broker, g.Group, g.Topics) })
		}
	}
	wg.Wait()
	return groups, nil
}

func lag(ctx context.Context, broker Broker, group string, topics []string) (*int64, error) {
	ctx, cancel := context.WithTimeout(ctx, lagTimeout)
	defer cancel()
	committed, err := broker.CommittedOffsets(ctx, group, topics)
	if err != nil {
		return nil, err
	}
	var firsts transport.Offsets
	if b, ok := broker.(interface {
		FirstOffsets(context.Context, []string) (transport.Offsets, error)
	}); ok {
		if firsts, err = b.FirstOffsets(ctx, topics); err != nil {
			return nil, err
		}
	}
	ends, err := broker.EndOffsets(ctx, topics)
	if err != nil {
		return nil, err
	}
	var total int64
	for topic, partitions := range ends {
		for id, end := range partitions {
			next := firsts[topic][id]
			// A commit beyond the end is that of an older topic of the same name.
			if at := committed[topic][id]; at <= end {
				next = max(next, at)
			}
			total += max(0, end-next)
		}
	}
	return &total, nil
}
