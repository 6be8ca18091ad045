package kafka_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/kafka"
)

// Only the first partition to be refused finds the topic still stamping its records.
func TestRefusedClockRejectsNoRecordOfAnyPartition(t *testing.T) {
	t.Parallel()
	var log journal
	cluster, broker := fake(t, kafka.Config{Logger: log.logger()}, kfake.SeedTopics(4, "t"))
	cluster.Fault(kfake.Fault{Keys: requests(kmsg.Produce), Err: kerr.InvalidTimestamp, Count: -1, When: func(r kmsg.Request) bool {
		_, batch := firstBatch(r)
		return batch.FirstTimestamp != -1
	}})
	// One record a key, since only a batch of one record can be blamed on it.
	check(t, broker.Publish("t", numbered(0, 4, 4)...))
	if got, warnings := stored(t, broker, "t"), strings.Count(log.String(), "clock"); got != 4 || warnings != 1 {
		t.Errorf("stored %d records and logged %q", got, &log)
	}
}
