package inboxdb

import (
	"bytes"
	"time"

	"github.com/kazmaps/eventkit/envelope"
)

// RecordColumns are the columns of events that a RecordRow reads.
const RecordColumns = `topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers`

// RecordRow is a record as it is scanned.
type RecordRow struct {
	record  envelope.Record
	time    *time.Time
	headers []byte
}

// Targets returns where to scan RecordColumns.
func (r *RecordRow) Targets() []any {
	return []any{&r.record.Topic, &r.record.Partition, &r.record.Offset, &r.time, &r.record.Key, &r.record.Value, &r.headers}
}

// Record returns what was scanned last.
func (r *RecordRow) Record() envelope.Record {
	record := r.record
	record.Time = utc(r.time)
	record.Headers = splitHeaders(r.headers)
	return record
}

// asStored returns a record as it would be read back, and the size of its payload and headers. It
// shares no memory with the fetch that it came in.
func asStored(r envelope.Record) (_ envelope.Record, size int) {
	headers := joinHeaders(r.Headers)
	r.Key, r.Value = bytes.Clone(r.Key), bytes.Clone(r.Value)
	r.Headers = splitHeaders(headers)
	r.Time = utc(storableTime(r.Time)).Truncate(time.Microsecond)
	return r, len(r.Value) + len(headers)
}

// storableTime returns nil for a timestamp that is unset, or so wild that Postgres might refuse
// it, and with it the record.
func storableTime(t time.Time) *time.Time {
	if t.Year() < 1970 || t.Year() > 9999 {
		return nil
	}
	return &t
}
