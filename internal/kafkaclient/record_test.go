package kafkaclient_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

func byName(headers []kgo.RecordHeader) map[string][]string {
	values := map[string][]string{}
	for _, h := range headers {
		values[h.Key] = append(values[h.Key], string(h.Value))
	}
	return values
}

func TestRecordSurvivesBeingAMessage(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		data := rapid.SliceOfN(rapid.Byte(), 0, 700)
		key, value := data.Draw(t, "key"), rapid.OneOf(data, rapid.Just[[]byte](nil)).Draw(t, "value")
		var headers []kgo.RecordHeader
		for _, name := range rapid.SliceOfN(rapid.SampledFrom([]string{"", "a", "A", "a\x00", "a\x00#x", "\xff", "Aggregate-Id"}), 0, 30).Draw(t, "names") {
			headers = append(headers, kgo.RecordHeader{Key: name, Value: data.Draw(t, "header")})
		}
		msg := kafkaclient.Message(kafkaclient.Decode(transport.Partition{ID: 1}, &kgo.Record{Offset: 7, Timestamp: time.Now(), Key: key, Value: value, Headers: headers}))
		record := kafkaclient.Encode(msg)
		if !bytes.Equal(record.Key, key) || !bytes.Equal(record.Value, value) || (record.Value == nil) != (value == nil) ||
			!maps.EqualFunc(byName(record.Headers), byName(headers), slices.Equal) {
			t.Fatalf("got %q=%q with %q", record.Key, record.Value, byName(record.Headers))
		}
	})
}

func TestInboundHeadersCannotPoseAsPosition(t *testing.T) {
	t.Parallel()
	var headers []kgo.RecordHeader
	for _, name := range []string{transport.KeyMetadata, transport.OffsetMetadata, transport.OffsetMetadata, transport.PartitionMetadata, transport.TimestampMetadata} {
		headers = append(headers, kgo.RecordHeader{Key: name, Value: []byte("99")})
	}
	got := kafkaclient.Message(kafkaclient.Decode(transport.Partition{ID: 1}, &kgo.Record{Offset: 7, Headers: headers})).Metadata
	if want := (message.Metadata{transport.KeyMetadata: "", transport.OffsetMetadata: "7", transport.PartitionMetadata: "1"}); !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestKeyAndUUIDOfAMessage(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		uuid     string
		metadata message.Metadata
		want     string
	}{
		{"", nil, `"" map[]`},
		{"id", message.Metadata{envelope.HeaderWatermillID: "other"}, `"" map[_watermill_message_uuid:[id]]`},
		{"", message.Metadata{"aggregate-id": "7"}, `"7" map[aggregate-id:[7]]`},
		{"", message.Metadata{"Aggregate-Id": "7", transport.KeyMetadata: "k", transport.OffsetMetadata: "1"}, `"k" map[Aggregate-Id:[7]]`},
		{"", message.Metadata{"Aggregate-Id": "7", transport.KeyMetadata: ""}, `"" map[Aggregate-Id:[7]]`},
	} {
		record := kafkaclient.Encode(&message.Message{UUID: c.uuid, Metadata: c.metadata})
		if got := fmt.Sprintf("%q %v", record.Key, byName(record.Headers)); got != c.want {
			t.Errorf("UUID %q with %q: got %s, want %s", c.uuid, c.metadata, got, c.want)
		}
	}
}
