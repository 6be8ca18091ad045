package kafka_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
)

func at(topic string, offset int64) kadm.Offsets {
	return kadm.Offsets{topic: {0: {Topic: topic, At: offset, LeaderEpoch: -1}}}
}

func TestSkippedRecordsAreLogged(t *testing.T) {
	t.Parallel()
	_, topic, group := scenario(t, "a", "a", "a")
	admin := kadm.NewClient(peer(t, testenv.Kafka(t)))
	check(t, admin.CommitAllOffsets(t.Context(), group, at(topic, 1)))
	_, err := admin.DeleteRecords(t.Context(), at(topic, 2))
	check(t, err)
	var log journal
	broker := connect(t, kafka.Config{Logger: log.logger()})
	expect(t, subscribe(t.Context(), t, join(t, broker, group), topic), "2").Ack()
	awaitCommit(t, broker, group, topic, 3)
	if !strings.Contains(log.String(), "cause=expired from=1 to=2") {
		t.Errorf("logged %q", &log)
	}
}

func TestMessagesSayWhichLogTheyAreFrom(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t, "a")
	check(t, kadm.NewClient(peer(t, testenv.Kafka(t))).CommitAllOffsets(t.Context(), group, at(topic, 99)))
	messages := subscribe(t.Context(), t, join(t, broker, group), topic)
	old := expect(t, messages, "0")
	if to, ok := transport.Rewound(old.Context()); !ok || to != 0 {
		t.Errorf("the message says that the log was cut to %d (%t)", to, ok)
	}
	old.Ack()

	recreate(t, broker, topic, 1)
	check(t, broker.Publish(topic, keyed("a", "1")))
	fresh := expect(t, messages, "1").Context()
	_, rewound := transport.Rewound(fresh)
	if was, is := transport.TopicID(old.Context()), transport.TopicID(fresh); was == "" || is == "" || is == was || rewound {
		t.Errorf("the topic's ids were %q and %q, and the new one is rewound: %t", was, is, rewound)
	}
}

// answerThatNothingWasCut has new leaders say where an epoch ended, and counts the answers. Kafka knows
// that from the moment of an election. kfake denies the epoch until it has a record of the next.
func answerThatNothingWasCut(cluster *kfake.Cluster) *atomic.Int32 {
	var answers atomic.Int32
	cluster.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		request, _ := r.(*kmsg.OffsetForLeaderEpochRequest)
		response := &kmsg.OffsetForLeaderEpochResponse{Version: request.Version}
		for _, topic := range request.Topics {
			answer := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
			for _, p := range topic.Partitions {
				answer.Partitions = append(answer.Partitions, kmsg.OffsetForLeaderEpochResponseTopicPartition{
					Partition: p.Partition, LeaderEpoch: p.LeaderEpoch, EndOffset: cluster.PartitionInfo(topic.Topic, p.Partition).HighWatermark,
				})
			}
			response.Topics = append(response.Topics, answer)
		}
		answers.Add(1)
		return response, nil, true
	})
	return &answers
}

func TestReadingFollowsLeadersAndCoordinators(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.NumBrokers(3), kfake.SeedTopics(3, "t"))
	answers := answerThatNothingWasCut(cluster)
	messages := subscribe(t.Context(), t, join(t, broker, "g"), "t")
	for round := range 4 {
		check(t, broker.Publish("t", numbered(round*30, round*30+30, 10)...))
		inOrder(t, take(t, messages, 30))
		testenv.Eventually(t, "the commits", func() bool {
			offsets := committed(t, broker, "g", "t")
			return offsets[0]+offsets[1]+offsets[2] == int64(round*30+30)
		})
		before := answers.Load()
		cluster.ShufflePartitionLeaders()
		cluster.RehashCoordinators()
		if round == 0 {
			testenv.Eventually(t, "a question to a leader that has no record yet", func() bool { return answers.Load() > before })
		}
	}
}

