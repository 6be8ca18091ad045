package kafka_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

func publishBatch(t testing.TB, broker *kafka.Broker, topic string, messages []*message.Message) []error {
	return broker.PublishBatch(t.Context(), slices.Repeat([]string{topic}, len(messages)), messages)
}

// onlyRejected checks that the results at these indexes are rejections, and the rest nil.
func onlyRejected(t testing.TB, results []error, indexes ...int) {
	t.Helper()
	for i, err := range results {
		if want := slices.Contains(indexes, i); transport.Rejected(err) != want || !want && err != nil {
			t.Errorf("result %d is %v; rejections wanted at %v", i, err, indexes)
		}
	}
}

// configuredTopic creates a topic of one partition on real Kafka.
func configuredTopic(t testing.TB, broker *kafka.Broker, config, value string) string {
	t.Helper()
	name := testenv.Name(t, "topic")
	_, err := kadm.NewClient(peer(t, testenv.RealKafka(t))).CreateTopic(t.Context(), 1, -1, map[string]*string{config: &value}, name)
	check(t, err)
	check(t, broker.EnsureTopics(t.Context(), topics.Topic{Name: name, Partitions: 1}))
	return name
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.Read(data)
	return data
}

func TestKeysLandWhereJavaPutsThem(t *testing.T) {
	t.Parallel()
	var vectors struct {
		Cases []struct {
			Key        string
			Partitions map[int]int
		}
	}
	check(t, json.Unmarshal(testenv.Vectors(t, "murmur2.json"), &vectors))
	cluster, broker := fake(t, kafka.Config{})
	checked := 0
	for count := range vectors.Cases[0].Partitions {
		topic := fmt.Sprint("t", count)
		check(t, cluster.CreateTopic(topic, int32(count), nil))
		for i, c := range vectors.Cases {
			check(t, broker.Publish(topic, keyed(c.Key, strconv.Itoa(i))))
		}
		for _, msg := range take(t, read(t, broker, topic), len(vectors.Cases)) {
			i, _ := strconv.Atoi(msg.UUID)
			if got, want := msg.Metadata.Get(kafka.PartitionMetadata), strconv.Itoa(vectors.Cases[i].Partitions[count]); got != want {
				t.Errorf("key %q of %d partitions: got %s, want %s", vectors.Cases[i].Key, count, got, want)
			}
			checked++
		}
	}
	if checked < 25 {
		t.Errorf("checked only %d vectors", checked)
	}
}

func TestConcurrentCallsKeepEachKeyInOrder(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{})
	topic := newTopic(t, broker, 3)
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for wave := range 10 {
				messages := numbered(wave*50, wave*50+50, 1)
				for i, msg := range messages {
					msg.Metadata.Set(kafka.KeyMetadata, fmt.Sprint(caller, "-", i%7))
				}
				onlyRejected(t, publishBatch(t, broker, topic, messages))
			}
		})
	}
	callers.Wait()
	got := take(t, read(t, broker, topic), 4000)
	inOrder(t, got)
	for _, msg := range got {
		if string(msg.Payload) != msg.UUID {
			t.Fatalf("message %s has payload %q", msg.UUID, msg.Payload)
		}
	}
	if n := stored(t, broker, topic); n != 4000 {
		t.Errorf("stored %d records, want 4000", n)
	}
}

func TestOversizedRecordFailsAlone(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{})
	topic := configuredTopic(t, broker, "max.message.bytes", "2000")
	messages := numbered(0, 200, 200) // together far over the limit, too
	messages[3].Payload, messages[120].Payload = noise(3000), noise(2<<20)
	results := publishBatch(t, broker, topic, messages)
	onlyRejected(t, results, 3, 120)
	if text := fmt.Sprint(results[3]); !strings.Contains(text, "max.message.bytes") || !strings.Contains(text, topic) {
		t.Errorf("the error %q does not name the cause", text)
	}
	inOrder(t, take(t, read(t, broker, topic), 198))
	if n := stored(t, broker, topic); n != 198 {
		t.Errorf("stored %d records, want 198", n)
	}
}

func TestARejectionStopsOnlyTheLaterRecordsOfItsKey(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{})
	topic := configuredTopic(t, broker, "max.message.bytes", "2000")
	messages := numbered(0, 200, 2)
	messages[100].Payload = noise(3000)
	for i, err := range publishBatch(t, broker, topic, messages) {
		if failed := i >= 100 && i%2 == 0; (err != nil) != failed || transport.Rejected(err) != (i == 100) {
			t.Errorf("result %d is %v", i, err)
		}
	}
	inOrder(t, take(t, read(t, broker, topic), 150))
	if n := stored(t, broker, topic); n != 150 {
		t.Errorf("stored %d records, want 150", n)
	}
}

func TestPublishStopsAtARejectedMessage(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{})
	topic := configuredTopic(t, broker, "max.message.bytes", "2000")
	messages := numbered(0, 5, 1)
	messages[2].Payload = noise(3000)
	if err := broker.Publish(topic, messages...); !transport.Rejected(err) {
		t.Errorf("got %v, want a rejection", err)
	}
	if n := stored(t, broker, topic); n != 2 {
		t.Errorf("stored %d records, want the 2 before the rejected one", n)
	}
}

func TestInvalidRecordFailsAlone(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{})
	topic := configuredTopic(t, broker, "cleanup.policy", "compact")
	messages := numbered(0, 50, 5)
	messages[17].Metadata.Set(kafka.KeyMetadata, "") // a compacted topic needs keys
	messages[30] = nil
	onlyRejected(t, publishBatch(t, broker, topic, messages), 17, 30)
	if n := stored(t, broker, topic); n != 48 {
		t.Errorf("stored %d records, want 48", n)
	}
}

