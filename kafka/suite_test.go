package kafka_test

import (
	"context"
	"os"
	"sync"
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

func TestWatermillSuite(t *testing.T) {
	t.Parallel()
	var groups sync.Map // one for each case, so that they do not rebalance each other
	tests.TestPubSub(t, features, func(t *testing.T) (message.Publisher, message.Subscriber) {
		group, _ := groups.LoadOrStore(t.Name(), testenv.Name(t, "suite"))
		name, _ := group.(string)
		return pubSub(t, name)
	}, pubSub)
}

// In Kafka, a subscriber that should see old messages again needs a new group.
func TestWatermillSuiteWithNewGroups(t *testing.T) {
	t.Parallel()
	features := features
	features.NewSubscriberReceivesOldMessages = true
	tests.TestNewSubscriberReceivesOldMessages(t, tests.TestContext{TestID: tests.NewTestID(), Features: features},
		func(t *testing.T) (message.Publisher, message.Subscriber) { return pubSub(t, testenv.Name(t, "suite")) })
}
