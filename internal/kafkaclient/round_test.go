package kafkaclient

import (
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// producerInMemory returns a Producer for a synctest bubble, and its broker of one topic.
func producerInMemory(t *testing.T, topic string) (*Producer, *kfake.Cluster) {
	t.Helper()
	var network kfake.VirtualNetwork
	cluster, err := launch.StartFake(kfake.Ports(9092), kfake.ListenFn(network.Listen), kfake.SeedTopics(6, topic))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	client, err := New(Config{Brokers: cluster.ListenAddrs()})
	if err != nil {
		t.Fatal(err)
	}
	inMemory := kgo.Dialer(network.DialContext)
	client.Close()
	if client.kgo, err = client.dial(inMemory); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	producer := client.Producer()
	for _, l := range producer.lanes {
		l.options = append(l.options, inMemory)
	}
	t.Cleanup(producer.Close)
	return producer, cluster
}

// On the real clock the linger may end in mid-round, and franz-go's sender may still be awake
// from the round before. Either splits a request, which does no harm but cannot be counted.
func TestRoundOfManyKeysIsOneRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		producer, cluster := producerInMemory(t, "t")
		requests := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Observe: true, Count: -1})
		publish := func() (took int) {
			messages := make([]*message.Message, 1000)
			for i := range messages {
				messages[i] = message.NewMessage(strconv.Itoa(i), nil)
				messages[i].Metadata.Set(transport.KeyMetadata, strconv.Itoa(i))
			}
			before := requests.Hits()
			if err := producer.Publish(t.Context(), "t", messages); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
			return requests.Hits() - before
		}
		publish() // a topic's first records go as its partitions are learnt
		if took := publish(); took != 1 {
			t.Errorf("1,000 keys took %d requests, want 1", took)
		}
	})
}
