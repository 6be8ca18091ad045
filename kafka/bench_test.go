package kafka_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/kafka"
)

const waveSize = 1000

// wave returns messages shaped like the outbox's.
func wave() []*message.Message {
	messages := numbered(0, waveSize, waveSize)
	for _, msg := range messages {
		msg.Payload = []byte(strings.Repeat("p", 120))
		for i := range 11 {
			msg.Metadata.Set(fmt.Sprint("Header-Name-", i), strings.Repeat("v", 24))
		}
	}
	return messages
}

func BenchmarkPublishWaves(b *testing.B) {
	broker := connect(b, kafka.Config{})
	topic, messages := newTopic(b, broker, 6), wave()
	b.ResetTimer()
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			for sent := caller * waveSize; sent < b.N; sent += 4 * waveSize {
				if err := errors.Join(publishBatch(b, broker, topic, messages[:min(waveSize, b.N-sent)])...); err != nil {
					b.Error(err)
				}
			}
		})
	}
	callers.Wait()
}

func BenchmarkPublishOne(b *testing.B) {
	broker := connect(b, kafka.Config{})
	topic, msg := newTopic(b, broker, 6), wave()[0]
	for name, publisher := range map[string]message.Publisher{"ours": broker, "stock": stockPublisher(b, kafka.Marshaler{})} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				check(b, publisher.Publish(topic, msg))
			}
		})
	}
}

func BenchmarkSubscribe(b *testing.B) {
	broker := connect(b, kafka.Config{})
	topic, messages := newTopic(b, broker, 6), wave()
	for sent := 0; sent <= b.N; sent += waveSize {
		check(b, broker.Publish(topic, messages...))
	}
	delivered := subscribe(b.Context(), b, join(b, broker, topic), topic)
	take(b, delivered, 1)
	b.ResetTimer()
	for range b.N {
		(<-delivered).Ack()
	}
}
