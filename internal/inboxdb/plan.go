package inboxdb

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// This file has the statements that write what package admit has decided. Their plans are kept, also
// those made while a table was empty. So a join is by "= ANY", which can only be a look-up in an index.

const (
	// A topic's name has no space.
	reviewEventsSQL = `UPDATE {{schema}}.events e
		SET admission = n.admission, place = nullif(n.place, 0), own_queue = nullif(n.own_queue, 0),
			awaited_id = nullif(n.awaited_id, ''), awaited_topic = nullif(n.awaited_topic, ''), drained = string_to_array(n.drained, ' ')
		FROM unnest($2::text[], $3::text[], $4::bigint[], $5::bigint[], $6::text[], $7::text[], $8::text[])
			AS n (id, admission, place, own_queue, awaited_id, awaited_topic, drained)
		WHERE e.event_id = ANY (ARRAY[n.id COLLATE "C"]) AND (e.group_name = $1) IS TRUE`
	lengthenSQL = `SELECT {{schema}}.inbox_lengthen($1::bigint[], $2::bigint[], $3::text[])`
	// The row is still there if its event was discarded and forgotten while it ran.
	ownQueuesSQL = `INSERT INTO {{schema}}.queues (group_name, queue_id, parent_id, first_place, last_place)
		SELECT $1, id, parent, place, place FROM unnest($2::bigint[], $3::bigint[], $4::bigint[]) AS n (id, parent, place)
		ON CONFLICT (queue_id) DO UPDATE SET parent_id = excluded.parent_id, first_place = excluded.first_place, last_place = excluded.last_place`

	skipSQL = `INSERT INTO {{schema}}.inbox AS c (group_name, event_id, outcome, type_hash, aggregate_hash)
		SELECT $1, id, 'skipped', nullif(type_hash, 0), nullif(aggregate_hash, 0)
		FROM unnest($2::text[], $3::integer[], $4::integer[]) AS n (id, type_hash, aggregate_hash)
		ON CONFLICT (event_id, group_name) DO UPDATE SET outcome = excluded.outcome WHERE c.outcome = 'absent'`
	rediscardSQL = `UPDATE {{schema}}.inbox SET outcome = 'discarded' WHERE event_id = ANY ($2::text[]) AND group_name = $1 AND outcome = 'rediscard'`
	absentSQL    = `INSERT INTO {{schema}}.inbox AS c (group_name, event_id, outcome) SELECT DISTINCT $1::text, unnest($2::text[]), 'absent'
		ON CONFLICT (event_id, group_name) DO UPDATE SET outcome = 'discarded' WHERE c.outcome = 'rediscard'`
	turnedUpSQL = `DELETE FROM {{schema}}.inbox WHERE event_id = ANY ($2::text[]) AND group_name = $1 AND outcome = 'absent'`
	// A topic that a typed handler of the group has is not new to it.
	movedSQL = `UPDATE {{schema}}.handlers h SET moved_to = $3, moved_at = now() WHERE group_name = $1 AND event_type = $2
		AND NOT EXISTS (SELECT FROM {{schema}}.handlers WHERE group_name = $1 AND event_type = $2 AND topic = $3)`

	spareSQL = `INSERT INTO {{schema}}.spares VALUES ($2, $1, $3, $4::integer, $5::bigint, $6::bytea, $7::bytea) ON CONFLICT DO NOTHING`
	// The lower copy may be dead, or repaired. Its higher copy starts afresh, but keeps the repair.
	supersedeSQL = `WITH lower AS (DELETE FROM {{schema}}.events WHERE event_id = $2 AND group_name = $1 RETURNING *),
			revived AS (UPDATE {{schema}}.failures SET state = 'ready', due_at = NULL, dead_at = NULL WHERE event_id = $2 AND group_name = $1)
		INSERT INTO {{schema}}.spares SELECT event_id, group_name, topic, kafka_partition, kafka_offset, record_value, record_headers FROM lower
		ON CONFLICT DO NOTHING`
	passedSQL = `INSERT INTO {{schema}}.losses AS l (group_name, topic, kafka_partition, topic_id, cause, from_offset, to_offset)
		SELECT group_name, topic, kafka_partition, topic_id, '` + string(Passed) + `', $4::bigint, $5::bigint
		FROM {{schema}}.positions WHERE group_name = $1 AND topic = $2 AND kafka_partition = $3::integer ` + widenLoss
)

