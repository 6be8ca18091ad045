package park

import (
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/order"
	"github.com/kazmaps/eventkit/internal/route"
)

// Event is a record with the facts under which it is filed.
type Event struct {
	ID, Aggregate, Type, CorrelationID string
	Major                              int
	Lane                               int64
	Handler                            route.Key
	Position                           order.Position
	Record                             envelope.Record
}

// File returns the facts of a routed record. fromPayload is the aggregate that
// the decoded payload names, if it was decoded.
func File(group string, r envelope.Record, rt route.Route, fromPayload string) Event {
	aggregate := r.Aggregate(rt.Envelope, fromPayload)
	return Event{
		ID: rt.Envelope.ID, Aggregate: aggregate, Type: rt.Envelope.Type, CorrelationID: rt.Envelope.CorrelationID,
		Major: rt.Major, Lane: Lane(group, aggregate), Handler: rt.Handler, Position: rt.Position, Record: r,
	}
}

// Place is where the event stands for the waiting rule.
func (e Event) Place() order.Place {
	return order.Place{Position: e.Position, Topic: e.Record.Topic, Partition: e.Record.Partition, Offset: e.Record.Offset}
}

// Stored is a parked event as it is read back.
type Stored struct {
	Seq           int64
	ID            string
	Lane          int64
	CorrelationID string
	Record        envelope.Record
}

// StoredColumns are the columns of the parked table that ScanStored reads.
const StoredColumns = `seq, event_id, lane, correlation_id, topic, kafka_partition, kafka_offset,
	record_time, record_key, record_value, record_headers`

// ScanStored reads StoredColumns, then any further columns into more.
func ScanStored(row pgx.Row, more ...any) (Stored, error) {
	var (
		s       Stored
		at      *time.Time
		headers [][]byte
	)
	r := &s.Record
	err := row.Scan(append([]any{
		&s.Seq, &s.ID, &s.Lane, &s.CorrelationID, &r.Topic, &r.Partition, &r.Offset, &at, &r.Key, &r.Value, &headers,
	}, more...)...)
	if at != nil {
		r.Time = at.UTC()
	}
	r.Headers = make(map[string]string, len(headers)/2)
	for i := 0; i+1 < len(headers); i += 2 {
		r.Headers[string(headers[i])] = string(headers[i+1])
	}
	return s, err
}

func scanStored(row pgx.CollectableRow) (Stored, error) { return ScanStored(row) }

func flatten(headers map[string]string) [][]byte {
	flat := make([][]byte, 0, 2*len(headers))
	for name, value := range headers {
		flat = append(flat, []byte(name), []byte(value))
	}
	return flat
}

// storableTime returns nil for a timestamp that is unset, or so wild that
// Postgres might refuse it and with it the record.
func storableTime(t time.Time) *time.Time {
	if t.Year() < 1970 || t.Year() > 9999 {
		return nil
	}
	return &t
}
