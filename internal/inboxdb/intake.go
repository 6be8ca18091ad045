package inboxdb

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/wire/order"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

var (
	// ErrHandlersChanged means that records were routed by handlers that are no longer the group's.
	ErrHandlersChanged = errors.New("the group's handlers have changed")
	// ErrWentBack means that a stored position is behind what was read, as after a restore or a failover.
	ErrWentBack = errors.New("the group's position in Postgres has gone back")
)

// Intake is the transaction that stores some records. Begin it, decide from its Facts, and Commit.
// Whatever happens, Close it.
type Intake struct {
	// Facts have the queues, and the ids that were looked up.
	Facts admit.Facts
	// PassedUntil says, for each partition that moves, how far another client has committed.
	PassedUntil map[transport.Partition]int64

	store *Store
	conn  *pgxpool.Conn
	// idle are the locked queues whose state a new event changes, and toReview those that asked for it.
	idle, toReview []int64
	// empty are those of the idle ones that have no event at all.
	empty map[int64]bool
}

// Arrivals is what an Intake is about.
type Arrivals struct {
	// Generation is that of the handlers by which they were routed.
	Generation int64
	// Batches move the group's positions. Records from a webhook or a plain subscriber have none.
	Batches []transport.Batch
	Queues  []int64
	IDs     []string
}

const (
	// Planning these statements anew would cost more than running them for a few events.
	keepPlansSQL = `SET LOCAL plan_cache_mode = force_generic_plan`
	// KEY SHARE makes an unregistration wait, so that it finds the events that are stored for its handler.
	generationSQL = `SELECT coalesce((SELECT generation FROM {{schema}}.groups WHERE group_name = $1 FOR KEY SHARE), 0)`
	lockSQL       = `SELECT {{schema}}.inbox_lock($1, $2::bigint[])`
	queuesSQL     = `SELECT queue_id, state = 'idle', first_place > last_place, review_at IS NOT NULL, last_place, admitted::text
		FROM {{schema}}.queues WHERE queue_id = ANY ($1::bigint[])`
	blockedSQL = `SELECT queue_id, seq, stored_at, event_id, event_type, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset,
			awaits, awaits_version, drained, coalesce(awaited_id, ''), coalesce(awaited_topic, '')
		FROM unnest($1::bigint[]) id, LATERAL (
			SELECT * FROM {{schema}}.events WHERE queue_id = id AND place IS NULL AND (admission = 'blocked') IS TRUE OFFSET 0) blocked
		ORDER BY seq`
	knownSQL = `SELECT event_id, status, coalesce(type_hash, 0), coalesce(aggregate_hash, 0), major FROM {{schema}}.inbox_known($1, $2::text[])`
)

// BeginIntake moves the positions, locks the queues, and only then looks.
func (s *Store) BeginIntake(ctx context.Context, a Arrivals) (*Intake, error) {
	conn, err := s.acquire(ctx)
	if err != nil {
		return nil, err
	}
	in := &Intake{store: s, conn: conn, empty: map[int64]bool{}}
	in.Facts = admit.Facts{Queues: map[int64]admit.Queue{}, Known: make(map[string]admit.Known, len(a.IDs))}
	b := s.begin()
	b.Queue(keepPlansSQL)
	var generation int64
	b.add(generationSQL, s.group).QueryRow(into(&generation))
	in.PassedUntil = s.addMoves(b, a.Batches)
	if len(a.Queues) > 0 {
		queues := slices.Compact(slices.Sorted(slices.Values(a.Queues)))
		b.add(lockSQL, s.group, queues)
		b.add(queuesSQL, queues).Query(each(in.scanQueue))
		b.add(blockedSQL, queues).Query(each(in.scanBlocked))
		s.addLookUp(b, a.IDs, in.Facts.Known)
	}

	err = s.send(ctx, conn.Conn(), &b.Batch, Timeout)
	switch {
	case err != nil:
	case len(in.PassedUntil) < len(a.Batches):
		err = ErrWentBack
	case generation != a.Generation:
		err = ErrHandlersChanged
	default:
		return in, nil
	}
	in.Close(ctx)
	return nil, err
}

func (in *Intake) scanQueue(rows pgx.Rows) error {
	var (
		id                    int64
		idle, empty, toReview bool
		queue                 admit.Queue
		admitted              string
	)
	if err := rows.Scan(&id, &idle, &empty, &toReview, &queue.LastPlace, &admitted); err != nil {
		return err
	}
	if idle {
		in.idle, in.empty[id] = append(in.idle, id), empty
	}
	if toReview {
		in.toReview = append(in.toReview, id)
	}
	err := json.Unmarshal([]byte(admitted), &queue.Admitted)
	in.Facts.Queues[id] = queue
	return err
}

