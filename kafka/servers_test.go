package kafka_test

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
)

func TestOnABrokerWithLimits(t *testing.T) {
	t.Parallel()
	server := private(t, launch.KafkaConfig{Properties: map[string]string{
		"socket.request.max.bytes": "1046528", "message.max.bytes": "5000000", "quota.window.num": "2",
	}})
	config := kafka.Config{Brokers: server.Brokers}

	t.Run("requests stay under its size", func(t *testing.T) {
		broker := connect(t, config)
		topic := newTopic(t, broker, 6)
		messages := numbered(0, 501, 501)
		for _, msg := range messages {
			msg.Payload = noise(3000)
		}
		messages[200].Payload = noise(1_100_000)
		results := publishBatch(t, broker, topic, messages)
		onlyRejected(t, results, 200)
		if n := stored(t, broker, topic); n != 500 || !strings.Contains(results[200].Error(), "socket.request.max.bytes") {
			t.Errorf("stored %d records, and the large one got %v", n, results[200])
		}
	})

	t.Run("a fetch quota is slow and healthy", func(t *testing.T) {
		const client = "throttled"
		broker := connect(t, kafka.Config{Brokers: server.Brokers, ClientID: client, RequestTimeout: 5 * time.Second})
		admin := kadm.NewClient(peer(t, server.Brokers))
		altered, err := admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
			Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new(client)}}, Ops: []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: 50_000}},
		}})
		check(t, err)
		check(t, altered[0].Err)
		topic := newTopic(t, broker, 1)
		for _, msg := range numbered(0, 20, 20) {
			msg.Payload = noise(40_000)
			check(t, broker.Publish(topic, msg))
		}
		began := time.Now()
		subscriber := join(t, broker, "throttled")
		in := collect(subscribe(t.Context(), t, subscriber, topic))
		testenv.Eventually(t, "every record", func() bool {
			check(t, health(t.Context(), subscriber))
			return in.count() == 20
		})
		if time.Since(began) < 5*time.Second {
			t.Errorf("the quota did not bite: took %s", time.Since(began))
		}
	})

	t.Run("a log that was cut is reported and read from the cut", func(t *testing.T) {
		broker := connect(t, config)
		topic := newTopic(t, broker, 1)
		check(t, broker.Publish(topic, numbered(0, 50, 1)...))
		half, err := os.Stat(server.Segment(0, topic, 0))
		check(t, err)
		check(t, broker.Publish(topic, numbered(50, 100, 1)...))
		stopped, live := follow(t, broker, "stopped", topic), follow(t, broker, "live", topic)
		stopped.ids(100)
		live.ids(100)
		check(t, stopped.Close())
		awaitCommit(t, broker, "live", topic, 100)

		server.Kill(0)
		check(t, os.Truncate(server.Segment(0, topic, 0), half.Size()))
		check(t, server.Restart(t.Context(), 0))
		check(t, broker.Publish(topic, numbered(100, 180, 1)...))

		for _, f := range []*follower{follow(t, broker, "stopped", topic), live} {
			f.expect(message.Messages(numbered(100, 180, 1)).IDs()...)
			if len(f.gaps) != 1 {
				t.Fatalf("the gaps are %+v", f.gaps)
			}
			wantGap(t, f.gaps[0], transport.Truncated, 100, 50)
		}
		awaitCommit(t, broker, "stopped", topic, 130)
	})
}

// placed creates a topic whose partitions have the given replicas, the first of them leading.
func placed(t *testing.T, broker *kafka.Broker, brokers []string, minInSync string, replicas ...[]int32) string {
	t.Helper()
	topic := kmsg.CreateTopicsRequestTopic{
		Topic: testenv.Name(t, "topic"), NumPartitions: -1, ReplicationFactor: -1,
		Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: &minInSync}},
	}
	for id, nodes := range replicas {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(id), Replicas: nodes})
	}
	request := kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}, TimeoutMillis: 60_000}
	created, err := request.RequestWith(t.Context(), peer(t, brokers))
	check(t, err)
	if refusal := created.Topics[0].ErrorMessage; refusal != nil {
		t.Fatal(*refusal)
	}
	testenv.Eventually(t, "the topic", func() bool {
		ends, _ := broker.EndOffsets(t.Context(), []string{topic.Topic})
		return len(ends) == 1
	})
	return topic.Topic
}

