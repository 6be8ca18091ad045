package kafka_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
)

// guarded is Apache Kafka with ACLs and a short memory for producers, behind a proxy that counts.
type guarded struct {
	*launch.Kafka
	proxy *faultproxy.Proxy
	admin *kadm.Client
}

func TestOnABrokerWithACLs(t *testing.T) {
	t.Parallel()
	var g guarded
	g.Kafka = private(t, launch.KafkaConfig{
		Properties: map[string]string{
			"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
			"allow.everyone.if.no.acl.found": "true",
			"producer.id.expiration.ms":      "3000", "producer.id.expiration.check.interval.ms": "500",
		},
		Advertise: func(addr string) (string, error) {
			g.proxy = faultproxy.New(t, addr)
			return g.proxy.Addr(), nil
		},
	})
	g.admin = kadm.NewClient(peer(t, g.Brokers))
	t.Run("no record passes a refused one after the producer is forgotten", func(t *testing.T) { g.forgottenProducer(t, 3) })
	t.Run("nor does one of a run", func(t *testing.T) { g.forgottenProducer(t, 20) })
	t.Run("partitions that are assigned while their topic is forbidden are read later", g.assignedWhileForbidden)
	t.Run("a topic that cannot be read is asked for with backoff", g.unreadableTopic)
	t.Run("a compressed backlog is downloaded once", g.compressedBacklog)
	t.Run("a deleted topic is no longer asked for", g.deletedTopic)
}

func (g *guarded) connect(t *testing.T) *kafka.Broker {
	return connect(t, kafka.Config{Brokers: g.Brokers, Compression: kafka.Zstd})
}

// deny forbids an operation on a topic, and leaves the others allowed.
func (g *guarded) deny(t *testing.T, topic string, operation kadm.ACLOperation) (lift func()) {
	t.Helper()
	acl := func() *kadm.ACLBuilder {
		return kadm.NewACLs().Topics(topic).ResourcePatternType(kadm.ACLPatternLiteral)
	}
	denial := acl().Deny("User:*").DenyHosts("*").Operations(operation)
	for _, rule := range []*kadm.ACLBuilder{acl().Allow("User:*").AllowHosts("*").Operations(kadm.OpAll), denial} {
		created, err := g.admin.CreateACLs(t.Context(), rule)
		check(t, err)
		check(t, created[0].Err)
	}
	return func() {
		_, err := g.admin.DeleteACLs(t.Context(), denial)
		check(t, err)
	}
}

func (g *guarded) limit(t *testing.T, topic, bytes string) {
	t.Helper()
	_, err := g.admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: &bytes}}, topic)
	check(t, err)
}

func (g *guarded) requestsWithin(d time.Duration) int64 {
	before, _ := g.proxy.Traffic()
	time.Sleep(d)
	after, _ := g.proxy.Traffic()
	return after - before
}

func awaitReport(t *testing.T, f *follower, about string) {
	t.Helper()
	testenv.Eventually(t, "a report about "+about, func() bool { return strings.Contains(fmt.Sprint(health(t.Context(), f.Subscriber)), about) })
}

// forgottenProducer publishes n records of one key, and n more once the broker has forgotten the producer.
func (g *guarded) forgottenProducer(t *testing.T, n int) {
	broker := g.connect(t)
	topic := newTopic(t, broker, 1)
	g.limit(t, topic, "500000")
	check(t, broker.Publish(topic, numbered(0, n, 1)...))
	testenv.Eventually(t, "the broker to forget the producer", func() bool {
		described, err := g.admin.DescribeProducers(t.Context(), kadm.TopicsSet{topic: {0: {}}})
		return err == nil && len(described.SortedProducers()) == 0
	})
	messages := numbered(n, 2*n, 1)
	messages[0].Payload, messages[1].Payload = noise(800_000), noise(300_000)
	results := publishBatch(t, broker, topic, messages)
	if got := stored(t, broker, topic); got != int64(n) || !transport.Rejected(results[0]) || slices.Contains(results, nil) {
		t.Fatalf("stored %d records, with the results %v", got, results)
	}
	g.limit(t, topic, "1000000")
	testenv.Eventually(t, "the new limit", func() bool { return publishBatch(t, broker, topic, messages)[n-1] == nil })
	f := follow(t, broker, testenv.Name(t, "group"), topic)
	for _, msg := range numbered(0, 2*n, 1) {
		f.expect(msg.UUID)
	}
}

