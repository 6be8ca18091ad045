package kafka_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	stock "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/kafka"
)

func TestJavaConsoleClientsAgreeOnHeadersKeysAndPartitions(t *testing.T) {
	t.Parallel()
	brokers := testenv.RealKafka(t)
	broker := connect(t, kafka.Config{Brokers: brokers})
	topic := newTopic(t, broker, 6)
	const keys = 20
	key := func(i int) string { return fmt.Sprint("Алматы-", i) }

	var input strings.Builder
	for i := range keys {
		fmt.Fprintf(&input, "Event-Id:java-%d,Event-Type:review.created\t%s\t{\"n\":%d}\n", i, key(i), i)
	}
	_, err := launch.KafkaTool(t.Context(), input.String(), "org.apache.kafka.tools.ConsoleProducer", "--bootstrap-server", brokers[0],
		"--topic", topic, "--reader-property", "parse.key=true", "--reader-property", "parse.headers=true")
	testenv.Check(t, err)
	partitions := map[string]string{}
	for _, msg := range take(t, read(t, broker, topic), keys) {
		i, err := strconv.Atoi(strings.TrimPrefix(msg.Metadata.Get("Event-Id"), "java-"))
		if err != nil || msg.Metadata.Get(kafka.KeyMetadata) != key(i) || msg.Metadata.Get("Event-Type") != "review.created" ||
			string(msg.Payload) != fmt.Sprintf(`{"n":%d}`, i) {
			t.Errorf("Java's record came as %q with %q", msg.Payload, msg.Metadata)
		}
		partitions[key(i)] = msg.Metadata.Get(kafka.PartitionMetadata)
	}

	for i := range keys {
		msg := message.NewMessage(fmt.Sprint("go-", i), []byte(`{"from":"go"}`))
		msg.Metadata.Set("Aggregate-Id", key(i))
		check(t, broker.Publish(topic, msg))
	}
	output, err := launch.KafkaTool(t.Context(), "", "org.apache.kafka.tools.consumer.ConsoleConsumer", "--bootstrap-server", brokers[0],
		"--topic", topic, "--from-beginning", "--max-messages", strconv.Itoa(2*keys),
		"--formatter-property", "print.key=true", "--formatter-property", "print.headers=true", "--formatter-property", "print.partition=true")
	check(t, err)
	for i := range keys {
		want := fmt.Sprintf("Partition:%s\t_watermill_message_uuid:go-%d,Aggregate-Id:%s\t%[3]s\t{\"from\":\"go\"}\n", partitions[key(i)], i, key(i))
		if !strings.Contains(output, want) {
			t.Fatalf("Java printed no line %q in:\n%s", want, output)
		}
	}
}

// wire describes a record, keeping the order of headers with one name.
func wire(r *kgo.Record) string {
	headers := slices.Clone(r.Headers)
	slices.SortStableFunc(headers, func(a, b kgo.RecordHeader) int { return strings.Compare(a.Key, b.Key) })
	return fmt.Sprintf("key %q (null %t) value %q (null %t) headers %q", r.Key, r.Key == nil, r.Value, r.Value == nil, headers)
}

func TestForeignRecordsAreRepublishedUnchanged(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{})
	source, copies := newTopic(t, broker, 1), newTopic(t, broker, 1)
	header := func(name, value string) kgo.RecordHeader { return kgo.RecordHeader{Key: name, Value: []byte(value)} }
	records := []*kgo.Record{
		{Key: []byte("tombstone")},
		{Key: []byte("empty"), Value: []byte{}},
		{Value: []byte("keyless"), Headers: []kgo.RecordHeader{header("Aggregate-Id", "not the key")}},
		{Key: []byte("\x00\xff"), Value: []byte("\x00\xfe"), Headers: []kgo.RecordHeader{header("", ""), header("a\x00#0", "\xff"), header("_watermill_message_uuid", "id")}},
		{Value: []byte("repeats"), Headers: []kgo.RecordHeader{header("other", "x")}},
	}
	for i := range 12 {
		records[4].Headers = append(records[4].Headers, header("hop", strconv.Itoa(i)))
	}
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for range codecs {
		records = append(records, &kgo.Record{Value: []byte(strings.Repeat("compressible ", 50))})
	}
	var want []string
	for i, r := range records {
		want = append(want, wire(r))
		writer := peer(t, testenv.Kafka(t), kgo.DefaultProduceTopic(source), kgo.ProducerBatchCompression(codecs[i%len(codecs)]), kgo.DisableIdempotentWrite())
		check(t, writer.ProduceSync(t.Context(), r).FirstErr())
	}
	messages := read(t, broker, source)
	for range records {
		msg := next(t, messages)
		check(t, broker.Publish(copies, msg))
		msg.Ack()
	}
	var got []string
	for reader := peer(t, testenv.Kafka(t), kgo.ConsumeTopics(copies)); len(got) < len(want); {
		fetches := reader.PollFetches(t.Context())
		check(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { got = append(got, wire(r)) })
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func stockPublisher(t testing.TB, marshaler stock.Marshaler) message.Publisher {
	t.Helper()
	config := stock.DefaultSaramaSyncPublisherConfig()
	config.Producer.RequiredAcks = sarama.WaitForAll
	publisher, err := stock.NewPublisher(stock.PublisherConfig{Brokers: testenv.Kafka(t), Marshaler: marshaler, OverwriteSaramaConfig: config}, nil)
	check(t, err)
	t.Cleanup(func() { check(t, publisher.Close()) })
	return publisher
}

func stockSubscriber(t testing.TB, group string, unmarshaler stock.Unmarshaler) message.Subscriber {
	t.Helper()
	config := stock.DefaultSaramaSubscriberConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	subscriber, err := stock.NewSubscriber(stock.SubscriberConfig{
		Brokers: testenv.Kafka(t), ConsumerGroup: group, Unmarshaler: unmarshaler, OverwriteSaramaConfig: config,
	}, nil)
	check(t, err)
	t.Cleanup(func() { check(t, subscriber.Close()) })
	return subscriber
}

func TestStockClientsWithOurMarshalerAgreeWithFNV(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{Partitioner: kafka.FNV})
	topic := newTopic(t, broker, 6)
	check(t, stockPublisher(t, kafka.Marshaler{}).Publish(topic, numbered(0, 30, 30)...))
	check(t, broker.Publish(topic, numbered(30, 60, 30)...))
	ours := map[string]message.Metadata{}
	for _, msg := range take(t, read(t, broker, topic), 60) {
		ours[msg.UUID] = msg.Metadata
	}
	for i := range 30 {
		theirs, mine := ours[strconv.Itoa(i)], ours[strconv.Itoa(i+30)]
		if theirs[kafka.KeyMetadata] != mine[kafka.KeyMetadata] || theirs[kafka.PartitionMetadata] != mine[kafka.PartitionMetadata] {
			t.Errorf("the stock publisher wrote %v, ours %v", theirs, mine)
		}
	}
	for _, msg := range take(t, subscribe(t.Context(), t, stockSubscriber(t, testenv.Name(t, "group"), kafka.Marshaler{}), topic), 60) {
		if !maps.Equal(msg.Metadata, ours[msg.UUID]) {
			t.Errorf("the stock subscriber read %v, ours %v", msg.Metadata, ours[msg.UUID])
		}
	}
}
