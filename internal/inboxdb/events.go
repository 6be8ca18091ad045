package inboxdb

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/schema/query"
	"github.com/kazmaps/eventkit/internal/wire/order"
)

// This file writes new rows of events. The caller holds their queues' locks, and settles those afterwards.

const (
	eventColumns = `group_name, event_id, queue_id, admission, place, own_queue,
		aggregate_id, event_type, major, correlation_id, handler, type_hash, aggregate_hash, outbox, outbox_row,
		awaits, awaits_version, awaited_id, awaited_topic, ` + RecordColumns
	newEvent = `(` + eventColumns + `) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15,
		$16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26)`
	insertEventSQL = `INSERT INTO {{schema}}.events ` + newEvent
)

var eventColumnNames = strings.Fields(strings.ReplaceAll(eventColumns, ",", ""))

// eventRow returns the values of eventColumns.
func (s *Store) eventRow(d decision) []any {
	r := &d.Record
	return []any{
		s.group, d.ID, d.QueueID, admission(d), orNull(d.Place), orNull(d.OwnQueue),
		d.Aggregate, d.Type, d.Major, d.CorrelationID, d.Handler, orNull(d.TypeHash), orNull(d.AggregateHash), d.Position.Outbox, d.Position.Row,
		awaits(d), d.BetterTopic, orNull(d.Awaited.ID), orNull(d.Awaited.Topic),
		r.Topic, r.Partition, r.Offset, orNull(storableTime(r.Time)), r.Key, r.Value, joinHeaders(r.Headers),
	}
}

// orNull returns nil for a zero value.
func orNull[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}

func admission(d decision) string {
	switch d.Answer {
	case admit.Admit:
		return string(admit.Admitted)
	case admit.Late:
		return string(admit.CameLate)
	case admit.Clash:
		return string(admit.Clashed)
	default:
		return string(admit.Blocked)
	}
}

func awaits(d decision) string {
	if d.Answer != admit.Block {
		return ""
	}
	return order.FormatAfter(d.After)
}

// COPY costs a round trip of its own, but far less for each row. It also streams, whereas a
// connection of pgx keeps a statement's arguments in memory until another has as many.
const (
	copyRows  = 8
	copyBytes = 100 << 10
)

func worthCopying(events []decision) bool {
	size := 0
	for _, d := range events {
		size += len(d.Record.Value)
	}
	return len(events) >= copyRows || size >= copyBytes
}

// storeEvents adds a few events to b. More are copied in at once, after what b has so far.
func (in *Intake) storeEvents(ctx context.Context, b *batch, events []decision) error {
	s, conn := in.store, in.conn.Conn()
	if !worthCopying(events) {
		s.addEvents(b, insertEventSQL, events)
		return nil
	}
	if b.Len() > 0 {
		if err := s.send(ctx, conn, &b.Batch, Timeout); err != nil {
			return err
		}
		b.Batch = pgx.Batch{}
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	events = byQueue(events)
	rows := pgx.CopyFromSlice(len(events), func(i int) ([]any, error) { return s.eventRow(events[i]), nil })
	_, err := conn.CopyFrom(ctx, pgx.Identifier{s.schema.String(), "events"}, eventColumnNames, rows)
	return query.LeaveReadOnly(s.pool, err)
}

// byQueue moves each queue's events up to its first. They then share the pages that a lease reads and deletes from.
func byQueue(events []decision) []decision {
	var queues [][]decision
	index := map[int64]int{}
	for _, d := range events {
		at, seen := index[d.QueueID]
		if !seen {
			at = len(queues)
			index[d.QueueID], queues = at, append(queues, nil)
		}
		queues[at] = append(queues[at], d)
	}
	return slices.Concat(queues...)
}

// addEvents takes a statement that ends in newEvent.
func (s *Store) addEvents(b *batch, insertSQL string, events []decision) {
	for _, d := range events {
		b.add(insertSQL, s.eventRow(d)...)
	}
}

// addDead records the failures of those new events that are dead letters from the start.
func (s *Store) addDead(b *batch, events []decision) {
	for _, d := range events {
		if d.Dead != nil {
			f := Failure{EventID: d.ID, State: Dead, Err: d.Dead, Payload: d.Record.Value}
			b.add(failSQL, f.args(s.group)...)
		}
	}
}
