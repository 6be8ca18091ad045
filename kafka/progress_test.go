package kafka_test

import (
	"context"
	"maps"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
)

func endOffsets(t *testing.T, broker *kafka.Broker, topics ...string) transport.Offsets {
	t.Helper()
	ends, err := broker.EndOffsets(t.Context(), topics)
	check(t, err)
	return ends
}

func wantDrained(t *testing.T, broker *kafka.Broker, group string, ends transport.Offsets, want bool, why string) {
	t.Helper()
	if got, err := broker.Drained(t.Context(), group, ends); err != nil || got != want {
		t.Fatalf("%s: drained is %t (%v), want %t", why, got, err, want)
	}
}

func TestDrainedFollowsCommitsAndRetention(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t, "a", "b", "c")
	admin := kadm.NewClient(peer(t, testenv.Kafka(t)))
	missing, empty := testenv.Name(t, "missing"), newTopic(t, broker, 2)
	ends := endOffsets(t, broker, topic, missing, empty)
	if len(ends) != 2 || ends[topic][0] != 3 || !maps.Equal(ends[empty], map[int32]int64{0: 0, 1: 0}) {
		t.Fatalf("ends are %v", ends)
	}
	ends[missing] = map[int32]int64{0: 7}
	check(t, broker.Publish(topic, keyed("d", "later")))

	wantDrained(t, broker, group, ends, false, "no commit")
	for offset, want := range map[int64]bool{2: false, 3: true, 4: true, 99: false} {
		check(t, admin.CommitAllOffsets(t.Context(), group, at(topic, offset)))
		wantDrained(t, broker, group, ends, want, "after a commit")
	}
	_, err := admin.DeleteRecords(t.Context(), at(topic, 3))
	check(t, err)
	wantDrained(t, broker, group+"-new", ends, true, "expired records")
}

func TestTransactionsAreReadCommittedAndTheirMarkersDrain(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t)
	writer := peer(t, testenv.Kafka(t), kgo.TransactionalID(group), kgo.DefaultProduceTopic(topic))
	write := func(id string) {
		check(t, writer.BeginTransaction())
		record := &kgo.Record{Key: []byte("k"), Headers: []kgo.RecordHeader{{Key: "_watermill_message_uuid", Value: []byte(id)}}}
		check(t, writer.ProduceSync(t.Context(), record).FirstErr())
	}
	end := func(commit kgo.TransactionEndTry, offset int64) {
		check(t, writer.EndTransaction(t.Context(), commit))
		testenv.Eventually(t, "the marker", func() bool { return stored(t, broker, topic) == offset })
	}
	eventuallyDrained := func(group string, ends transport.Offsets) {
		testenv.Eventually(t, "drained", func() bool {
			drained, err := broker.Drained(t.Context(), group, ends)
			check(t, err)
			return drained
		})
	}
	write("aborted")
	ends := endOffsets(t, broker, topic)
	wantDrained(t, broker, group, ends, false, "an open transaction")
	end(kgo.TryAbort, 2)
	eventuallyDrained(group, ends)

	write("committed")
	end(kgo.TryCommit, 4)
	write("aborted too")
	end(kgo.TryAbort, 6)
	ends = endOffsets(t, broker, topic)
	wantDrained(t, broker, group, ends, false, "a committed record behind an aborted one")
	// Other clients commit the offset after the last record, short of the markers.
	check(t, kadm.NewClient(writer).CommitAllOffsets(t.Context(), group+"-stock", at(topic, 3)))
	eventuallyDrained(group+"-stock", ends)

	messages := subscribe(t.Context(), t, join(t, broker, group), topic)
	expect(t, messages, "committed").Ack()
	awaitCommit(t, broker, group, topic, 6)
	check(t, broker.Publish(topic, keyed("k", "plain")))
	expect(t, messages, "plain")
}

func TestCompactedGapsAreDrainedAndReadAcross(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{})
	check(t, cluster.CreateTopic("t", 1, map[string]string{"cleanup.policy": "compact"}))
	check(t, broker.Publish("t", numbered(0, 3, 1)...))
	ends := endOffsets(t, broker, "t")
	wantDrained(t, broker, "g", ends, false, "before compaction")
	check(t, broker.Publish("t", numbered(3, 4, 1)...))
	check(t, broker.Publish("t", keyed("other", "4")))
	cluster.Compact()
	wantDrained(t, broker, "g", ends, true, "after compaction")
	expect(t, read(t, broker, "t"), "3")
}

func TestDrainedIsNeverTrueOnAnError(t *testing.T) {
	t.Parallel()
	for _, fault := range []kfake.Fault{
		{Keys: requests(kmsg.Metadata), Topic: "t", Err: kerr.TopicAuthorizationFailed},
		{Keys: requests(kmsg.Metadata), Topic: "t", Err: kerr.LeaderNotAvailable},
		{Keys: requests(kmsg.OffsetFetch), Err: kerr.CoordinatorLoadInProgress},
		{Keys: requests(kmsg.ListOffsets), Err: kerr.UnknownTopicOrPartition},
		{Keys: requests(kmsg.ListOffsets), Err: kerr.OffsetNotAvailable},
		{Keys: requests(kmsg.Fetch), Err: kerr.NotLeaderForPartition},
	} {
		cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "t"))
		check(t, broker.Publish("t", keyed("k", "0")))
		ends := endOffsets(t, broker, "t")
		fault.Count = -1
		handle := cluster.Fault(fault)
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			_ = handle.Wait(ctx, 2)
			cancel()
		}()
		if drained, err := broker.Drained(ctx, "g", ends); drained || err == nil {
			t.Errorf("%v: drained is %t (%v), want an error", fault.Err, drained, err)
		}
		cancel()
	}
}

func TestBrokersWithStaleMetadataHideNoTopic(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.NumBrokers(3), kfake.SeedTopics(1, "t"))
	check(t, broker.Publish("t", keyed("k", "0")))
	for leader, lagging := range [][]int32{{1, 2}, {0, 2}, {0, 1}} {
		check(t, cluster.MoveTopicPartition("t", 0, int32(leader)))
		fault := cluster.Fault(kfake.Fault{Keys: requests(kmsg.Metadata), Nodes: lagging, Topic: "t", Err: kerr.UnknownTopicOrPartition, Count: -1})
		ends := endOffsets(t, broker, "t")
		if ends["t"][0] != 1 {
			t.Fatalf("ends are %v", ends)
		}
		// The last look, at the record itself, waits for the lagging broker.
		go func() {
			_ = fault.Wait(t.Context(), fault.Hits()+6)
			fault.Remove()
		}()
		wantDrained(t, broker, "g", ends, false, "stale metadata")
		fault.Remove()
	}
}
