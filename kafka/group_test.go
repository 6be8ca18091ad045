package kafka_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	stock "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/kafka"
)

// member is some client in a group, which reports whether it has read a message.
type member func(id string) bool

func printing(program testenv.Program) member {
	return func(id string) bool { return strings.Contains("\n"+program.Output(), "\n"+id+"\n") }
}

func franzMember(t *testing.T, group, topic string, options ...kgo.Opt) member {
	client := peer(t, testenv.RealKafka(t), append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic))...)
	messages := make(chan *message.Message)
	go func() {
		defer close(messages)
		for t.Context().Err() == nil {
			client.PollFetches(t.Context()).EachRecord(func(r *kgo.Record) { messages <- message.NewMessage(string(r.Value), nil) })
		}
	}()
	return collect(messages).has
}

func TestGroupIsSharedWithOtherClientsWhoeverLeads(t *testing.T) {
	t.Parallel()
	brokers := testenv.RealKafka(t)
	others := map[string]func(t *testing.T, group, topic string) member{
		"watermill": func(t *testing.T, group, topic string) member {
			return collect(subscribe(t.Context(), t, stockSubscriber(t, group, stock.DefaultMarshaler{}), topic)).has
		},
		"franz-go": func(t *testing.T, group, topic string) member { return franzMember(t, group, topic) },
		"java": func(t *testing.T, group, topic string) member {
			jars, err := launch.KafkaJars(t.Context())
			testenv.Check(t, err)
			java := launch.Java(jars, "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "org.apache.kafka.tools.consumer.ConsoleConsumer",
				"--bootstrap-server", brokers[0], "--group", group, "--topic", topic, "--from-beginning")
			return printing(testenv.Start(t, nil, java.Path, java.Args[1:]...))
		},
	}
	for name, other := range others {
		for _, leader := range []string{"ours", "theirs"} {
			t.Run(name+"/"+leader, func(t *testing.T) {
				t.Parallel()
				broker := connect(t, kafka.Config{Brokers: brokers})
				topic, group := newTopic(t, broker, 2), testenv.Name(t, "group")
				joiners := []func() member{
					func() member { return collect(subscribe(t.Context(), t, join(t, broker, group), topic)).has },
					func() member { return other(t, group, topic) },
				}
				if leader == "theirs" {
					slices.Reverse(joiners)
				}
				shareAGroup(t, broker, group, topic, joiners[0], joiners[1])
				described, err := kadm.NewClient(peer(t, brokers)).DescribeGroups(t.Context(), group)
				check(t, err)
				// Java knows both, and prefers range.
				if got := described[group].Protocol; name != "java" && (got == "cooperative-sticky") != (name == "franz-go") {
					t.Errorf("the group uses %s", got)
				}
			})
		}
	}
}

// shareAGroup checks that two members split a topic, lose nothing, and honour each other's commits.
func shareAGroup(t *testing.T, broker *kafka.Broker, group, topic string, joinFirst, joinSecond func() member) {
	first := joinFirst()
	check(t, broker.Publish(topic, numbered(0, 10, 10)...))
	testenv.Eventually(t, "the first member's commits", func() bool {
		offsets := committed(t, broker, group, topic)
		return offsets[0]+offsets[1] == 10
	})
	second := joinSecond()
	sent := 10
	testenv.Eventually(t, "both members reading", func() bool {
		round := message.Messages(numbered(sent, sent+10, 10))
		sent += 10
		check(t, broker.Publish(topic, round...))
		testenv.Eventually(t, "every message", func() bool {
			return !slices.ContainsFunc(round.IDs(), func(id string) bool { return !first(id) && !second(id) })
		})
		return slices.ContainsFunc(round.IDs(), first) && slices.ContainsFunc(round.IDs(), second)
	})
	if slices.ContainsFunc(message.Messages(numbered(0, 10, 10)).IDs(), second) {
		t.Error("the second member ignored the first one's commits")
	}
}

func TestPeerThatIsSlowToRejoinLeavesUsWorkingAndHealthy(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{Brokers: testenv.RealKafka(t), RequestTimeout: 10 * time.Second})
	topic, group := newTopic(t, broker, 2), testenv.Name(t, "group")
	subscriber := join(t, broker, group)
	var slow atomic.Bool
	dawdling := make(chan time.Time, 1)
	rejoin, hurry := context.WithCancel(t.Context())
	defer hurry()
	var ours *inbox
	shareAGroup(t, broker, group, topic,
		func() member { ours = collect(subscribe(t.Context(), t, subscriber, topic)); return ours.has },
		func() member {
			return franzMember(t, group, topic, kgo.OnPartitionsRevoked(func(context.Context, *kgo.Client, map[string][]int32) {
				if slow.Swap(false) {
					dawdling <- time.Now()
					<-rejoin.Done()
				}
			}))
		})

	slow.Store(true)
	added := newTopic(t, broker, 1)
	later := subscribe(t.Context(), t, subscriber, added)
	check(t, broker.Publish(added, keyed("k", "added")))
	for began, sent := next(t, dawdling), 100_000; time.Since(began) < 25*time.Second; sent += 10 {
		before := ours.count()
		check(t, broker.Publish(topic, numbered(sent, sent+10, 10)...))
		ours.await(t, before+1)
		check(t, health(t.Context(), subscriber))
		time.Sleep(time.Second)
	}
	ends := endOffsets(t, broker, topic)[topic]
	testenv.Eventually(t, "a commit during the rebalance", func() bool {
		offsets := committed(t, broker, group, topic)
		return offsets[0] == ends[0] || offsets[1] == ends[1]
	})
	hurry()
	expect(t, later, "added")
}
