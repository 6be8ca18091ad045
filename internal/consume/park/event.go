package park

import (
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/order"
)

// Event is a record with the facts under which it is filed.
type Event struct {
	ID, Aggregate, Type, CorrelationID string
	Major                              int
	LockID                             int64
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
		Major: rt.Major, LockID: LockID(group, aggregate), Handler: rt.Handler, Position: rt.Position, Record: r,
	}
}

// Undecoded files a record whose payload nobody here can decode. If only that payload
// names its aggregate, it shares a lock with the like records of its partition, so
// that they later run in their order. Records that could be decoded do not wait for them.
func (e *Event) Undecoded(group string) {
	if r := e.Record; e.Aggregate == e.ID && len(r.Key) == 0 && r.Offset >= 0 {
		e.LockID = LockID(group, fmt.Sprint("\x00", r.Topic, "\x00", r.Partition))
	}
}

// Place is where the event stands for the waiting rule.
func (e Event) Place() order.Place {
	return order.Place{Position: e.Position, Topic: e.Record.Topic, Partition: e.Record.Partition, Offset: e.Record.Offset}
}

// Stored is a parked event as it is read back.
type Stored struct {
	Stamp
	ID            string
	LockID        int64
	CorrelationID string
	Record        envelope.Record
	// Spare is the same event in a lower version, if the group has had that too.
	Spare *envelope.Record
	// Orphan is a job whose lease has run out.
	Orphan bool
}

// Stamp says when an event was parked, in two ways: a failover can set the sequence
// back, and an administrator the clock.
type Stamp struct {
	Seq int64
	At  time.Time
}

// Covers reports whether the event with the other stamp was parked no later.
// The zero Stamp is that of an event which is not parked.
func (s Stamp) Covers(other Stamp) bool {
	return other.Seq != 0 && other.Seq <= s.Seq && !other.At.After(s.At)
}

// StoredColumns are the columns of the parked table that ScanStored reads.
const StoredColumns = `seq, parked_at, event_id, lane, correlation_id, topic, kafka_partition, kafka_offset,
	record_time, record_key, record_value, record_headers, spare`

// ScanStored reads StoredColumns, then any further columns into more.
func ScanStored(row pgx.Row, more ...any) (Stored, error) {
	var (
		s              Stored
		at             *time.Time
		headers, spare [][]byte
	)
	r := &s.Record
	err := row.Scan(append([]any{
		&s.Seq, &s.At, &s.ID, &s.LockID, &s.CorrelationID, &r.Topic, &r.Partition, &r.Offset, &at, &r.Key, &r.Value, &headers, &spare,
	}, more...)...)
	if at != nil {
		r.Time = at.UTC()
	}
	r.Headers = unflatten(headers)
	if err == nil && len(spare) >= 4 {
		s.Spare = &envelope.Record{Topic: string(spare[0]), Time: r.Time, Key: r.Key, Value: spare[3], Headers: unflatten(spare[4:])}
		_, err = fmt.Sscan(string(spare[1])+" "+string(spare[2]), &s.Spare.Partition, &s.Spare.Offset)
	}
	return s, err
}

func unflatten(flat [][]byte) map[string]string {
	headers := make(map[string]string, len(flat)/2)
	for i := 0; i+1 < len(flat); i += 2 {
		headers[string(flat[i])] = string(flat[i+1])
	}
	return headers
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
