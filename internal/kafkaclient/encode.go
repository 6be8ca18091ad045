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

// Encode copies a message into a record with no topic.
func Encode(msg *message.Message) kgo.Record { return new(encoder).encode(msg, keyOf(msg.Metadata)) }

// encoder puts the contents of its records one after another in two slices, which can be
// used again. Without that, the relay's garbage costs it over a tenth of its speed.
type encoder struct {
	text    []byte
	headers []kgo.RecordHeader
}

// reset lets the encoder overwrite the records that it has made.
func (e *encoder) reset() {
	clear(e.headers)
	e.text = e.text[:0]
	e.headers = e.headers[:0]
}

func (e *encoder) encode(msg *message.Message, key string) (record kgo.Record) {
	if key != "" {
		record.Key = keep(e, key)
	}
	if msg.Payload != nil {
		record.Value = keep(e, msg.Payload)
	}
	first := len(e.headers)
	if msg.UUID != "" {
		e.headers = append(e.headers, kgo.RecordHeader{Key: envelope.HeaderWatermillID, Value: keep(e, msg.UUID)})
	}
	var repeats []repeat
	for name, value := range msg.Metadata {
		if r, ok := parseRepeat(name, msg.Metadata); ok {
			repeats = append(repeats, r)
		} else if sent(msg, name) {
			e.headers = append(e.headers, kgo.RecordHeader{Key: name, Value: keep(e, value)})
		}
	}
	// The earlier values of a repeated name go ahead of its last one.
	slices.SortFunc(repeats, func(a, b repeat) int { return cmp.Compare(a.index, b.index) })
	var earlier []kgo.RecordHeader
	for _, r := range repeats {
		if sent(msg, r.name) {
			earlier = append(earlier, kgo.RecordHeader{Key: r.name, Value: keep(e, r.value)})
		}
	}
	e.headers = slices.Insert(e.headers, first, earlier...)
	record.Headers = slices.Clip(e.headers[first:])
	return record
}

// keep returns a copy of s that is never nil, since nil goes out as null.
func keep[S ~string | ~[]byte](e *encoder, s S) []byte {
	if len(s) == 0 {
		return []byte{}
	}
	start := len(e.text)
	e.text = append(e.text, s...)
	return slices.Clip(e.text[start:])
}

func sent(msg *message.Message, name string) bool {
	return !describesRecord(name) && (name != envelope.HeaderWatermillID || msg.UUID == "")
}

// repeat is an earlier value of a header, as transport.RepeatSeparator describes.
type repeat struct {
	name, value string
	index       int
}

func parseRepeat(key string, metadata message.Metadata) (repeat, bool) {
	at := strings.LastIndexByte(key, transport.RepeatSeparator[0])
	if at < 0 || !strings.HasPrefix(key[at:], transport.RepeatSeparator) {
		return repeat{}, false
	}
	_, named := metadata[key[:at]]
	index, err := strconv.Atoi(key[at+len(transport.RepeatSeparator):])
	return repeat{name: key[:at], value: metadata[key], index: index}, named && err == nil
}

func keyOf(metadata message.Metadata) string {
	if key, ok := metadata[transport.KeyMetadata]; ok {
		return key
	}
	return envelope.Record{Headers: metadata}.Header(envelope.HeaderAggregateID)
}
