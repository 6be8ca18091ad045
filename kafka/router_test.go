package kafka_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

func newRouter(t *testing.T) *message.Router {
	router, err := message.NewRouter(message.RouterConfig{CloseTimeout: testenv.Patience}, watermill.NopLogger{})
	check(t, err)
	return router
}

func TestRouterThatStopsLeavesASharedBrokerOpen(t *testing.T) {
	t.Parallel()
	broker, in, group := scenario(t, "a")
	out := newTopic(t, broker, 1)
	forwarded := read(t, broker, out)
	router := newRouter(t)
	router.AddHandler("forward", in, join(t, broker, group), out, broker.Publisher(), message.PassthroughHandler)
	stop := testenv.Go(t, router.Run)
	expect(t, forwarded, "0").Ack()
	stop()
	check(t, broker.Publish(out, keyed("k", "later")))
	expect(t, forwarded, "later")
	if _, ok := broker.Publisher().(transport.BatchPublisher); !ok {
		t.Error("a relay would send one message a call through it")
	}
}

func TestStockPoisonQueueAroundTimeoutPoisonsOnce(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t, "a")
	poisoned := newTopic(t, broker, 1)
	poison, err := middleware.PoisonQueue(broker.Publisher(), poisoned)
	check(t, err)
	router := newRouter(t)
	router.AddMiddleware(poison, middleware.Timeout(time.Millisecond))
	router.AddConsumerHandler("slow", topic, join(t, broker, group), func(msg *message.Message) error {
		<-msg.Context().Done()
		return errors.New("too slow")
	})
	testenv.Go(t, router.Run)
	awaitCommit(t, broker, group, topic, 1)
	if n := stored(t, broker, poisoned); n != 1 {
		t.Errorf("%d messages were poisoned, want 1", n)
	}
}
