package kafka_test

import (
	"bytes"
	"runtime"
	"strconv"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
)

func liveBytes() int64 {
	runtime.GC()
	runtime.GC() // empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc + stats.StackInuse)
}

// It is not parallel, since it measures the process.
func TestBacklogIsHeldInBoundedMemoryAndStarvesNoOtherTopic(t *testing.T) {
	const records, size, limit = 12_000, 16 << 10, 70 << 20 // a backlog of 188 MiB
	broker := connect(t, kafka.Config{Brokers: testenv.RealKafka(t)})
	backlog, live, group := newTopic(t, broker, 24), newTopic(t, broker, 1), testenv.Name(t, "group")
	payload := noise(size)
	for from := 0; from < records; from += 500 {
		messages := numbered(from, from+500, 500)
		for _, msg := range messages {
			msg.Payload = payload
		}
		check(t, broker.Publish(backlog, messages...))
	}
	before := liveBytes()

	// The reader takes whatever comes of the backlog and acknowledges none of it.
	subscriber, ctx := join(t, broker, group), t.Context()
	stuck, flowing := subscribe(ctx, t, subscriber, backlog), subscribe(ctx, t, subscriber, live)
	held := make(chan *message.Message, records)
	go func() {
		for msg := range stuck {
			held <- msg
		}
	}()
	testenv.Eventually(t, "all that the subscriber will hold", func() bool { return liveBytes()-before > 30<<20 })
	for i := range 4 {
		check(t, broker.Publish(live, keyed("k", strconv.Itoa(i))))
		expect(t, flowing, strconv.Itoa(i)).Ack()
		awaitCommit(t, broker, group, live, int64(i+1))
		if grown := liveBytes() - before; grown > limit {
			t.Fatalf("memory grew by %d MiB with %d messages out", grown>>20, len(held))
		}
	}
	seen := map[string]bool{}
	for len(seen) < records {
		msg := next(t, held)
		seen[msg.UUID] = true
		msg.Ack()
	}
}

// It is not parallel, since it measures the process.
func TestBacklogThatInflatesGreatlyIsReadInBoundedMemory(t *testing.T) {
	const records, size, limit = 700, 900 << 10, 80 << 20 // 615 MiB, in less than one fetch
	broker := connect(t, kafka.Config{Brokers: testenv.RealKafka(t), Compression: kafka.Zstd})
	topic := newTopic(t, broker, 6)
	payload := bytes.Repeat([]byte("a"), size)
	for _, msg := range numbered(0, records, records) {
		msg.Payload = payload
		check(t, broker.Publish(topic, msg))
	}
	before := liveBytes()
	var peak int64
	measure := func(read int) {
		if read%50 == 0 {
			peak = max(peak, liveBytes()-before)
		}
	}
	scanned := 0
	check(t, transport.LogOf(broker).Scan(t.Context(), topic, nil, nil, func(*message.Message) error {
		measure(scanned)
		scanned++
		return nil
	}))
	f := follow(t, broker, testenv.Name(t, "group"), topic)
	seen := map[string]bool{}
	for len(seen) < records {
		for _, r := range f.fetch(500) {
			measure(len(seen))
			seen[string(r.Key)] = true
		}
	}
	t.Log(peak>>20, "MiB at most")
	if peak > limit || scanned != records || len(seen) != records {
		t.Errorf("memory grew by %d MiB while %d records were scanned and %d delivered", peak>>20, scanned, len(seen))
	}
}
