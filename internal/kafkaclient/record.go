package kafkaclient

import (
	"bytes"
	"encoding/binary"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// UUIDHeader carries a message's UUID in watermill-kafka's record format.
const UUIDHeader = "_watermill_message_uuid"

// Record is a fetched record in a compact form that shares no memory with the
// response, so that holding one does not keep a megabyte alive.
type Record struct {
	Offset int64
	Key    string

	millis  int64 // negative: no timestamp
	value   []byte
	headers string // names and values, each after its length in four bytes
	count   int
}

// NewRecord copies a record.
func NewRecord(offset int64, stamp time.Time, key, value []byte, headers []*sarama.RecordHeader) Record {
	size := len(key)
	for _, h := range headers {
		size += 8 + len(h.Key) + len(h.Value)
	}
	var text strings.Builder
	text.Grow(size)
	text.Write(key)
	var length [4]byte
	for _, h := range headers {
		for _, field := range [2][]byte{h.Key, h.Value} {
			binary.BigEndian.PutUint32(length[:], uint32(len(field))) //nolint:gosec // the protocol's lengths are int32
			text.Write(length[:])
			text.Write(field)
		}
	}
	all := text.String()
	return Record{Offset: offset, Key: all[:len(key)], millis: stamp.UnixMilli(), value: bytes.Clone(value), headers: all[len(key):], count: len(headers)}
}

// Size estimates the bytes that the record holds in memory.
func (r Record) Size() int { return 96 + len(r.Key) + len(r.value) + len(r.headers) }

// MessageSize estimates the bytes that the record and its Message hold together.
func (r Record) MessageSize() int { return r.Size() + 512 + 64*r.count }

// Message returns a new message with the record's content and position.
func (r Record) Message(partition int32) *message.Message {
	msg := message.NewMessage("", r.value)
	metadata := make(message.Metadata, r.count+4)
	var repeats map[string]int
	for rest := r.headers; rest != ""; {
		var name, value string
		name, rest = cutField(rest)
		value, rest = cutField(rest)
		if name == UUIDHeader && value != "" {
			msg.UUID = value
			continue
		}
		if earlier, repeated := metadata[name]; repeated && !describesRecord(name) {
			if repeats == nil {
				repeats = map[string]int{}
			}
			metadata[name+transport.RepeatSeparator+strconv.Itoa(repeats[name])] = earlier
			repeats[name]++
		}
		metadata[name] = value
	}
	metadata[transport.KeyMetadata] = r.Key
	metadata[transport.PartitionMetadata] = strconv.Itoa(int(partition))
	metadata[transport.OffsetMetadata] = strconv.FormatInt(r.Offset, 10)
	if r.millis >= 0 {
		metadata[transport.TimestampMetadata] = strconv.FormatInt(r.millis, 10)
	} else {
		delete(metadata, transport.TimestampMetadata)
	}
	msg.Metadata = metadata
	return msg
}

func cutField(s string) (field, rest string) {
	end := 4 + (int(s[0])<<24 | int(s[1])<<16 | int(s[2])<<8 | int(s[3]))
	return s[4:end], s[end:]
}

func describesRecord(name string) bool {
	switch name {
	case transport.KeyMetadata, transport.PartitionMetadata, transport.OffsetMetadata, transport.TimestampMetadata:
		return true
	}
	return false
}