// addPlan adds a plan's statements to b. It may send the first of them, as storeEvents does.
func (in *Intake) addPlan(ctx context.Context, b *batch, plan admit.Plan, a *Acceptance) error {
	s := in.store
	var stored, skipped, lost []*admit.Decision
	var rediscarded, turnedUp []string
	for _, d := range plan.Arrivals {
		r := d.Record
		switch {
		case d.Rediscards:
			rediscarded = append(rediscarded, d.ID)
		case d.Answer == admit.Spare:
			b.add(spareSQL, s.group, d.ID, r.Topic, r.Partition, r.Offset, r.Value, joinHeaders(r.Headers))
		case d.Answer == admit.Skip:
			skipped = append(skipped, d)
		case d.Answer == admit.Lose:
			lost = append(lost, d)
		case d.Answer.Stores():
			stored = append(stored, d)
		}
		if d.Supersedes {
			b.add(supersedeSQL, s.group, d.ID)
		}
		if d.Answer.Stores() && in.Facts.Known[d.ID].Status == admit.Absent {
			turnedUp = append(turnedUp, d.ID)
		}
	}

	if err := in.storeEvents(ctx, b, stored); err != nil {
		return err
	}
	s.addDead(b, stored)
	s.addQueues(b, plan, a)
	s.addAbsences(b, slices.Concat(stored, plan.Reviewed))
	s.addLosses(b, lost)
	if len(skipped) > 0 {
		b.add(skipSQL, s.group,
			column(skipped, func(d *admit.Decision) string { return d.ID }),
			column(skipped, func(d *admit.Decision) int32 { return d.TypeHash }),
			column(skipped, func(d *admit.Decision) int32 { return d.AggregateHash }))
	}
	if len(rediscarded) > 0 {
		b.add(rediscardSQL, s.group, rediscarded)
	}
	if len(turnedUp) > 0 {
		b.add(turnedUpSQL, s.group, turnedUp)
	}
	return nil
}

type decision = *admit.Decision

func (s *Store) addReviewed(b *batch, events []decision) {
	b.add(reviewEventsSQL, s.group,
		column(events, func(d decision) string { return d.ID }),
		column(events, admission),
		column(events, func(d decision) int64 { return d.Place }),
		column(events, func(d decision) int64 { return d.OwnQueue }),
		column(events, func(d decision) string { return d.Awaited.ID }),
		column(events, func(d decision) string { return d.Awaited.Topic }),
		column(events, func(d decision) string { return strings.Join(d.Drained, " ") }))
}

// addQueues writes the queues, but for those that are accepted.
func (s *Store) addQueues(b *batch, plan admit.Plan, a *Acceptance) {
	if ids := slices.DeleteFunc(slices.Collect(maps.Keys(plan.Queues)), a.Has); len(ids) > 0 {
		b.add(lengthenSQL, ids,
			column(ids, func(id int64) int64 { return plan.Queues[id].LastPlace }),
			column(ids, func(id int64) string { return admittedColumn(plan.Queues[id]) }))
	}
	if events := unordered(plan); len(events) > 0 {
		b.add(ownQueuesSQL, s.group, ownQueues(plan),
			column(events, func(d decision) int64 { return d.QueueID }),
			column(events, func(d decision) int64 { return d.Place }))
	}
}

func admittedColumn(q admit.Queue) string {
	admitted, _ := json.Marshal(q.Admitted) // a map of names to numbers cannot fail
	return string(admitted)
}

func unordered(plan admit.Plan) []decision {
	return slices.DeleteFunc(slices.Concat(plan.Arrivals, plan.Reviewed), func(d decision) bool { return d.OwnQueue == 0 })
}

func ownQueues(plan admit.Plan) []int64 {
	return column(unordered(plan), func(d decision) int64 { return d.OwnQueue })
}

// addAbsences records the predecessors that never came, and notes a type that seems to have moved to another topic.
func (s *Store) addAbsences(b *batch, events []decision) {
	var ids []string
	topics := map[string]string{}
	for _, d := range events {
		for _, entry := range d.Absent {
			ids = append(ids, entry.ID)
			topics[entry.Type] = entry.Topic
		}
	}
	if len(ids) > 0 {
		b.add(absentSQL, s.group, ids)
	}
	for _, eventType := range slices.Sorted(maps.Keys(topics)) {
		b.add(movedSQL, s.group, eventType, topics[eventType])
	}
}

// addLosses records, for each partition, the stretch from its first lost record to its last.
func (s *Store) addLosses(b *batch, lost []decision) {
	type stretch struct{ from, to int64 }
	stretches := map[transport.Partition]stretch{}
	for _, d := range lost {
		p := transport.Partition{Topic: d.Record.Topic, ID: d.Record.Partition}
		st, begun := stretches[p]
		if !begun {
			st.from = d.Record.Offset
		}
		st.to = d.Record.Offset + 1
		stretches[p] = st
	}
	for p, st := range stretches {
		b.add(passedSQL, s.group, p.Topic, p.ID, st.from, st.to)
	}
}
