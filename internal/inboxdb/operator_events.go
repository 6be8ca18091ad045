package inboxdb

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/wire/tokens"
	"github.com/kazmaps/eventkit/topics"
)

// Change is what an operator's action did with one event. Its Target is as it was before.
type Change struct {
	Target
	// Done is false if the event was in no state for the action.
	Done bool
	// AuditID is the entry that has or gets the outcome.
	AuditID int64
	// Kept says that a discarded event's record is in the table discarded_records.
	Kept bool
}

// IS TRUE leaves the planner only the primary key.
const theEvents = `event_id = ANY ($2::text[]) AND (group_name = $1) IS TRUE`

func idsOf(targets []Target) []string { return column(targets, func(t Target) string { return t.ID }) }

func subjectsOf(targets []Target) []subject {
	return column(targets, func(t Target) subject { return subject{ID: t.ID, Type: t.Type} })
}

// queuesOf returns a sorted set.
func queuesOf(targets []Target) []int64 {
	queues := column(targets, func(t Target) int64 { return t.QueueID })
	for _, t := range targets {
		if t.OwnQueue != 0 {
			queues = append(queues, t.OwnQueue)
		}
	}
	slices.Sort(queues)
	return slices.Compact(queues)
}

// change locks the queues of some events of one group, calls act with those that s then picks, and
// settles the queues. Intake waits meanwhile, so the events should be of few aggregates.
func (o *Operator) change(ctx context.Context, s Selection, act func(operation, []Target) ([]Change, error)) (changes []Change, err error) {
	where := s.where()
	sql := fmt.Sprintf(targetsSQL, where)
	err = o.transact(ctx, func(op operation) error {
		targets, err := readIn(ctx, op, pgx.RowToStructByPos[Target], sql, where.Args...)
		if err != nil {
			return err
		}
		locked := queuesOf(targets)
		if err := op.exec(ctx, lockSQL, s.Group, locked); err != nil {
			return err
		}
		if targets, err = readIn(ctx, op, pgx.RowToStructByPos[Target], sql, where.Args...); err != nil {
			return err
		}
		for _, queue := range queuesOf(targets) {
			// An Unordered event that was blocked may have got its own queue meanwhile.
			if _, held := slices.BinarySearch(locked, queue); !held {
				return errTryAgain
			}
		}
		if changes, err = act(op, targets); err != nil {
			return err
		}
		return op.exec(ctx, settleSQL, locked)
	})
	if err != nil {
		return nil, err
	}
	return changes, nil
}

const (
	// A dead letter starts afresh; any other event only loses its wait.
	readySQL = `UPDATE {{schema}}.failures f
		SET state = 'ready', due_at = NULL, dead_at = NULL, replay_id = n.audit_id,
			attempts = CASE WHEN state = 'dead' THEN 0 ELSE attempts END,
			crashes = CASE WHEN state = 'dead' THEN 0 ELSE crashes END,
			may_stand = may_stand AND state <> 'dead'
		FROM unnest($2::text[], $3::bigint[]) AS n (id, audit_id)
		WHERE f.event_id = n.id COLLATE "C" AND f.group_name = $1`
	// Late and clashing events go to the ends of their aggregates' queues.
	admitSQL = `WITH placed AS (
			SELECT event_id, queue_id, (SELECT last_place FROM {{schema}}.queues q WHERE q.queue_id = e.queue_id)
				+ row_number() OVER (PARTITION BY queue_id ORDER BY outbox, outbox_row, seq) AS place
			FROM {{schema}}.events e WHERE ` + theEvents + ` AND admission IN ('late', 'clash')
		), admitted AS (
			UPDATE {{schema}}.events e SET admission = 'admitted', place = p.place FROM placed p WHERE e.event_id = p.event_id AND e.group_name = $1)
		UPDATE {{schema}}.queues q SET last_place = p.last_place
		FROM (SELECT queue_id, max(place) AS last_place FROM placed GROUP BY 1) p WHERE q.queue_id = p.queue_id`
)

// Replayable reports whether Replay is for events in this state.
func (s State) Replayable() bool { return s == Dead || s == Retrying || s == Snoozed }

// Replay makes dead, retrying and snoozed events ready. The consumer adds the outcome to the audit.
func (o *Operator) Replay(ctx context.Context, a Action, s Selection) ([]Change, error) {
	return o.change(ctx, s, func(op operation, targets []Target) ([]Change, error) {
		var (
			changes        []Change
			fresh, hurried []Target
		)
		for _, t := range targets {
			switch {
			case !t.State.Replayable():
				changes = append(changes, Change{Target: t, AuditID: t.ReplayID})
			case t.ReplayID != 0:
				// The outcome stays with the earlier replay, for which somebody may be waiting.
				hurried = append(hurried, t)
				changes = append(changes, Change{Target: t, Done: true, AuditID: t.ReplayID})
			default:
				fresh = append(fresh, t)
			}
		}
		if _, err := op.record(ctx, a, "replay", "hurried", subjectsOf(hurried)...); err != nil {
			return nil, err
		}
		audits, err := op.record(ctx, a, "replay", pending, subjectsOf(fresh)...)
		if err != nil {
			return nil, err
		}
		for i, t := range fresh {
			changes = append(changes, Change{Target: t, Done: true, AuditID: audits[i]})
		}
		return changes, op.ready(ctx, a.Group, changes)
	})
}

