package kafkaclient_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/topics"
)

func scan(t *testing.T, client *kafkaclient.Client, topic string, from, to map[int32]int64) string {
	t.Helper()
	var got []string
	check(t, client.Scan(t.Context(), topic, from, to, func(msg *message.Message) error {
		got = append(got, fmt.Sprintf("%s/%s=%.8s", msg.Metadata[transport.PartitionMetadata], msg.Metadata[transport.OffsetMetadata], msg.Payload))
		return nil
	}))
	return strings.Join(got, " ")
}

func TestScanLagAndOffsetsOfATrimmedTopic(t *testing.T) {
	t.Parallel()
	brokers := testenv.Kafka(t)
	client := connect(t, brokers)
	writer, admin := peer(t, brokers)
	topic, group := testenv.Name(t, "topic"), testenv.Name(t, "group")
	_, err := client.Ensure(t.Context(), []topics.Topic{{Name: topic, Partitions: 3}})
	check(t, err)
	start := time.Now().Add(-time.Hour)
	for i, value := range []string{"a", "b", "c", "d", "e", "f"} {
		record := &kgo.Record{Topic: topic, Partition: int32(i / 4), Value: []byte(value), Timestamp: start.Add(time.Duration(i) * time.Minute)}
		check(t, writer.ProduceSync(t.Context(), record).FirstErr())
	}
	_, err = admin.DeleteRecords(t.Context(), kadm.Offsets{topic: {0: {Topic: topic, At: 1}}})
	check(t, err)

	for _, c := range []struct {
		from, to map[int32]int64
		want     string
	}{
		{nil, nil, "0/1=b 0/2=c 0/3=d 1/0=e 1/1=f"},
		{map[int32]int64{0: 0, 1: 1}, map[int32]int64{0: 3, 1: 99, 7: 1}, "0/1=b 0/2=c 1/1=f"},
		{map[int32]int64{0: 99}, nil, "1/0=e 1/1=f"},
		{nil, map[int32]int64{1: 1}, "1/0=e"},
	} {
		if got := scan(t, client, topic, c.from, c.to); got != c.want {
			t.Errorf("from %v to %v: got %q, want %q", c.from, c.to, got, c.want)
		}
	}
	if got := scan(t, client, topic+"-missing", nil, nil); got != "" {
		t.Errorf("a missing topic holds %q", got)
	}
	stop := errors.New("stop")
	if err := client.Scan(t.Context(), topic, nil, nil, func(*message.Message) error { return stop }); !errors.Is(err, stop) {
		t.Errorf("got %v, want the callback's error", err)
	}

	at, err := client.OffsetsAt(t.Context(), []string{topic}, start.Add(270*time.Second))
	if want := (map[int32]int64{0: 4, 1: 1, 2: 0}); err != nil || !maps.Equal(at[topic], want) {
		t.Errorf("offsets at a time are %v (%v), want %v", at, err, want)
	}

	check(t, admin.CommitAllOffsets(t.Context(), group, kadm.Offsets{topic: {0: {Topic: topic, At: 3, LeaderEpoch: -1}}}))
	want := []kafkaclient.Lag{
		{Topic: topic, Partition: 0, Committed: 3, First: 1, End: 4, Lag: 1},
		{Topic: topic, Partition: 1, Committed: -1, End: 2, Lag: 2},
		{Topic: topic, Partition: 2, Committed: -1},
	}
	for _, names := range [][]string{nil, {topic, topic + "-missing"}} {
		if lags, err := client.Lag(t.Context(), group, names); err != nil || !slices.Equal(lags, want) {
			t.Errorf("lag in %v is %v (%v), want %v", names, lags, err, want)
		}
	}
}

// Compaction keeps a producer's last batch even when no record is left in it.
func TestBatchEmptiedByCompactionIsPassed(t *testing.T) {
	t.Parallel()
	server, client := fake(t, kfake.SeedTopics(1, "t"))
	writer, _ := peer(t, server.ListenAddrs())
	for _, value := range []string{"gone", "gone", "kept"} {
		check(t, writer.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte(value)}).FirstErr())
	}
	empty := (&kmsg.RecordBatch{Length: 49, Magic: 2, LastOffsetDelta: 1}).AppendTo(nil)
	binary.BigEndian.PutUint32(empty[17:], crc32.Checksum(empty[21:], crc32.MakeTable(crc32.Castagnoli)))
	server.ControlKey(kmsg.Fetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		server.KeepControl()
		request, _ := r.(*kmsg.FetchRequest)
		response := &kmsg.FetchResponse{Version: request.Version, Topics: []kmsg.FetchResponseTopic{{
			Topic: "t", TopicID: request.Topics[0].TopicID, Partitions: []kmsg.FetchResponseTopicPartition{{HighWatermark: 3, LastStableOffset: 3, RecordBatches: empty}},
		}}}
		return response, nil, request.Topics[0].Partitions[0].FetchOffset < 2
	})
	if got := scan(t, client, "t", nil, nil); got != "0/2=kept" {
		t.Errorf("got %q", got)
	}
	if drained, err := client.Drained(t.Context(), "g", transport.Offsets{"t": {0: 2}}); !drained || err != nil {
		t.Errorf("drained is %t (%v)", drained, err)
	}
}

func TestMembersOfEitherGroupProtocolAreCounted(t *testing.T) {
	t.Parallel()
	brokers := testenv.RealKafka(t)
	client, topic := connect(t, brokers), testenv.Name(t, "topic")
	_, err := client.Ensure(t.Context(), []topics.Topic{{Name: topic, Partitions: 1}})
	check(t, err)
	for protocol, options := range map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}} {
		group := testenv.Name(t, protocol)
		awaitMembers := func(want int) {
			testenv.Eventually(t, fmt.Sprint(want, " members"), func() bool {
				members, err := client.Members(t.Context(), group)
				check(t, err)
				return members == want
			})
		}
		awaitMembers(0)
		member, err := kgo.NewClient(append(options, kgo.SeedBrokers(brokers...), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic))...)
		check(t, err)
		t.Cleanup(member.Close)
		awaitMembers(1)
		listed, err := kadm.NewClient(member).ListGroups(t.Context())
		if got := listed[group].GroupType; err != nil || !strings.EqualFold(got, protocol) {
			t.Errorf("the group's protocol is %q (%v), want %s", got, err, protocol)
		}
		member.Close()
		awaitMembers(0)
	}
}
