package outbox

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"net/url"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/wire/order"
)

const (
	// addOne is outbox_append for the usual case of one record and no idempotency key, at about
	// half the cost. The row's id is drawn from the upsert's result, and so under its lock.
	addOne = `
WITH locked AS (
    INSERT INTO {{schema}}.outbox_aggregates AS a (service, aggregate_id, position, latest, previous)
    VALUES ($1, $2, {{schema}}.outbox_position(0), $3, $10)
    ON CONFLICT (service, aggregate_id) DO UPDATE
    SET position = greatest(a.position + 1, excluded.position), added_at = excluded.added_at,
        previous = {{schema}}.outbox_next_previous(a.latest, a.previous, $11, $12, $13),
        latest = {{schema}}.outbox_next_latest(a.latest, a.previous, excluded.latest, $11, $12, $13)
    RETURNING service, aggregate_id, position, previous
)
INSERT INTO {{schema}}.outbox (service, aggregate_id, position, after, topic, event_id, event_type, correlation_id, headers, value)
SELECT service, aggregate_id, position, split_part(previous, '#', 1), $4, $5, $6, $7, $8, $9 FROM locked`

	addMany = `SELECT {{schema}}.outbox_append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)`
)

// afterEntry is how later events of the aggregate will name e, after a separator.
func (e entry) afterEntry() string {
	return "&" + order.FormatAfter([]order.Entry{{Type: e.eventType(), ID: e.id(), Topic: e.records[0].Topic}})
}

// stamp lets outbox_next_latest tell whether e may be a repeat. The time finds an Event that
// is added again, however late; the hash finds a new Event that was given a recent one's id.
type stamp struct{ label, hash, occurred string }

func (e entry) stamp() stamp {
	var hash [4]byte
	binary.BigEndian.PutUint32(hash[:], crc32.ChecksumIEEE([]byte(e.id())))
	return stamp{
		label:    "&" + url.QueryEscape(e.eventType()) + "=",
		hash:     base64.RawStdEncoding.EncodeToString(hash[:])[:5],
		occurred: e.occurredAt.UTC().Format("20060102150405.000000000"),
	}
}

func (s stamp) String() string { return "#" + s.hash + "#" + s.label + s.occurred }

// keySeconds rounds keyLife up.
func (e entry) keySeconds() int64 {
	return int64(e.keyLife/time.Second) + min(int64(e.keyLife%time.Second), 1)
}

// insertion returns the one statement that stores entries.
func (o *Outbox) insertion(entries []entry) (sql string, args []any) {
	if e := entries[0]; len(entries) == 1 && len(e.records) == 1 && e.keyLife == 0 {
		r, stamp := e.records[0], e.stamp()
		return o.addOne, []any{
			o.config.Service, e.aggregate(), e.afterEntry(), r.Topic, e.id(), e.eventType(),
			e.header(envelope.HeaderCorrelationID), outboxdb.EncodeHeaders(r.Headers), r.Value,
			stamp.String(), stamp.label, stamp.hash, stamp.occurred,
		}
	}

	// All callers lock aggregates in this order, so two single calls cannot deadlock.
	aggregates := make([]string, len(entries))
	for i, e := range entries {
		aggregates[i] = e.aggregate()
	}
	slices.Sort(aggregates)
	aggregates = slices.Compact(aggregates)

	var (
		slots, keySeconds                                      []int64
		afterEntries, stamps, topics, ids, types, correlations []string
		headers, values                                        [][]byte
	)
	for _, e := range entries {
		slot, _ := slices.BinarySearch(aggregates, e.aggregate())
		afterEntry, stamp := e.afterEntry(), e.stamp().String()
		for _, r := range e.records {
			slots = append(slots, int64(slot)+1)
			afterEntries = append(afterEntries, afterEntry)
			keySeconds = append(keySeconds, e.keySeconds())
			stamps = append(stamps, stamp)
			topics = append(topics, r.Topic)
			ids = append(ids, e.id())
			types = append(types, e.eventType())
			correlations = append(correlations, e.header(envelope.HeaderCorrelationID))
			headers = append(headers, outboxdb.EncodeHeaders(r.Headers))
			values = append(values, r.Value)
			afterEntry = "" // marks the other schemas of one event
		}
	}
	return o.addMany, []any{o.config.Service, aggregates, slots, afterEntries, stamps, keySeconds, topics, ids, types, correlations, headers, values}
}
