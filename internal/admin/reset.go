package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Rewinder is a log in which a stopped group's offsets can be set.
type Rewinder interface {
	transport.Log
	Members(ctx context.Context, group string) (int, error)
	// CommitOffsets fails while the group has members.
	CommitOffsets(ctx context.Context, group, database string, offsets transport.Offsets) error
}

// ResetOptions says how far back a group goes.
type ResetOptions struct {
	// To is zero for the earliest records.
	To     time.Time
	DryRun bool
	// Progress is called now and then with the records read, and about how many there are.
	Progress func(read, total int64)
}

// ResetResult is what Reset did, or would do. Its JSON is eventctl's.
type ResetResult struct {
	Group   string `json:"group"`
	DryRun  bool   `json:"dry_run"`
	Records int64  `json:"records"`
	// Forgotten counts the claims that are gone, and Discarded those that stay.
	Forgotten int64 `json:"forgotten"`
	Discarded int64 `json:"discarded"`
	// Incomplete lists the topics whose records from that time on may have expired in part.
	Incomplete []string `json:"incomplete_topics"`
}

// Reset makes a stopped group handle its events again from a time on. It rewinds the positions,
// drops the stored events that will be read again, and forgets the claims of the events that
// were first read from then on, except discards. If it is interrupted, the same call finishes the
// work. A dry run that would be refused returns its counts too.
func (s *Store) Reset(ctx context.Context, a Action, log Rewinder, o ResetOptions) (ResetResult, error) {
	r := &reset{store: s, log: log, Action: a, ResetOptions: o, result: ResetResult{Group: a.Group, DryRun: o.DryRun, Incomplete: []string{}}}
	if err := a.Validate(); err != nil {
		return r.result, err
	}
	if err := r.plan(ctx); err != nil {
		return r.result, err
	}
	refusal := r.obstacle(ctx)
	if o.DryRun {
		if err := r.forgetClaims(ctx); err != nil {
			return ResetResult{}, err
		}
		return r.result, refusal
	}
	if refusal != nil {
		return r.result, refusal
	}

	auditID, err := s.operator.BeginReset(ctx, a, r.target())
	if err != nil {
		return r.result, err
	}
	if err := r.carryOut(ctx, auditID); err != nil {
		return r.result, fmt.Errorf("the reset is not finished; keep the group stopped, and run it again with --to %s: %w", r.target(), err)
	}
	return r.result, nil
}

// reset is one call of Reset.
type reset struct {
	store *Store
	log   Rewinder
	Action
	ResetOptions

	reader *Reader
	// spans are the records from the time on, and rewound is where the group will read next.
	spans   Spans
	rewound transport.Offsets
	// dropped are the ids of the stored events, all of which will be read again.
	dropped []string
	result  ResetResult
}

func (r *reset) target() string {
	if r.To.IsZero() {
		return "earliest"
	}
	return r.To.UTC().Format(time.RFC3339Nano)
}

func (r *reset) plan(ctx context.Context) (err error) {
	if r.reader, err = r.store.Reader(ctx, r.log, r.Group); err != nil {
		return err
	}
	if r.spans, err = r.reader.Since(ctx, r.To); err != nil {
		return err
	}
	r.rewound = transport.Offsets{}
	for _, p := range r.reader.Partitions {
		from := r.spans[p.Partition].From
		if r.rewound[p.Topic] == nil {
			r.rewound[p.Topic] = map[int32]int64{}
		}
		// Never forwards: a group that is behind the time would skip what lies between.
		r.rewound[p.Topic][p.ID] = min(from, p.Resume)
		if p.First > 0 && from == p.First && !slices.Contains(r.result.Incomplete, p.Topic) {
			r.result.Incomplete = append(r.result.Incomplete, p.Topic)
		}
	}
	slices.Sort(r.result.Incomplete)
	return nil
}

// obstacle says why the group cannot be reset now.
func (r *reset) obstacle(ctx context.Context) error {
	if err := r.store.operator.CheckStopped(ctx, r.Group); err != nil {
		return err
	}
	if err := r.findDropped(ctx); err != nil {
		return err
	}
	members, err := r.log.Members(ctx, r.Group)
	if err == nil && members > 0 {
		err = fmt.Errorf("group %s has %s in Kafka: stop its consumers, and allow a minute after a kill", r.Group, display.Count(members, "member"))
	}
	return err
}

// findDropped refuses unless each stored event is healthy and will be read again. One that
// stayed would run before the older events of its aggregate.
func (r *reset) findDropped(ctx context.Context) error {
	stored, err := r.store.Unfinished(ctx, r.Group)
	if err != nil {
		return err
	}
	healthy, around := map[string]bool{}, Spans{}
	for _, e := range stored {
		p := transport.Partition{Topic: e.Topic, ID: e.Partition}
		if e.Healthy && e.Offset >= r.rewound[e.Topic][e.Partition] && e.Offset < r.spans[p].To {
			healthy[e.ID] = true
			around.Include(p, e.Offset)
		}
	}
	// The offset is not enough: the log may have been compacted, cut or recreated.
	err = r.reader.Scan(ctx, around, func(record Routed) error {
		for _, id := range []string{record.Route.Envelope.ID, record.Route.FormerID} {
			if healthy[id] {
				delete(healthy, id)
				r.dropped = append(r.dropped, id)
			}
		}
		return nil
	})
	if staying := len(stored) - len(r.dropped); err == nil && staying > 0 {
		return fmt.Errorf("group %s has %s that failed or would not be read again: have them run or discarded first (eventctl dlq list --state all)",
			r.Group, display.Count(staying, "parked event"))
	}
	return err
}

// carryOut moves the positions first. Whenever it stops after that, nothing that is gone stays unread.
func (r *reset) carryOut(ctx context.Context, auditID int64) error {
	if err := r.rewind(ctx); err != nil {
		return err
	}
	operator := r.store.operator
	if _, err := r.store.changeAll(ctx, operator.Drop, r.Action, inboxdb.Selection{IDs: distinct(r.dropped)}); err != nil {
		return err
	}
	if err := operator.ForgetOrder(ctx, r.Group); err != nil {
		return err
	}
	if err := r.forgetClaims(ctx); err != nil {
		return err
	}
	if err := operator.CheckStopped(ctx, r.Group); err != nil {
		return err
	}
	return operator.Conclude(ctx, r.Action, auditID, "reset")
}

func (r *reset) rewind(ctx context.Context) error {
	group := r.store.StoreOf(r.Group)
	stored, err := group.Positions(ctx)
	if err != nil {
		return err
	}
	positions := make([]inboxdb.Position, len(r.reader.Partitions))
	for i, p := range r.reader.Partitions {
		positions[i] = inboxdb.Position{Partition: p.Partition, TopicID: p.TopicID, At: transport.Point{Offset: r.rewound[p.Topic][p.ID], Epoch: -1}}
	}
	if err := group.SetPositions(ctx, positions...); err != nil {
		return err
	}
	if err := r.log.CommitOffsets(ctx, r.Group, stored.Database, r.rewound); err != nil {
		return fmt.Errorf("rewinding the group's offsets: %w", err)
	}
	return group.RewindPartitions(ctx, r.rewound)
}
