package inboxdb

import (
	"encoding/binary"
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
	record.Headers = SplitHeaders(r.headers)
	return record
}

// JoinHeaders returns the column record_headers. Headers may hold any bytes, so JSON would not
// do, and one statement could not take an array for each of many events.
func JoinHeaders(headers map[string]string) []byte {
	size := 0
	for name, value := range headers {
		size += 8 + len(name) + len(value)
	}
	joined := make([]byte, 0, size)
	for name, value := range headers {
		for _, part := range [...]string{name, value} {
			joined = binary.BigEndian.AppendUint32(joined, uint32(len(part))) //nolint:gosec // Postgres holds 1 GB at most
			joined = append(joined, part...)
		}
	}
	return joined
}

// SplitHeaders reads the column record_headers, as far as it is whole.
func SplitHeaders(joined []byte) map[string]string {
	text := string(joined)
	headers := make(map[string]string, 12)
	at := 0
	next := func() (string, bool) {
		if len(text)-at < 4 {
			return "", false
		}
		size := int(binary.BigEndian.Uint32(joined[at:]))
		if size > len(text)-at-4 {
			return "", false
		}
		at += 4 + size
		return text[at-size : at], true
	}
	for {
		name, _ := next()
		value, whole := next()
		if !whole {
			return headers
		}
		headers[name] = value
	}
}

// storableTime returns nil for a timestamp that is unset, or so wild that Postgres might refuse
// it, and with it the record.
func storableTime(t time.Time) *time.Time {
	if t.Year() < 1970 || t.Year() > 9999 {
		return nil
	}
	return &t
}