func TestGroupErrorsAreRiddenOut(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "t"))
	faults := []*kfake.FaultHandle{
		cluster.Fault(kfake.Fault{Keys: requests(kmsg.FindCoordinator), Err: kerr.CoordinatorNotAvailable}),
		cluster.Fault(kfake.Fault{Keys: requests(kmsg.JoinGroup), Err: kerr.CoordinatorLoadInProgress}),
		cluster.Fault(kfake.Fault{Keys: requests(kmsg.SyncGroup), Err: kerr.RebalanceInProgress}),
		cluster.Fault(kfake.Fault{Keys: requests(kmsg.OffsetFetch), Err: kerr.NotCoordinator}),
		cluster.Fault(kfake.Fault{Keys: requests(kmsg.Fetch), Err: kerr.KafkaStorageError}),
		cluster.Fault(kfake.Fault{Keys: requests(kmsg.OffsetCommit), Err: kerr.CoordinatorNotAvailable}),
		cluster.Fault(kfake.Fault{Keys: requests(kmsg.Heartbeat), Err: kerr.IllegalGeneration}),
	}
	check(t, broker.Publish("t", numbered(0, 5, 1)...))
	in := collect(subscribe(t.Context(), t, join(t, broker, "g"), "t"))
	for _, fault := range faults {
		awaitHits(t, fault, 1)
	}
	check(t, broker.Publish("t", numbered(5, 10, 1)...))
	in.await(t, 10)
	awaitCommit(t, broker, "g", "t", 10)
}

func TestOutageRevokesInAFewLinesAndThenResumes(t *testing.T) {
	t.Parallel()
	var log journal
	proxy, broker := behindProxy(t, kafka.Config{SessionTimeout: 2 * time.Second, Logger: log.logger()},
		kfake.SeedTopics(1, "t"), kfake.GroupMinSessionTimeout(time.Second))
	check(t, broker.Publish("t", keyed("k", "0")))
	subscriber := join(t, broker, "g")
	messages := subscribe(t.Context(), t, subscriber, "t")
	held := expect(t, messages, "0")

	proxy.Refuse()
	published := make(chan error)
	go func() { published <- broker.Publish("t", keyed("k", "1")) }()
	next(t, held.Context().Done()) // the group may have given the partition away
	testenv.Eventually(t, "ill health", func() bool { return health(t.Context(), subscriber) != nil })
	proxy.Restore()

	check(t, next(t, published))
	collect(messages).await(t, 2)
	testenv.Eventually(t, "good health", func() bool { return health(t.Context(), subscriber) == nil })
	if lines := strings.Count(log.String(), "\n"); lines == 0 || lines > 10 {
		t.Errorf("logged %d lines:\n%s", lines, &log)
	}
}

func TestForbiddenTopicIsReportedAndHoldsBackNoOther(t *testing.T) {
	t.Parallel()
	for _, key := range []kmsg.Key{kmsg.Metadata, kmsg.Fetch} {
		cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "open", "secret"))
		check(t, broker.Publish("secret", keyed("k", "1")))
		fault := cluster.Fault(kfake.Fault{Keys: requests(key), Topic: "secret", Err: kerr.TopicAuthorizationFailed, Count: -1})
		subscriber := join(t, broker, "g")
		in := collect(subscribe(t.Context(), t, subscriber, "open"), subscribe(t.Context(), t, subscriber, "secret"))
		check(t, broker.Publish("open", keyed("k", "0")))
		in.await(t, 1)
		testenv.Eventually(t, "a report", func() bool { return strings.Contains(fmt.Sprint(health(t.Context(), subscriber)), "secret") })
		fault.Remove()
		in.await(t, 2)
	}
}

// A service that stops does both at once.
func TestCloseAsASubscriptionEndsCommitsAndLeaves(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{})
	topic, other := newTopic(t, broker, 1), newTopic(t, broker, 1)
	check(t, broker.Publish(topic, keyed("k", "0")))
	check(t, broker.Publish(other, keyed("k", "0")))
	admin := kadm.NewClient(peer(t, cluster.ListenAddrs()))
	for round := range 10 {
		group := testenv.Name(t, "group")
		subscriber := join(t, broker, group)
		ctx, end := context.WithCancel(t.Context())
		ending, staying := subscribe(ctx, t, subscriber, topic), subscribe(t.Context(), t, subscriber, other)
		expect(t, staying, "0")
		expect(t, ending, "0").Ack()
		end()
		for range ending { // it is closed just before the topic is withdrawn
		}
		check(t, subscriber.Close())

		described, err := admin.DescribeGroups(t.Context(), group)
		check(t, err)
		if at, members := committed(t, broker, group, topic)[0], len(described[group].Members); at != 1 || members != 0 {
			t.Fatalf("round %d: the commit is %d and the group has %d members, want 1 and 0", round, at, members)
		}
	}
}
