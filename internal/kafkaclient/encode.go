package kafkaclient

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Encoder copies messages into records, which it carves out of a few large
// allocations. The zero value is ready.
type Encoder struct {
	text     []byte
	headers  []sarama.RecordHeader
	pointers []*sarama.RecordHeader
	used     int // bytes of text handed out since Reset
}

// Reset lets the Encoder overwrite the records that it has made.
func (e *Encoder) Reset() {
	e.text, e.headers, e.pointers, e.used = e.text[:0], e.headers[:0], e.pointers[:0], 0
}

// Cap is the size of the memory that Reset keeps for text.
func (e *Encoder) Cap() int { return cap(e.text) }

// Encode returns msg as a record, and an upper bound of its size in a batch.
func (e *Encoder) Encode(msg *message.Message) (record sarama.Record, size int) {
	if need := len(msg.Metadata) + 1; cap(e.headers)-len(e.headers) < need {
		room := max(need, 2*cap(e.headers))
		e.headers, e.pointers = make([]sarama.RecordHeader, 0, room), make([]*sarama.RecordHeader, 0, room)
	}
	first, used := len(e.headers), e.used
	if msg.UUID != "" {
		e.header(UUIDHeader, msg.UUID)
	}
	repeats := false
	for name, value := range msg.Metadata {
		if strings.IndexByte(name, 0) >= 0 {
			repeats = true
		} else if sent(msg, name) {
			e.header(name, value)
		}
	}
	if repeats {
		e.repeatedHeaders(msg, first)
	}
	if key := keyOf(msg.Metadata); key != "" {
		record.Key = carve(e, key)
	}
	if msg.Payload != nil {
		record.Value = carve(e, msg.Payload)
	}
	record.Headers = e.pointers[first:len(e.pointers):len(e.pointers)]
	return record, e.used - used + 32 + 8*len(record.Headers)
}

func sent(msg *message.Message, name string) bool {
	return !describesRecord(name) && (name != UUIDHeader || msg.UUID == "")
}

// repeatedHeaders adds the earlier values of repeated names, in order and ahead
// of the headers from first on, which hold the last values.
func (e *Encoder) repeatedHeaders(msg *message.Message, first int) {
	type repeat struct {
		name, value string
		index       int
	}
	var repeats []repeat
	for key, value := range msg.Metadata {
		if strings.IndexByte(key, 0) < 0 {
			continue
		}
		r := repeat{name: key, value: value, index: len(msg.Metadata)}
		if at := strings.LastIndex(key, transport.RepeatSeparator); at >= 0 {
			_, exists := msg.Metadata[key[:at]]
			if index, err := strconv.Atoi(key[at+len(transport.RepeatSeparator):]); exists && err == nil {
				r.name, r.index = key[:at], index
			}
		}
		if sent(msg, r.name) {
			repeats = append(repeats, r)
		}
	}
	slices.SortFunc(repeats, func(a, b repeat) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.index, b.index)) })
	last := slices.Clone(e.pointers[first:])
	for _, r := range repeats {
		e.header(r.name, r.value)
	}
	copy(e.pointers[first:], e.pointers[first+len(last):])
	copy(e.pointers[first+len(repeats):], last)
}

func keyOf(metadata message.Metadata) string {
	if key, ok := metadata[transport.KeyMetadata]; ok {
		return key
	}
	return envelope.Record{Headers: metadata}.Header(envelope.HeaderAggregateID)
}

func (e *Encoder) header(name, value string) {
	e.headers = append(e.headers, sarama.RecordHeader{Key: carve(e, name), Value: carve(e, value)})
	e.pointers = append(e.pointers, &e.headers[len(e.headers)-1])
}

// carve returns a copy of s that is never nil, since nil goes out as null.
func carve[S ~string | ~[]byte](e *Encoder, s S) []byte {
	if e.text == nil || cap(e.text)-len(e.text) < len(s) {
		e.text = make([]byte, 0, max(len(s), 1024, min(2*cap(e.text), 2<<20)))
	}
	start := len(e.text)
	e.text = append(e.text, s...)
	e.used += len(s)
	return e.text[start:len(e.text):len(e.text)]
}
