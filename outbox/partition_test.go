package outbox_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/outbox"
)

func TestOnKafkaOnlyAnOfflinePartitionsAggregatesWait(t *testing.T) {
	t.Parallel()
	const topic = "order.placed"
	ctx := t.Context()
	cluster, err := launch.StartKafka(ctx, launch.KafkaConfig{Nodes: 3, HeapMB: 384})
	testenv.Check(t, err)
	t.Cleanup(cluster.Close)
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Brokers...), kgo.ConsumeTopics(topic))
	check(t, err)
	defer client.Close()

	// Each partition has one replica, and the third node has only partition 0.
	spec := kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: -1, ReplicationFactor: -1,
		Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: new("1")}}}
	for partition, node := range []int32{3, 1, 2, 1, 2, 1} {
		spec.ReplicaAssignment = append(spec.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(partition), Replicas: []int32{node}})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, spec)
	created, err := request.RequestWith(ctx, client)
	if err != nil || created.Topics[0].ErrorCode != 0 {
		t.Fatalf("got %+v, %v", created, err)
	}

	var log []sent
	seen, partitionOf := map[string]bool{}, map[string]int32{}
	read := func(n int) {
		t.Helper()
		testenv.Eventually(t, fmt.Sprintf("%d events on the topic", n), func() bool {
			for _, r := range client.PollFetches(nil).Records() { //nolint:staticcheck // nil returns what is buffered
				msg := message.NewMessage("", r.Value)
				for _, h := range r.Headers {
					msg.Metadata[h.Key] = string(h.Value)
				}
				msg.UUID = msg.Metadata[envelope.HeaderEventID]
				log = append(log, sentOf(topic, msg))
				seen[msg.UUID] = true
				partitionOf[string(r.Key)] = r.Partition
			}
			return len(seen) >= n
		})
	}

	ours, err := kafka.Connect(ctx, kafka.Config{Brokers: cluster.Brokers, Logger: testenv.Logger(t)})
	check(t, err)
	t.Cleanup(func() { check(t, ours.Close()) })
	// No call ever times out, so one that waited for the partition would hold its batch for good.
	f := setup(t, func(c *outbox.Config) { c.PublishTimeout = time.Hour })
	relay(t, f.Outbox, ours)
	const orders = 600
	f.add(series("a", orders, 1)...)
	read(orders)
	f.awaitDepth(0)
	var offline, online []string
	for _, order := range slices.Sorted(maps.Keys(partitionOf)) {
		if partitionOf[order] == 0 {
			offline = append(offline, order)
		} else {
			online = append(online, order)
		}
	}
	add := func(orders []string, first, last int) int {
		var events []event.Any
		for n := first; n <= last; n++ {
			for _, order := range orders {
				events = append(events, place(order, n))
			}
		}
		f.add(events...)
		return len(events)
	}

	cluster.Kill(2)
	const rounds = 5
	each := 7000/len(offline) + 1 // more rows than the relay holds at once
	waiting, flowed := add(offline, 1, each), orders
	for n := 1; n <= rounds; n++ {
		flowed += add(online, n, n)
		waiting += add(offline, each+n, each+n)
		read(flowed)
	}
	f.awaitDepth(waiting)
	check(t, awaitHealth(t, f.Outbox, true))
	failed, err := f.ops.List(ctx, outboxdb.Filter{Failed: true, Limit: orders})
	check(t, err)
	for _, r := range failed {
		if partitionOf[r.AggregateID] != 0 || r.State != outboxdb.Retrying || !strings.Contains(r.Error, "partition") {
			t.Errorf("got %+v", r)
		}
	}
	if len(failed) == 0 {
		t.Error("no row shows why it waits")
	}

	check(t, cluster.Restart(ctx, 2))
	f.awaitDepth(0)
	read(flowed + waiting)
	wantInOrder(t, log, flowed+waiting)
}
