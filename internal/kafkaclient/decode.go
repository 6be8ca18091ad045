package kafkaclient

import (
	"bytes"
	"maps"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Decode copies a fetched record, so that keeping it does not keep its whole batch.
func Decode(p transport.Partition, r *kgo.Record) envelope.Record {
	record := envelope.Record{
		Topic: p.Topic, Partition: p.ID, Offset: r.Offset, Value: bytes.Clone(r.Value), Headers: decodeHeaders(r.Headers),
	}
	if len(r.Key) > 0 {
		record.Key = bytes.Clone(r.Key)
	}
	if millis := r.Timestamp.UnixMilli(); millis > 0 {
		record.Time = time.UnixMilli(millis).UTC()
	}
	return record
}

// decodeHeaders keeps repeated names as transport.RepeatSeparator describes.
func decodeHeaders(headers []kgo.RecordHeader) map[string]string {
	decoded := make(map[string]string, len(headers))
	repeats := map[string]int{}
	for _, h := range headers {
		earlier, repeated := decoded[h.Key]
		switch {
		case describesRecord(h.Key):
			continue
		case repeated && h.Key == envelope.HeaderWatermillID:
			// A message has one UUID: the last that is not empty.
			if len(h.Value) == 0 {
				continue
			}
		case repeated:
			decoded[h.Key+transport.RepeatSeparator+strconv.Itoa(repeats[h.Key])] = earlier
			repeats[h.Key]++
		}
		decoded[h.Key] = string(h.Value)
	}
	return decoded
}

// Message returns a new message with a record's content, and its key and place as metadata.
func Message(r envelope.Record) *message.Message {
	msg := message.NewMessage(r.Headers[envelope.HeaderWatermillID], r.Value)
	maps.Copy(msg.Metadata, r.Headers)
	if msg.UUID != "" {
		delete(msg.Metadata, envelope.HeaderWatermillID)
	}
	msg.Metadata[transport.KeyMetadata] = string(r.Key)
	msg.Metadata[transport.PartitionMetadata] = strconv.Itoa(int(r.Partition))
	msg.Metadata[transport.OffsetMetadata] = strconv.FormatInt(r.Offset, 10)
	if !r.Time.IsZero() {
		msg.Metadata[transport.TimestampMetadata] = strconv.FormatInt(r.Time.UnixMilli(), 10)
	}
	return msg
}

// recordSize is an upper bound of a record's size in a batch.
func recordSize(r *kgo.Record) int {
	size := 32 + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += 10 + len(h.Key) + len(h.Value)
	}
	return size
}

func describesRecord(name string) bool {
	switch name {
	case transport.KeyMetadata, transport.PartitionMetadata, transport.OffsetMetadata, transport.TimestampMetadata:
		return true
	}
	return false
}
