package kafka_test

import (
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/kafka"
)

// A run that franz-go split would no longer be taken or refused whole.
func TestOneKeyGoesInRunsOfOneBatchOnceItsPartitionIsWritten(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(3, "t"))
	var (
		mu    sync.Mutex
		sizes = map[int32]int32{} // by each batch's first sequence number
	)
	cluster.Fault(kfake.Fault{Keys: requests(kmsg.Produce), Observe: true, Count: -1, When: func(r kmsg.Request) bool {
		_, batch := firstBatch(r)
		mu.Lock()
		defer mu.Unlock()
		sizes[batch.FirstSequence] = batch.NumRecords
		return true
	}})
	check(t, broker.Publish("t", numbered(0, 500, 1)...))
	inOrder(t, take(t, read(t, broker, "t"), 500))

	mu.Lock()
	defer mu.Unlock()
	// On a busy machine, more than one record may have to go alone.
	if alone := int32(len(sizes) - 1); alone < 1 || alone > 100 || sizes[alone] != 500-alone {
		t.Errorf("the batches have %v records, want the first alone and then the rest in one", sizes)
	}
}

func TestPublishKeepsTheOrderAcrossKeysThatCouldGoInRuns(t *testing.T) {
	t.Parallel()
	_, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "t"))
	messages := numbered(0, 60, 1)
	messages[30].Metadata.Set(kafka.KeyMetadata, "other")
	check(t, broker.Publish("t", messages...))
	f := follow(t, broker, "g", "t")
	for _, msg := range messages {
		f.expect(msg.UUID)
	}
}
