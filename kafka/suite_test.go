package kafka_test

import (
	"context"
	"os"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

// initializing creates the topics that the suite announces, which the library's
// subscriber never does.
type initializing struct {
	message.Subscriber
	broker *kafka.Broker
}

func (s initializing) SubscribeInitialize(topic string) error {
	return s.broker.EnsureTopics(context.Background(), topics.Topic{Name: topic, Partitions: 1})
}

func pubSub(t *testing.T, group string) (message.Publisher, message.Subscriber) {
	// Two connections, since the suite closes a publisher and goes on with its subscriber.
	config := kafka.Config{Brokers: testenv.RealKafka(t)}
	reader := connect(t, config)
	return connect(t, config), initializing{join(t, reader, group), reader}
}

var features = tests.Features{
	ConsumerGroups: true, Persistent: true, GuaranteedOrder: true,
	// The same cases with fewer messages and members, as under -short.
	ForceShort: os.Getenv("EVENTKIT_TEST_FULL_SUITE") == "",
}

// The cases are listed because tests.TestPubSub skips some, and CI accepts no skip.
// Its TestReconnect is left out: it reads a slice that one of its own goroutines
// appends to, which the race detector refuses. "make chaos" restarts brokers instead.
func TestWatermillSuite(t *testing.T) {
	t.Parallel()
	for name, run := range map[string]func(*testing.T, tests.TestContext, tests.PubSubConstructor){
		"PublishSubscribe":                  tests.TestPublishSubscribe,
		"ConcurrentSubscribe":               tests.TestConcurrentSubscribe,
		"ConcurrentSubscribeMultipleTopics": tests.TestConcurrentSubscribeMultipleTopics,
		"ResendOnError":                     tests.TestResendOnError,
		"NoAck":                             tests.TestNoAck,
		"ContinueAfterSubscribeClose":       tests.TestContinueAfterSubscribeClose,
		"ConcurrentClose":                   tests.TestConcurrentClose,
		"ContinueAfterErrors":               tests.TestContinueAfterErrors,
		"PublishSubscribeInOrder":           tests.TestPublishSubscribeInOrder,
		"PublisherClose":                    tests.TestPublisherClose,
		"Topic":                             tests.TestTopic,
		"MessageCtx":                        tests.TestMessageCtx,
		"SubscribeCtx":                      tests.TestSubscribeCtx,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			group := testenv.Name(t, "suite") // one for each case, so that they do not rebalance each other
			run(t, tests.TestContext{TestID: tests.NewTestID(), Features: features},
				func(t *testing.T) (message.Publisher, message.Subscriber) { return pubSub(t, group) })
		})
	}
	t.Run("ConsumerGroups", func(t *testing.T) {
		tests.TestConsumerGroups(t, tests.TestContext{TestID: tests.NewTestID(), Features: features}, pubSub)
	})
}

// In Kafka, a subscriber that should see old messages again needs a new group.
func TestWatermillSuiteWithNewGroups(t *testing.T) {
	t.Parallel()
	features := features
	features.NewSubscriberReceivesOldMessages = true
	tests.TestNewSubscriberReceivesOldMessages(t, tests.TestContext{TestID: tests.NewTestID(), Features: features},
		func(t *testing.T) (message.Publisher, message.Subscriber) { return pubSub(t, testenv.Name(t, "suite")) })
}
