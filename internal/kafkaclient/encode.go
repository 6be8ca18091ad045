package kafkaclient

import (
	"bytes"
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
func Encode(msg *message.Message) kgo.Record {
	record := kgo.Record{Value: bytes.Clone(msg.Payload), Headers: make([]kgo.RecordHeader, 0, len(msg.Metadata)+1)}
	if key := keyOf(msg.Metadata); key != "" {
		record.Key = []byte(key)
	}
	// The headers' values share an allocation, which has room for an envelope's.
	values := make([]byte, 0, 384)
	header := func(name, value string) kgo.RecordHeader {
		start := len(values)
		values = append(values, value...)
		return kgo.RecordHeader{Key: name, Value: slices.Clip(values[start:])}
	}
	if msg.UUID != "" {
		record.Headers = append(record.Headers, header(envelope.HeaderWatermillID, msg.UUID))
	}
	var repeats []repeat
	for key, value := range msg.Metadata {
		if r, ok := parseRepeat(key, msg.Metadata); ok {
			repeats = append(repeats, r)
		} else if sent(msg, key) {
			record.Headers = append(record.Headers, header(key, value))
		}
	}
	// The earlier values of a repeated name go ahead of its last one.
	slices.SortFunc(repeats, func(a, b repeat) int { return cmp.Compare(a.index, b.index) })
	var earlier []kgo.RecordHeader
	for _, r := range repeats {
		if sent(msg, r.name) {
			earlier = append(earlier, header(r.name, r.value))
		}
	}
	record.Headers = slices.Insert(record.Headers, 0, earlier...)
	return record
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
	if !strings.Contains(key, transport.RepeatSeparator) {
		return repeat{}, false
	}
	at := strings.LastIndex(key, transport.RepeatSeparator)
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
