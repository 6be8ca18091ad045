package kafkaclient

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Encoder copies messages into records, which it carves out of a few large
// allocations. The zero value is ready.
type Encoder struct {
	text    []byte
	headers []kgo.RecordHeader
}

// reset lets the Encoder overwrite the records that it has made.
func (e *Encoder) reset() {
	clear(e.headers)
	e.text = e.text[:0]
	e.headers = e.headers[:0]
}

// Encode returns msg as a record, and an upper bound of its size in a batch.
func (e *Encoder) Encode(msg *message.Message) (record kgo.Record, size int) {
	if need := len(msg.Metadata) + 1; cap(e.headers)-len(e.headers) < need {
		e.headers = make([]kgo.RecordHeader, 0, max(need, 2*cap(e.headers)))
	}
	first := len(e.headers)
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
	record.Headers = slices.Clip(e.headers[first:])
	size = 32 + len(record.Key) + len(record.Value)
	for _, h := range record.Headers {
		size += 10 + len(h.Key) + len(h.Value)
	}
	return record, size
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
	last := slices.Clone(e.headers[first:])
	for _, r := range repeats {
		e.header(r.name, r.value)
	}
	copy(e.headers[first:], e.headers[first+len(last):])
	copy(e.headers[first+len(repeats):], last)
}

func keyOf(metadata message.Metadata) string {
	if key, ok := metadata[transport.KeyMetadata]; ok {
		return key
	}
	return envelope.Record{Headers: metadata}.Header(envelope.HeaderAggregateID)
}

func (e *Encoder) header(name, value string) {
	e.headers = append(e.headers, kgo.RecordHeader{Key: name, Value: carve(e, value)})
}

// carve returns a copy of s that is never nil, since nil goes out as null.
func carve[S ~string | ~[]byte](e *Encoder, s S) []byte {
	if e.text == nil || cap(e.text)-len(e.text) < len(s) {
		e.text = make([]byte, 0, max(len(s), 1024, min(2*cap(e.text), 2<<20)))
	}
	start := len(e.text)
	e.text = append(e.text, s...)
	return e.text[start:len(e.text):len(e.text)]
}