// onlyOnePartitionFails publishes to six partitions, of which the last is offline.
func onlyOnePartitionFails(t *testing.T, broker *kafka.Broker, topic string) {
	t.Helper()
	// The call would otherwise last until PublishTimeout, and end with another error.
	failed := 0
	for i, err := range publishBatch(t, broker, topic, numbered(0, 240, 120)) {
		if err != nil {
			failed++
			if !errors.Is(err, transport.ErrNoLeader) || transport.Rejected(err) || !strings.Contains(err.Error(), "partition 5") {
				t.Fatalf("result %d is %v", i, err)
			}
		}
	}
	if failed == 0 {
		t.Error("no record failed")
	}
}

func TestWhenOneOfTwoBrokersFails(t *testing.T) {
	t.Parallel()
	var controller *faultproxy.Proxy
	var links []*faultproxy.Proxy
	server := private(t, launch.KafkaConfig{
		Nodes:      2,
		Properties: map[string]string{"min.insync.replicas": "1"},
		Advertise: func(addr string) (string, error) {
			links = append(links, faultproxy.New(t, addr))
			return links[len(links)-1].Addr(), nil
		},
		ControllerLink: func(addr string) (string, error) {
			controller = faultproxy.New(t, addr)
			return controller.Addr(), nil
		},
	})
	first, second := []int32{1}, []int32{2}
	// The broker that will be cut off is the only one that we are told of.
	broker := connect(t, kafka.Config{Brokers: server.Brokers[1:], RequestTimeout: 10 * time.Second})
	moving := placed(t, broker, server.Brokers, "1", []int32{2, 1})
	offline := placed(t, broker, server.Brokers, "1", first, first, first, first, first, second)
	short := placed(t, broker, server.Brokers, "2", []int32{1, 2})
	admin := kadm.NewClient(peer(t, server.Brokers[:1]))
	awaitBrokers := func(n int) {
		testenv.Eventually(t, strconv.Itoa(n)+" live brokers", func() bool {
			cluster, err := launch.DescribeKafka(t.Context(), server.Brokers[0])
			return err == nil && len(cluster.Brokers) == n
		})
	}

	t.Run("its link to the controller", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var members []*inbox
		for _, group := range []string{"a", "b", "c", "d"} { // so that each broker coordinates some
			members = append(members, collect(subscribe(ctx, t, join(t, broker, group), moving)))
		}
		check(t, broker.Publish(moving, keyed("k", "before")))
		for _, group := range []string{"a", "b", "c", "d"} {
			awaitCommit(t, broker, group, moving, 1)
		}
		controller.Refuse()
		awaitBrokers(1)
		began := time.Now()
		check(t, broker.Publish(moving, keyed("k", "after")))
		t.Log("published after", time.Since(began))
		for _, in := range members {
			in.await(t, 2)
		}
		t.Log("read after", time.Since(began))
		for _, group := range []string{"a", "b", "c", "d"} {
			testenv.Eventually(t, "a commit at the new coordinator", func() bool {
				offsets, _ := admin.FetchOffsets(t.Context(), group)
				return offsets[moving][0].At >= 2
			})
		}
		t.Log("committed after", time.Since(began))
		controller.Restore()
		awaitBrokers(2)
	})

	t.Run("altogether", func(t *testing.T) {
		check(t, broker.Publish(offline, numbered(0, 120, 120)...))
		server.Kill(1)
		onlyOnePartitionFails(t, broker, offline) // while the cluster still lists it
		awaitBrokers(1)
		onlyOnePartitionFails(t, broker, offline)
		results := broker.PublishBatch(t.Context(), []string{short, moving}, numbered(0, 2, 2))
		if !errors.Is(results[0], transport.ErrNoLeader) || results[1] != nil {
			t.Errorf("a partition that is short of replicas, and a sound one, got %v", results)
		}
	})

	t.Run("and the link to the other is slow", func(t *testing.T) {
		links[0].Throttle(2 << 20)
		messages := numbered(0, 400, 400)
		for _, msg := range messages {
			msg.Payload = noise(20_000)
		}
		onlyRejected(t, publishBatch(t, broker, moving, messages))
	})
}
