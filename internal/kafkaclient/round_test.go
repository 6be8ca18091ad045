package kafkaclient

import (
	"bytes"
	"context"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// The goroutine of one flush may still be sending as the next round is buffered. Here a
// flush is always under way.
func TestNoRecordOvertakesOneThatIsRefusedWhileItsRoundIsBuffered(t *testing.T) {
	t.Parallel()
	cluster, err := launch.StartFake(kfake.SeedTopics(1, "t"))
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.PolicyViolation, Count: -1, When: func(r kmsg.Request) bool {
		produce, ok := r.(*kmsg.ProduceRequest)
		return ok && bytes.Contains(produce.Topics[0].Partitions[0].Records, []byte("refused"))
	}})
	client, err := Connect(t.Context(), Config{Brokers: cluster.ListenAddrs()})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	producer := client.Producer()
	defer producer.Close()
	withPayload := func(payload string) []*message.Message {
		msg := message.NewMessage("id", []byte(payload))
		msg.Metadata.Set(transport.KeyMetadata, "key")
		return []*message.Message{msg}
	}
	const accepted = 3
	if err := producer.Publish(t.Context(), "t", slices.Repeat(withPayload("first"), accepted)); err != nil {
		t.Fatal(err)
	}

	private := producer.pools[ordinary].idle[0]
	ctx, stop := context.WithCancel(t.Context())
	var flushes sync.WaitGroup
	flushes.Go(func() {
		for private.Flush(ctx) == nil && ctx.Err() == nil {
			runtime.Gosched()
		}
	})
	err = producer.Publish(t.Context(), "t", append(withPayload("refused"), slices.Repeat(withPayload("later"), 50_000)...))
	stop()
	flushes.Wait()
	if stored := cluster.PartitionInfo("t", 0).HighWatermark; !transport.Rejected(err) || stored != accepted {
		t.Errorf("%d later records are stored, and Publish returned %v", stored-accepted, err)
	}
}
