package outboxdb

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

// State says why a row is still in the outbox.
type State string

// The states of a row.
const (
	// Pending rows have not failed; they wait for the relay.
	Pending State = "pending"
	// Rejected rows are refused by a broker that takes others. The relay keeps trying.
	Rejected State = "rejected"
	// Retrying rows failed in a way that an outage could explain as well.
	Retrying State = "retrying"
	// Waiting rows are behind a rejected or retrying row of their aggregate.
	Waiting State = "waiting"
)

// Row describes one pending record, without its payload.
type Row struct {
	ID                                                             int64
	Service, Topic, EventType, EventID, AggregateID, CorrelationID string
	AddedAt                                                        time.Time
	Age                                                            time.Duration
	ValueBytes                                                     int
	State                                                          State
	// MayHaveArrived is set only by Discard. It says that the broker may have the event from an earlier send.
	MayHaveArrived bool
	// The rest is zero unless the row is Rejected or Retrying. Error is arbitrary bytes.
	Attempts int
	RetryAt  time.Time
	Error    string
}

// Filter selects rows. Zero fields select everything.
type Filter struct {
	Service, EventType, AggregateID string
	// Match is an event id or a correlation id. Mention may also be an aggregate id.
	Match, Mention string
	// IDs are row ids.
	IDs []int64
	// Failed keeps only Rejected and Retrying rows.
	Failed bool
	State  State
	// AfterID pages: it is the last ID of the page before.
	AfterID int64
	// Limit is 100 by default. Retry ignores it.
	Limit int
}

var stateConditions = map[State]string{
	Pending:  "(f.row_id IS NULL OR o.id < f.row_id)",
	Rejected: "o.id = f.row_id AND f.rejected",
	Retrying: "o.id = f.row_id AND NOT f.rejected",
	Waiting:  "o.id > f.row_id",
}

// where returns conditions on outbox o and outbox_failures f.
func (f Filter) where() *query.Where {
	c := &query.Where{}
	c.AddText("o.service = ?", f.Service)
	c.AddText("o.event_type = ?", f.EventType)
	c.AddText("o.aggregate_id = ?", f.AggregateID)
	c.AddText("? IN (o.event_id, o.correlation_id)", f.Match)
	c.AddText("? IN (o.event_id, o.correlation_id, o.aggregate_id)", f.Mention)
	if len(f.IDs) > 0 {
		c.Add("o.id = ANY (?::bigint[])", f.IDs)
	}
	if f.AfterID > 0 {
		c.Add("o.id > ?", f.AfterID)
	}
	if f.Failed {
		c.And("o.id = f.row_id")
	}
	if f.State != "" {
		c.And(cmp.Or(stateConditions[f.State], "false"))
	}
	return c
}

// isText reports whether a text column can hold s.
func isText(s string) bool { return utf8.ValidString(s) && !strings.ContainsRune(s, 0) }

const (
	rowColumns = `o.id, o.service, o.topic, o.event_type, o.event_id, o.aggregate_id, o.correlation_id, o.added_at,
       greatest(date_part('epoch', now() - o.added_at), 0), octet_length(o.value),
       f.row_id, f.rejected, f.attempts, f.retry_at, f.error`
	joinFailures = `LEFT JOIN {{schema}}.outbox_failures f ON f.aggregate_id = o.aggregate_id AND f.service = o.service`

	selectRows = `SELECT ` + rowColumns + ` FROM {{schema}}.outbox o ` + joinFailures + ` WHERE %s ORDER BY o.id LIMIT %d`
)

// List returns the rows that f selects, in the order of their ids.
func (s Store) List(ctx context.Context, f Filter) ([]Row, error) {
	limit, err := query.PageSize(f.Limit)
	if err != nil {
		return nil, err
	}
	w := f.where()
	return collect(ctx, s, "listing the outbox", scanRow, fmt.Sprintf(selectRows, w, limit), w.Args...)
}

// Find returns the first hundred rows whose event id or correlation id is id.
func (s Store) Find(ctx context.Context, id string) ([]Row, error) {
	if id == "" {
		return nil, nil
	}
	return s.List(ctx, Filter{Match: id})
}

func scanRow(row pgx.CollectableRow) (Row, error) { return scanRowAnd(row) }

// scanRowAnd scans rowColumns, and the columns after them into more.
func scanRowAnd(row pgx.CollectableRow, more ...any) (Row, error) {
	var (
		r        Row
		age      float64
		failedID *int64
		rejected *bool
		attempts *int
		retryAt  *time.Time
		cause    []byte
	)
	targets := []any{
		&r.ID, &r.Service, &r.Topic, &r.EventType, &r.EventID, &r.AggregateID, &r.CorrelationID, &r.AddedAt,
		&age, &r.ValueBytes, &failedID, &rejected, &attempts, &retryAt, &cause,
	}
	if err := row.Scan(append(targets, more...)...); err != nil {
		return r, err
	}
	r.Age = seconds(age)
	switch {
	case failedID == nil || r.ID < *failedID:
		r.State = Pending
	case r.ID > *failedID:
		r.State = Waiting
	default:
		r.State = Retrying
		r.Attempts = *attempts
		r.RetryAt = *retryAt
		r.Error = string(cause)
		if *rejected {
			r.State = Rejected
		}
	}
	return r, nil
}

// Headed is a pending or scheduled event with the headers of its record, and without its payload.
type Headed struct {
	EventID, EventType, CorrelationID string
	Record                            envelope.Record
}

const selectHeaders = `
(SELECT event_id, event_type, correlation_id, topic, added_at, headers
 FROM {{schema}}.outbox WHERE $1::text IN (event_id, correlation_id) ORDER BY id LIMIT $2::integer)
UNION ALL
(SELECT event_id, event_type, correlation_id, topics[1], due_at, header_sets[1]
 FROM {{schema}}.outbox_scheduled WHERE $1::text IN (event_id, correlation_id) ORDER BY id LIMIT $2::integer)`

// Headers returns the pending and the scheduled events, up to limit of each, whose event id or correlation id is id.
func (s Store) Headers(ctx context.Context, id string, limit int) ([]Headed, error) {
	return collect(ctx, s, "reading the outbox's headers", func(row pgx.CollectableRow) (Headed, error) {
		var encoded []byte
		h := Headed{Record: envelope.Record{Offset: -1, Headers: map[string]string{}}}
		err := row.Scan(&h.EventID, &h.EventType, &h.CorrelationID, &h.Record.Topic, &h.Record.Time, &encoded)
		_ = DecodeHeaders(string(encoded), h.Record.Headers) // as many as can be read
		return h, err
	}, selectHeaders, query.Sendable(id), limit)
}