// ready replays the events of the changes that are Done.
func (op operation) ready(ctx context.Context, group string, changes []Change) error {
	done := slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return !c.Done })
	ids := column(done, func(c Change) string { return c.ID })
	if err := op.exec(ctx, readySQL, group, ids, column(done, func(c Change) int64 { return c.AuditID })); err != nil {
		return err
	}
	return op.exec(ctx, admitSQL, group, ids)
}

const (
	// The delete waits for a handler that is committing, and then no longer finds its event.
	// An event with no offset came from a webhook, so its source topic lacks it too.
	discardSQL = `WITH gone AS (
			DELETE FROM {{schema}}.events WHERE ` + theEvents + ` RETURNING *
		), claimed AS (
			INSERT INTO {{schema}}.inbox AS c (group_name, event_id, outcome, type_hash, aggregate_hash)
			SELECT group_name, event_id, 'discarded', type_hash, aggregate_hash FROM gone
			ON CONFLICT (event_id, group_name) DO UPDATE SET outcome = excluded.outcome WHERE c.outcome = 'absent'
		), reviewed AS (
			UPDATE {{schema}}.queues SET review_at = now() WHERE queue_id = ANY (ARRAY(SELECT queue_id FROM gone WHERE admission = 'blocked'))
		), kept AS (
			INSERT INTO {{schema}}.discarded_records (group_name, event_id, aggregate_id, topic, record_key, record_value, record_headers)
			SELECT group_name, event_id, aggregate_id, topic, record_key, record_value, record_headers FROM gone
			WHERE $3::boolean AND (kafka_offset < 0
				OR (SELECT copy_at FROM {{schema}}.failures f WHERE f.event_id = gone.event_id AND f.group_name = gone.group_name) IS NOT NULL)
			RETURNING event_id)
		SELECT event_id, aggregate_id, CASE WHEN encode(record_value, 'escape') COLLATE "C" ~* 'token' THEN record_value END,
			correlation_id, event_id IN (SELECT event_id COLLATE "C" FROM kept) FROM gone`
	tidySQL       = `SELECT {{schema}}.inbox_tidy($1, $2::text[], 'discarded')`
	expireKeptSQL = `DELETE FROM {{schema}}.discarded_records WHERE discarded_at < now() - $1::interval`
)

// Discard ends events without running them, and leaves out any that has just finished. The handler
// of one that is under a lease can no longer finish it, and its queue goes on when that has returned.
func (o *Operator) Discard(ctx context.Context, a Action, s Selection) ([]Change, error) {
	return o.change(ctx, s, func(op operation, targets []Target) ([]Change, error) {
		if err := op.exec(ctx, expireKeptSQL, topics.DeadLetters); err != nil {
			return nil, err
		}
		changes, subjects, err := op.discard(ctx, a.Group, targets, true)
		if err != nil {
			return nil, err
		}
		audits, err := op.record(ctx, a, "discard", "discarded", subjects...)
		for i, id := range audits {
			changes[i].AuditID = id
		}
		return changes, err
	})
}

// discard leaves the audit to its caller. With keep, it keeps the records that Kafka may lack.
func (op operation) discard(ctx context.Context, group string, targets []Target, keep bool) (changes []Change, subjects []subject, err error) {
	type goneRow struct {
		ID, Aggregate string
		Payload       []byte // only if it may have a token, which the aggregate may quote
		Correlation   string
		Kept          bool
	}
	gone := make(map[string]goneRow, len(targets))
	// One aggregate may have more events than a statement has time for.
	for ids := range slices.Chunk(idsOf(targets), page) {
		rows, err := readIn(ctx, op, pgx.RowToStructByPos[goneRow], discardSQL, group, ids, keep)
		if err != nil {
			return nil, nil, err
		}
		for _, row := range rows {
			row.Aggregate, row.Payload = tokens.In(row.Payload).Hide(row.Aggregate), nil
			gone[row.ID] = row
		}
		if err := op.exec(ctx, tidySQL, group, column(rows, func(row goneRow) string { return row.ID })); err != nil {
			return nil, nil, err
		}
	}
	for _, t := range targets {
		if row, found := gone[t.ID]; found {
			changes = append(changes, Change{Target: t, Done: true, Kept: row.Kept})
			subjects = append(subjects, subject{ID: t.ID, Type: t.Type, Aggregate: row.Aggregate, Correlation: row.Correlation})
		}
	}
	return changes, subjects, nil
}

const reviewSQL = `UPDATE {{schema}}.queues SET review_at = now() WHERE queue_id = ANY ($1::bigint[])`

// Review has a consumer decide afresh what blocked events wait for.
func (o *Operator) Review(ctx context.Context, _ Action, s Selection) ([]Change, error) {
	return o.change(ctx, s, func(op operation, targets []Target) ([]Change, error) {
		return allDone(targets), op.exec(ctx, reviewSQL, column(targets, func(t Target) int64 { return t.QueueID }))
	})
}

func allDone(targets []Target) []Change {
	return column(targets, func(t Target) Change { return Change{Target: t, Done: true} })
}
