package inboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/admit"
)

// Missed is an event to repair, and the earliest time it is known to have existed.
type Missed struct {
	admit.Event
	Time time.Time
}

// Identities returns those of the events.
func Identities(missed []Missed) []Identity {
	return column(missed, func(m Missed) Identity { return IdentityOf(m.Event) })
}

const (
	repairSQL     = `INSERT INTO {{schema}}.audited_events ` + newEvent
	markRepairSQL = `INSERT INTO {{schema}}.failures (group_name, event_id, replay_id) SELECT $1, * FROM unnest($2::text[], $3::bigint[])`
	// Should the repair be interrupted, its events go on by themselves after an hour.
	reviewLaterSQL = `UPDATE {{schema}}.queues SET review_at = least(review_at, now() + interval '1 hour') WHERE queue_id = ANY ($1::bigint[])`
)

// Repair stores events with distinct ids, leaving out those that turn out, under their queues'
// locks, to be known or possibly forgotten. It returns what it saw.
//
// They are blocked until Review. Were they admitted at once, a consumer could run one before its
// predecessor from another topic had been stored.
func (o *Operator) Repair(ctx context.Context, a Action, missed []Missed) (k Knowledge, err error) {
	queues := column(missed, func(m Missed) int64 { return m.QueueID })
	err = o.transact(ctx, func(op operation) error {
		if err := op.exec(ctx, lockSQL, a.Group, queues); err != nil {
			return err
		}
		if k, err = know(ctx, op, a.Group, Identities(missed)); err != nil {
			return err
		}
		var lacking []decision
		for i, m := range missed {
			if known := k.Events[i]; !known.Has() && !k.Forgotten(m.Time) {
				m.ID = known.ID
				lacking = append(lacking, &admit.Decision{Event: m.Event, Answer: admit.Block, Dead: m.Unreadable})
			}
		}
		audits, err := op.record(ctx, a, "repair", pending, column(lacking, func(d decision) subject { return subject{ID: d.ID, Type: d.Type} })...)
		if err != nil {
			return err
		}

		store, b := o.viewer.StoreOf(a.Group), &batch{schema: op.schema}
		ids := column(lacking, func(d decision) string { return d.ID })
		b.add(turnedUpSQL, a.Group, ids)
		b.add(markRepairSQL, a.Group, ids, audits)
		store.addEvents(b, repairSQL, lacking)
		store.addDead(b, lacking)
		b.add(reviewLaterSQL, column(lacking, func(d decision) int64 { return d.QueueID }))
		b.add(settleSQL, queues)
		return store.send(ctx, op.conn, &b.Batch, operatorTimeout)
	})
	return k, err
}

const (
	acceptSQL   = `UPDATE {{schema}}.losses SET accepted = true WHERE group_name = $1 AND NOT accepted RETURNING ` + LossColumns
	repairedSQL = `UPDATE {{schema}}.losses SET accepted = true WHERE group_name = $1 AND NOT accepted
		AND topic = $2 AND kafka_partition = $3::integer AND topic_id = $4 AND cause = $5 AND from_offset >= $6::bigint AND to_offset <= $7::bigint`
)

// AcceptLosses ends the alarm for all the group's stored losses, and returns them as merge has joined them.
func (o *Operator) AcceptLosses(ctx context.Context, a Action, merge func([]Loss) []Loss) (accepted []Loss, err error) {
	err = o.transact(ctx, func(op operation) error {
		losses, err := readIn(ctx, op, ScanLoss, acceptSQL, a.Group)
		if err != nil {
			return err
		}
		accepted = merge(losses)
		_, err = op.record(ctx, a, "accept-loss", "accepted", column(accepted, func(l Loss) subject { return subject{Type: l.String()} })...)
		return err
	})
	if err != nil {
		return nil, err
	}
	return accepted, nil
}

// EndLoss ends the alarm for a loss whose records have all been repaired.
func (o *Operator) EndLoss(ctx context.Context, a Action, l Loss) error {
	return o.transact(ctx, func(op operation) error {
		ended, err := op.execCounting(ctx, repairedSQL, a.Group, l.Topic, l.Partition, l.TopicID, string(l.Cause), l.From, l.To)
		if ended > 0 {
			_, err = op.record(ctx, a, "accept-loss", "repaired", subject{Type: l.String()})
		}
		return err
	})
}

// Stray is a dead letter in Kafka.
type Stray struct {
	ID, Type string
	// Topic, Partition and Offset are its place in the dead-letter topic, and Ends
	// is where that topic ended, by partition, when the redrive began.
	Topic     string
	Partition int32
	Offset    int64
	Ends      []int64
}

const (
	redrivenSQL = `SELECT EXISTS (SELECT FROM {{schema}}.redrives
		WHERE event_id = $1 AND group_name = $2 AND topic = $3 AND $5::bigint < ends[$4::integer + 1])`
	// A second operator waits here for the first, and then finds the letter covered.
	markRedrivenSQL = `INSERT INTO {{schema}}.redrives AS r (event_id, group_name, topic, ends) VALUES ($1, $2, $3, $6::bigint[])
		ON CONFLICT (event_id, group_name, topic) DO UPDATE SET ends = excluded.ends
		WHERE $5::bigint >= coalesce(r.ends[$4::integer + 1], 0)`
)

// Redriven reports whether an earlier redrive has covered the letter.
func (v *Viewer) Redriven(ctx context.Context, group string, l Stray) (bool, error) {
	return only(read(ctx, v, pgx.RowTo[bool], redrivenSQL, l.ID, group, l.Topic, l.Partition, l.Offset))
}

// Redrive calls send unless an earlier redrive has covered the letter, and records
// that it did. The record is written first, so a role that may not write it sends
// nothing, and committed last, so a crash repeats a letter instead of losing it.
func (o *Operator) Redrive(ctx context.Context, a Action, l Stray, send func(context.Context) error) (sent bool, err error) {
	err = o.transact(ctx, func(op operation) error {
		marked, err := op.execCounting(ctx, markRedrivenSQL, l.ID, a.Group, l.Topic, l.Partition, l.Offset, l.Ends)
		if sent = marked > 0; !sent {
			return err
		}
		if _, err := op.record(ctx, a, "redrive", "sent", subject{ID: l.ID, Type: l.Type}); err != nil {
			return err
		}
		return send(ctx)
	})
	return sent && err == nil, err
}
