package kafka

import (
	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// The metadata keys that describe a record instead of being one of its headers.
// A subscriber sets them, replacing inbound headers of the same names; a
// publisher never sends them.
const (
	// KeyMetadata holds the record's key; empty means none. Without this entry, a
	// publisher keys the record by its Aggregate-Id header.
	KeyMetadata = transport.KeyMetadata
	// PartitionMetadata holds the record's partition, in decimal.
	PartitionMetadata = transport.PartitionMetadata
	// OffsetMetadata holds the record's offset, in decimal.
	OffsetMetadata = transport.OffsetMetadata
	// TimestampMetadata holds the record's timestamp in Unix milliseconds, if it has one.
	TimestampMetadata = transport.TimestampMetadata
)

// Marshaler gives watermill-kafka's stock Publisher and Subscriber the same
// records and metadata as a Broker's. Set it as their Marshaler and Unmarshaler.
// It never fails, so no record can wedge a partition.
type Marshaler struct{}

// Marshal turns a message into a keyed record.
func (Marshaler) Marshal(topic string, msg *message.Message) (*sarama.ProducerMessage, error) {
	record := kafkaclient.Encode(msg)
	out := &sarama.ProducerMessage{Topic: topic, Headers: make([]sarama.RecordHeader, len(record.Headers))}
	for i, header := range record.Headers {
		out.Headers[i] = sarama.RecordHeader{Key: []byte(header.Key), Value: header.Value}
	}
	if record.Key != nil {
		out.Key = sarama.ByteEncoder(record.Key)
	}
	if record.Value != nil {
		out.Value = sarama.ByteEncoder(record.Value)
	}
	return out, nil
}

// Unmarshal turns a record into a message with its key and position as metadata.
func (Marshaler) Unmarshal(in *sarama.ConsumerMessage) (*message.Message, error) {
	record := &kgo.Record{Offset: in.Offset, Timestamp: in.Timestamp, Key: in.Key, Value: in.Value}
	for _, header := range in.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: string(header.Key), Value: header.Value})
	}
	return kafkaclient.Message(kafkaclient.Decode(transport.Partition{Topic: in.Topic, ID: in.Partition}, record)), nil
}
