package admin

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/admin/display"
	"github.com/kazmaps/eventkit/internal/consume/park"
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

const (
	recordsAPage = 2000

	obstaclesSQL = `SELECT ARRAY(SELECT DISTINCT host FROM {{schema}}.replicas
			WHERE group_name = $1 AND seen_at > now() - $2::bigint * interval '1 microsecond' ORDER BY 1),
		(SELECT count(*) FROM {{schema}}.parked WHERE group_name = $1)`
	// IS TRUE leaves the planner only the primary key.
	inPage         = ` FROM {{schema}}.inbox WHERE event_id = ANY ($2::text[]) AND (group_name = $1) IS TRUE`
	countClaimsSQL = `SELECT count(*) FILTER (WHERE outcome <> 'discarded'), count(*) FILTER (WHERE outcome = 'discarded')` + inPage
	forgetSQL      = `DELETE` + inPage + ` AND outcome <> 'discarded'`
	// concludeSQL gives a pending audit entry its outcome.
	concludeSQL = `INSERT INTO {{schema}}.audit (action, group_name, outcome, refers_to) VALUES ('outcome', $1, $2, $3)`
)

// Reset makes a stopped group handle its records again from a time on: it rewinds the
// offsets, and forgets the claims of those records except discards. If it is interrupted,
// the same call finishes the work. A dry run that would be refused returns its counts too.
func (s *Store) Reset(ctx context.Context, a Action, log Rewinder, o ResetOptions) (ResetResult, error) {
	r := &reset{store: s, Action: a, ResetOptions: o, result: ResetResult{Group: a.Group, DryRun: o.DryRun, Incomplete: []string{}}}
	if err := a.Validate(); err != nil {
		return r.result, err
	}
	refusal := r.obstacle(ctx, log)
	if refusal != nil && !o.DryRun {
		return r.result, refusal
	}
	reader, err := s.Reader(ctx, log, a.Group)
	if err != nil {
		return r.result, err
	}
	spans, err := reader.Since(ctx, o.To)
	if err != nil {
		return r.result, err
	}
	rewound := r.plan(reader, spans)
	if o.DryRun {
		if err := r.forget(ctx, reader, spans); err != nil {
			return ResetResult{}, err
		}
		return r.result, refusal
	}
	auditID, err := r.begin(ctx)
	if err != nil {
		return r.result, err
	}
	// Offsets go first: Kafka may refuse, and then no claim is gone.
	if err := log.CommitOffsets(ctx, a.Group, "", rewound); err != nil {
		return r.result, fmt.Errorf("rewinding the group's offsets: %w", err)
	}
	err = s.Positions(a.Group).Rewind(ctx, rewound)
	if err == nil {
		err = r.forget(ctx, reader, spans)
	}
	if err == nil {
		err = r.whileStopped(ctx, func(ctx context.Context, tx pgx.Tx) error {
			return s.exec(ctx, tx, concludeSQL, a.Group, "reset", auditID)
		})
	}
	if err != nil {
		return r.result, fmt.Errorf("the reset is not finished; keep the group stopped, and run it again with --to %s: %w", r.target(), err)
	}
	return r.result, nil
}

// reset is one call of Reset.
type reset struct {
	store *Store
	Action
	ResetOptions
	result ResetResult
}

func (r *reset) target() string {
	if r.To.IsZero() {
		return "earliest"
	}
	return r.To.UTC().Format(time.RFC3339Nano)
}

// obstacle says why the group cannot be reset now.
func (r *reset) obstacle(ctx context.Context, log Rewinder) error {
	if err := r.whileStopped(ctx, func(context.Context, pgx.Tx) error { return nil }); err != nil {
		return err
	}
	members, err := log.Members(ctx, r.Group)
	if err == nil && members > 0 {
		err = fmt.Errorf("group %s has %s in Kafka: stop its consumers, and allow a minute after a kill", r.Group, display.Count(members, "member"))
	}
	return err
}