func (g *guarded) assignedWhileForbidden(t *testing.T) {
	broker := g.connect(t)
	topic := newTopic(t, broker, 4)
	check(t, broker.Publish(topic, numbered(0, 40, 40)...))
	leaver := follow(t, broker, "acl", topic)
	leaver.ids(40)
	survivor := follow(t, broker, "acl", topic)
	next(t, survivor.assignments)
	next(t, survivor.assignments)

	lift := g.deny(t, topic, kadm.OpAll)
	awaitReport(t, survivor, topic)
	check(t, leaver.Close())
	testenv.Eventually(t, "the rebalance", func() bool {
		groups, err := g.admin.DescribeGroups(t.Context(), "acl")
		return err == nil && groups["acl"].State == "Stable" && len(groups["acl"].Members) == 1
	})
	awaitReport(t, survivor, topic)
	lift()

	testenv.Eventually(t, "good health", func() bool { return health(t.Context(), survivor.Subscriber) == nil })
	check(t, broker.Publish(topic, numbered(100, 140, 40)...))
	for _, id := range survivor.ids(40) {
		if len(id) < 3 {
			t.Fatalf("record %s came again: a commit was taken for missing", id)
		}
	}
}

func (g *guarded) unreadableTopic(t *testing.T) {
	broker := g.connect(t)
	topic := newTopic(t, broker, 2)
	lift := g.deny(t, topic, kadm.OpRead)
	f := follow(t, broker, "unreadable", topic)
	awaitReport(t, f, topic)
	if n := g.requestsWithin(2 * time.Second); n > 100 {
		t.Errorf("%d requests in 2 s", n)
	}
	lift()
	check(t, broker.Publish(topic, keyed("k", "0")))
	f.expect("0")
}

func (g *guarded) compressedBacklog(t *testing.T) {
	const records, size = 8000, 18_000
	broker := g.connect(t)
	topic := newTopic(t, broker, 2)
	for from := 0; from < records; from += 500 {
		messages := numbered(from, from+500, 500)
		for _, msg := range messages {
			msg.Payload = bytes.Repeat(noise(size/18), 18)
		}
		check(t, broker.Publish(topic, messages...))
	}
	var onDisk int64
	for partition := range 2 {
		segment, err := os.Stat(g.Segment(0, topic, partition))
		check(t, err)
		onDisk += segment.Size()
	}
	_, before := g.proxy.Traffic()
	f := follow(t, broker, "slow", topic)
	for range records / 100 {
		f.ids(100)
		// A consumer that is busy leaves the topic out for a while.
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		_, _ = f.batches.Fetch(ctx, nil, 100)
		cancel()
	}
	_, after := g.proxy.Traffic()
	t.Logf("%d bytes are stored as %d, and %d were downloaded", records*size, onDisk, after-before)
	if onDisk > records*size/10 || after-before > 2*onDisk {
		t.Fail()
	}
}

func (g *guarded) deletedTopic(t *testing.T) {
	broker := g.connect(t)
	gone, kept := newTopic(t, broker, 1), newTopic(t, broker, 1)
	check(t, broker.Publish(gone, keyed("k", "0")))
	_, err := g.admin.DeleteTopic(t.Context(), gone)
	check(t, err)
	// A slow round makes the client look at its topics again.
	g.proxy.Delay(400 * time.Millisecond)
	check(t, broker.Publish(kept, keyed("k", "0")))
	g.proxy.Restore()
	testenv.Eventually(t, "silence", func() bool { return g.requestsWithin(2*time.Second) == 0 })
	check(t, broker.Publish(kept, keyed("k", "1")))
}
