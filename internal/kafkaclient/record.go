package kafkaclient

import (
	"bytes"
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// UUIDHeader carries a message's UUID in watermill-kafka's record format.
const UUIDHeader = "_watermill_message_uuid"

// Record is a fetched record in a compact form that shares no memory with the
// response, so that holding one does not keep a megabyte alive.
type Record struct {
	offset  int64
	millis  int64 // negative: no timestamp
	key     string
	value   []byte
	headers string // names and values, each after its length in four bytes
	count   int
}

// NewRecord copies a record.
func NewRecord(r *kgo.Record) Record {
	size := len(r.Key)
	for _, h := range r.Headers {
		size += 8 + len(h.Key) + len(h.Value)
	}
	var text strings.Builder
	text.Grow(size)
	text.Write(r.Key)
	for _, h := range r.Headers {
		writeLength(&text, len(h.Key))
		text.WriteString(h.Key)
		writeLength(&text, len(h.Value))
		text.Write(h.Value)
	}
	all := text.String()
	return Record{
		offset: r.Offset, millis: r.Timestamp.UnixMilli(), key: all[:len(r.Key)], value: bytes.Clone(r.Value),
		headers: all[len(r.Key):], count: len(r.Headers),
	}
}

func writeLength(text *strings.Builder, n int) {
	var length [4]byte
	binary.BigEndian.PutUint32(length[:], uint32(n)) //nolint:gosec // the protocol's lengths are int32
	text.Write(length[:])
}

// size estimates the bytes that the record holds in memory.
func (r Record) size() int64 { return int64(112 + len(r.key) + len(r.value) + len(r.headers)) }

// messageSize estimates the bytes that the record and its Message hold together.
func (r Record) messageSize() int64 { return r.size() + int64(512+64*r.count) }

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
	metadata[transport.KeyMetadata] = r.key
	metadata[transport.PartitionMetadata] = strconv.Itoa(int(partition))
	metadata[transport.OffsetMetadata] = strconv.FormatInt(r.offset, 10)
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