func TestMissingTopicFailsAloneUntilItIsCreated(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{})
	good, missing := newTopic(t, broker, 1), testenv.Name(t, "missing")
	names := []string{good, missing, "no spaces", "", good}
	onlyRejected(t, broker.PublishBatch(t.Context(), names, numbered(0, 5, 1)), 1, 2, 3)
	check(t, connect(t, kafka.Config{}).EnsureTopics(t.Context(), topics.Topic{Name: missing, Partitions: 1}))
	onlyRejected(t, broker.PublishBatch(t.Context(), names, numbered(0, 5, 1)), 2, 3)

	if err := errors.Join(broker.PublishBatch(t.Context(), names, numbered(0, 2, 1))...); err == nil {
		t.Error("five topics for two messages were accepted")
	}
}

func TestClientRefusesNothingThatTheTopicAccepts(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{})
	topic := configuredTopic(t, broker, "max.message.bytes", strconv.Itoa(6<<20))
	msg := keyed("k", "big")
	msg.Payload = noise(6<<20 - 200)
	check(t, broker.Publish(topic, msg))
	letter := expect(t, read(t, broker, topic), "big")
	if !bytes.Equal(letter.Payload, msg.Payload) {
		t.Error("the payload changed")
	}
	letter.Metadata.Set("reason", string(noise(32<<10)))
	check(t, broker.Publish(topics.DLQ(topic), letter))
}

func TestDeadLetterOfACompressedRecordIsCompressedToFit(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{})
	topic := topics.DLQ(newTopic(t, broker, 1))
	messages := numbered(0, 3, 3)
	messages[0].Payload, messages[1].Payload = bytes.Repeat([]byte("text "), 400_000), noise(1200_000)
	onlyRejected(t, publishBatch(t, broker, topic, messages), 1)
	got := take(t, read(t, broker, topic), 2)
	if !bytes.Equal(got[0].Payload, messages[0].Payload) || got[1].UUID != "2" {
		t.Errorf("got messages %v", got.IDs())
	}
}

func TestRecordsAreStampedWhenSent(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{})
	topic := newTopic(t, broker, 1)
	msg := keyed("k", "old")
	msg.Metadata.Set(kafka.TimestampMetadata, "1000")
	before := time.Now().UnixMilli()
	check(t, broker.Publish(topic, msg))
	stamp, err := strconv.ParseInt(expect(t, read(t, broker, topic), "old").Metadata.Get(kafka.TimestampMetadata), 10, 64)
	if err != nil || stamp < before || stamp > time.Now().UnixMilli() {
		t.Errorf("stamped %d (%v), want %d or a little later", stamp, err, before)
	}
}

func TestEachCodecShrinksWhatIsStored(t *testing.T) {
	t.Parallel()
	brokers := testenv.RealKafka(t)
	for codec, attribute := range map[kafka.Compression]uint8{"": 0, kafka.Gzip: 1, kafka.Snappy: 2, kafka.LZ4: 3, kafka.Zstd: 4} {
		broker := connect(t, kafka.Config{Brokers: brokers, Compression: codec})
		topic, msg := newTopic(t, broker, 1), keyed("k", "0")
		msg.Payload = bytes.Repeat([]byte("text "), 10_000)
		check(t, broker.Publish(topic, msg))
		fetched := peer(t, brokers, kgo.ConsumeTopics(topic)).PollFetches(t.Context())
		check(t, fetched.Err())
		if got := fetched.Records()[0].Attrs.CompressionType(); got != attribute {
			t.Errorf("%q is stored with codec %d, want %d", codec, got, attribute)
		}
		if got := expect(t, read(t, broker, topic), "0"); !bytes.Equal(got.Payload, msg.Payload) {
			t.Errorf("%q changed the payload", codec)
		}
	}
}

func TestIdlePublisherUsesAddedPartitionsAtOnce(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{})
	topic := newTopic(t, broker, 2)
	check(t, broker.Publish(topic, numbered(0, 100, 100)...))
	idle := time.After(2100 * time.Millisecond)
	_, err := kadm.NewClient(peer(t, testenv.Kafka(t))).UpdatePartitions(t.Context(), 7, topic)
	check(t, err)
	testenv.Eventually(t, "seven partitions", func() bool { return len(endOffsets(t, broker, topic)[topic]) == 7 })
	<-idle
	check(t, broker.Publish(topic, numbered(100, 200, 100)...))
	for id, end := range endOffsets(t, broker, topic)[topic] {
		if end == 0 {
			t.Errorf("partition %d got none of 100 keys", id)
		}
	}
}

func TestAddedPartitionsAreWrittenAndReadFromTheirStart(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{})
	topic := newTopic(t, broker, 1)
	in := collect(read(t, broker, topic))
	check(t, broker.Publish(topic, numbered(0, 10, 10)...))
	in.await(t, 10)
	_, err := kadm.NewClient(peer(t, testenv.Kafka(t))).UpdatePartitions(t.Context(), 3, topic)
	check(t, err)
	sent := 10
	testenv.Eventually(t, "records in the new partitions", func() bool {
		check(t, broker.Publish(topic, numbered(sent, sent+10, 10)...))
		sent += 10
		ends, err := broker.EndOffsets(t.Context(), []string{topic})
		check(t, err)
		return ends[topic][1] > 0 && ends[topic][2] > 0
	})
	in.await(t, sent)
}