func (in *Intake) scanBlocked(rows pgx.Rows) error {
	var (
		b      admit.BlockedEvent
		awaits string
	)
	err := rows.Scan(&b.QueueID, &b.Seq, &b.StoredAt, &b.ID, &b.Type, &b.CorrelationID, &b.Handler, &b.Position.Outbox, &b.Position.Row,
		&b.Record.Topic, &b.Record.Partition, &b.Record.Offset, &awaits, &b.BetterTopic, &b.Drained, &b.Awaited.ID, &b.Awaited.Topic)
	// A migrated header may be another producer's, and then it names nothing.
	b.After, _ = order.ParseAfter(awaits)
	queue := in.Facts.Queues[b.QueueID]
	queue.Blocked = append(queue.Blocked, b)
	in.Facts.Queues[b.QueueID] = queue
	return err
}

// addLookUp gives known an entry for each id, once the batch has been sent.
func (s *Store) addLookUp(b *batch, ids []string, known map[string]admit.Known) {
	distinct := make([]string, 0, len(ids))
	for _, id := range ids {
		if _, listed := known[id]; !listed {
			known[id] = admit.Known{}
			distinct = append(distinct, id)
		}
	}
	b.add(knownSQL, s.group, distinct).Query(each(func(rows pgx.Rows) error { return scanKnown(rows, known) }))
}

// scanKnown adds a row of knownSQL to known.
func scanKnown(row pgx.CollectableRow, known map[string]admit.Known) error {
	var (
		id, status string
		k          admit.Known
	)
	err := row.Scan(&id, &status, &k.TypeHash, &k.AggregateHash, &k.Major)
	k.Status = admit.Status(status)
	// An event that was taken for absent, and is stored after all, has two rows.
	if !known[id].Stored() {
		known[id] = k
	}
	return err
}

// LookUp adds ids to the Facts.
func (in *Intake) LookUp(ctx context.Context, ids []string) error {
	return inPages(ctx, in, ids, func(b *batch, some []string) { in.store.addLookUp(b, some, in.Facts.Known) })
}

// inPages makes a round trip for each page of items. An aggregate's blocked events are decided
// together, and may be far more than one round trip has time for.
func inPages[T any](ctx context.Context, in *Intake, items []T, add func(*batch, []T)) error {
	for some := range slices.Chunk(items, page) {
		b := &batch{schema: in.store.schema}
		add(b, some)
		if err := in.store.send(ctx, in.conn.Conn(), &b.Batch, Timeout); err != nil {
			return err
		}
	}
	return nil
}

// Close gives the connection back, and undoes what is not committed.
func (in *Intake) Close(ctx context.Context) { release(ctx, in.conn) }

// Commitment is what an Intake does besides its plan.
type Commitment struct {
	// Review means that the Intake was made for the queues whose review is due.
	Review bool
	// Confirm is for records that cannot be read again, and so must be on any synchronous standby.
	Confirm bool
	// Accepted are those of the Offers that are leased as they are stored.
	Accepted *Acceptance
	// Lease is a webhook's, whose event may also have been stored before. It may be nil.
	Lease *OwnLease
}

// Commit writes the plan, and returns the lease if it was asked for and could be had.
func (in *Intake) Commit(ctx context.Context, plan admit.Plan, c Commitment) (*Lease, error) {
	s := in.store
	if err := inPages(ctx, in, plan.Reviewed, s.addReviewed); err != nil {
		return nil, err
	}
	b := &batch{schema: s.schema}
	if err := in.addPlan(ctx, b, plan, c.Accepted); err != nil {
		return nil, err
	}
	s.addAcceptance(b, plan, c.Accepted)
	if c.Accepted.flushedByHandlers() && !c.Confirm {
		b.add(noFlushSQL)
	}
	if c.Review && len(in.toReview) > 0 {
		b.add(reviewedSQL, in.toReview)
	}
	unsettled := ownQueues(plan)
	for _, id := range in.idle {
		if _, lengthened := plan.Queues[id]; !lengthened {
			unsettled = append(unsettled, id)
		}
	}
	if len(unsettled) > 0 {
		b.add(settleSQL, unsettled)
	}

	var leases []*Lease
	if c.Lease != nil {
		s.addOwnLease(b, *c.Lease, &leases)
	}
	if err := s.commitOn(ctx, in.conn.Conn(), b, c.Confirm); err != nil || len(leases) == 0 || len(leases[0].Events) == 0 {
		return nil, err
	}
	return leases[0], nil
}

const (
	settleSQL   = `SELECT {{schema}}.inbox_settle($1::bigint[])`
	reviewedSQL = `UPDATE {{schema}}.queues SET review_at = NULL WHERE queue_id = ANY ($1::bigint[]) AND (review_at <= now()) IS TRUE`
)
