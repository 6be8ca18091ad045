package admin

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	statement "github.com/kazmaps/eventkit/internal/schema/query"
)

// Stored is an event that a database holds whole: in its outbox, scheduled, or parked.
type Stored struct {
	envelope.Envelope
	Topic string
}

const (
	storedSQL = `(SELECT event_id, event_type, correlation_id, topic, added_at, headers, '{}'::bytea[]
			FROM {{schema}}.outbox WHERE $1::text IN (event_id, correlation_id) ORDER BY id LIMIT $2::integer)
		UNION ALL (SELECT event_id, event_type, correlation_id, topic, coalesce(record_time, parked_at), '', record_headers
			FROM {{schema}}.parked WHERE $1::text IN (event_id, correlation_id) ORDER BY seq LIMIT $2::integer)
		UNION ALL (SELECT event_id, event_type, correlation_id, topics[1], due_at, header_sets[1], '{}'
			FROM {{schema}}.outbox_scheduled WHERE $1::text IN (event_id, correlation_id) ORDER BY id LIMIT $2::integer)`
	claimsOfSQL = `SELECT group_name, event_id, outcome, finished_at FROM {{schema}}.inbox WHERE event_id = ANY ($1::text[])`
)

// StoredEvents returns the pending, parked and scheduled events, up to limit of each, that have
// id as their event id or correlation id.
func (s *Store) StoredEvents(ctx context.Context, id string, limit int) ([]Stored, error) {
	return query(ctx, s, scanStored, storedSQL, statement.Sendable(id), limit)
}

func scanStored(row pgx.CollectableRow) (Stored, error) {
	var (
		id, eventType, correlationID string
		at                           time.Time
		encoded                      []byte
		flat                         [][]byte
	)
	r := envelope.Record{Offset: -1, Headers: map[string]string{}}
	if err := row.Scan(&id, &eventType, &correlationID, &r.Topic, &at, &encoded, &flat); err != nil {
		return Stored{}, err
	}
	r.Time = at
	for pair := range slices.Chunk(flat, 2) {
		r.Headers[string(pair[0])] = string(pair[len(pair)-1])
	}
	// The columns say what matters most, whatever the state of the headers.
	_ = outboxdb.DecodeHeaders(string(encoded), r.Headers)
	e, _ := envelope.Read(r)
	e.ID = id
	e.Type = eventType
	e.CorrelationID = correlationID
	return Stored{e, r.Topic}, nil
}

// Claims returns every group's claims of the events.
func (s *Store) Claims(ctx context.Context, ids []string) ([]Claim, error) {
	return query(ctx, s, pgx.RowToStructByPos[Claim], claimsOfSQL, distinct(ids))
}