// whileStopped runs act in a transaction, unless a replica is live or an event is parked.
// A parked event would run before the older ones of its aggregate.
func (r *reset) whileStopped(ctx context.Context, act func(context.Context, pgx.Tx) error) error {
	type obstacles struct {
		Hosts  []string
		Parked int64
	}
	group := r.Group
	return r.store.locked(ctx, nil, func(ctx context.Context, tx pgx.Tx) error {
		switch o, err := one(queryOn(ctx, r.store, tx, pgx.RowToStructByPos[obstacles], obstaclesSQL, group, park.LiveWindow.Microseconds())); {
		case err != nil:
			return err
		case len(o.Hosts) > 0:
			return fmt.Errorf("group %s has a live replica on %s: stop it first, and allow %s after a kill", group, strings.Join(o.Hosts, ", "), park.LiveWindow)
		case o.Parked > 0:
			return fmt.Errorf("group %s has %s: have them replayed or discarded first (eventctl dlq list --state all)", group, display.Count(o.Parked, "parked event"))
		}
		return act(ctx, tx)
	})
}

// plan returns the offsets to commit.
func (r *reset) plan(reader *Reader, spans Spans) transport.Offsets {
	rewound := transport.Offsets{}
	for _, p := range reader.Partitions {
		from := spans[p.Partition].From
		if rewound[p.Topic] == nil {
			rewound[p.Topic] = map[int32]int64{}
		}
		// Never forwards: a group that is behind the time would skip what lies between.
		rewound[p.Topic][p.ID] = min(from, p.Resume)
		if p.First > 0 && from == p.First && !slices.Contains(r.result.Incomplete, p.Topic) {
			r.result.Incomplete = append(r.result.Incomplete, p.Topic)
		}
	}
	slices.Sort(r.result.Incomplete)
	return rewound
}

// begin writes the audit entry, whose outcome is pending until the end. It tries a delete
// too, so that a role which may not is refused before Kafka is changed.
func (r *reset) begin(ctx context.Context) (auditID int64, err error) {
	err = r.whileStopped(ctx, func(ctx context.Context, tx pgx.Tx) error {
		auditID, err = one(r.store.record(ctx, tx, r.Action, "reset", "", []string{""}, []string{"to " + r.target()}))
		if err != nil {
			return err
		}
		return r.store.exec(ctx, tx, forgetSQL, r.Group, []string{})
	})
	return auditID, err
}

// forget deletes the claims of the spans' records, or in a dry run only counts them. The
// spans reach to the ends, since a claim is written before its offset is committed.
func (r *reset) forget(ctx context.Context, reader *Reader, spans Spans) error {
	var page []string
	total := spans.Size()
	// A dry run leaves the claims, and must not count one again for a later copy.
	seed, counted := maphash.MakeSeed(), map[uint64]bool{}
	err := reader.Scan(ctx, spans, func(record Routed) error {
		r.result.Records++
		// A record that the group skips would not bring its claim back, and may be a late
		// copy, for another group, of an event from before the range.
		for _, id := range [...]string{record.Route.Envelope.ID, record.Route.FormerID} {
			sum := maphash.String(seed, id)
			if id == "" || record.Route.Skip || counted[sum] {
				continue
			}
			if page = append(page, strings.Clone(id)); r.DryRun {
				counted[sum] = true
			}
		}
		if r.result.Records%recordsAPage != 0 {
			return nil
		}
		if r.Progress != nil {
			r.Progress(r.result.Records, total)
		}
		full := page
		page = nil
		return r.forgetPage(ctx, full)
	})
	if err != nil {
		return err
	}
	return r.forgetPage(ctx, page)
}

func (r *reset) forgetPage(ctx context.Context, ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	type counts struct{ Forgotten, Discarded int64 }
	c, err := one(query(ctx, r.store, pgx.RowToStructByPos[counts], countClaimsSQL, r.Group, ids))
	if err == nil && !r.DryRun {
		err = r.whileStopped(ctx, func(ctx context.Context, tx pgx.Tx) error { return r.store.exec(ctx, tx, forgetSQL, r.Group, ids) })
	}
	if err == nil {
		r.result.Forgotten += c.Forgotten
		r.result.Discarded += c.Discarded
	}
	return err
}
