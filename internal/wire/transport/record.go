package transport

import (
	"maps"
	"strconv"
	"time"

	stock "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
)

// Record returns the record that a message from topic stands for. Its key and
// coordinates come from our metadata keys or, failing those, from the context
// that the stock Kafka subscriber gives its messages.
func Record(topic string, msg *message.Message) envelope.Record {
	r := envelope.Record{Topic: topic, Offset: -1, Value: msg.Payload, Headers: maps.Clone(msg.Metadata)}
	if r.Headers == nil {
		r.Headers = map[string]string{}
	}
	if !fromContext(&r, msg) {
		fromMetadata(&r, msg.Metadata)
	}
	for _, name := range [...]string{KeyMetadata, PartitionMetadata, OffsetMetadata, TimestampMetadata} {
		delete(r.Headers, name)
	}
	if msg.UUID != "" {
		r.Headers[envelope.HeaderWatermillID] = msg.UUID
	}
	return r
}

// fromContext goes first, since the stock subscriber lets a producer's headers
// pose as our metadata keys.
func fromContext(r *envelope.Record, msg *message.Message) bool {
	ctx := msg.Context()
	offset, ok := stock.MessagePartitionOffsetFromCtx(ctx)
	if !ok {
		return false
	}
	r.Offset = offset
	r.Partition, _ = stock.MessagePartitionFromCtx(ctx)
	r.Key, _ = stock.MessageKeyFromCtx(ctx)
	r.Time, _ = stock.MessageTimestampFromCtx(ctx)
	return true
}

func fromMetadata(r *envelope.Record, metadata message.Metadata) {
	if key := metadata[KeyMetadata]; key != "" {
		r.Key = []byte(key)
	}
	if offset, err := strconv.ParseInt(metadata[OffsetMetadata], 10, 64); err == nil && offset >= 0 {
		if partition, err := strconv.ParseInt(metadata[PartitionMetadata], 10, 32); err == nil {
			r.Partition, r.Offset = int32(partition), offset
		}
	}
	if millis, err := strconv.ParseInt(metadata[TimestampMetadata], 10, 64); err == nil && millis > 0 {
		r.Time = time.UnixMilli(millis).UTC()
	}
}

// Message returns the message that publishes r's key, value and headers.
func Message(r envelope.Record) *message.Message {
	msg := message.NewMessage(r.Headers[envelope.HeaderWatermillID], r.Value)
	maps.Copy(msg.Metadata, r.Headers)
	delete(msg.Metadata, envelope.HeaderWatermillID)
	// A publisher falls back to Aggregate-Id, and the stock one would send the
	// entry as a header, so it is set only where it makes a difference.
	if string(r.Key) != r.Headers[envelope.HeaderAggregateID] {
		msg.Metadata[KeyMetadata] = string(r.Key)
	}
	return msg
}
