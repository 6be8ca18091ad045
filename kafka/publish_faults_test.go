package kafka_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
)

func firstBatch(request kmsg.Request) (produce *kmsg.ProduceRequest, batch kmsg.RecordBatch) {
	produce, _ = request.(*kmsg.ProduceRequest)
	_ = batch.ReadFrom(produce.Topics[0].Partitions[0].Records)
	return produce, batch
}

func TestRequestsAreIdempotentAndForAllReplicas(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(6, "t"))
	all := cluster.Fault(kfake.Fault{Keys: requests(kmsg.Produce), Observe: true, Count: -1})
	unsafe := cluster.Fault(kfake.Fault{Keys: requests(kmsg.Produce), Observe: true, Count: -1, When: func(r kmsg.Request) bool {
		produce, batch := firstBatch(r)
		return produce.Acks != -1 || batch.ProducerID < 0
	}})
	check(t, broker.Publish("t", numbered(0, 1000, 1000)...))
	if n := stored(t, broker, "t"); all.Hits() == 0 || unsafe.Hits() > 0 || n != 1000 {
		t.Errorf("%d of %d requests were unsafe; %d of 1000 records are stored", unsafe.Hits(), all.Hits(), n)
	}
}

func TestPassingFaultsNeitherLoseNorRepeatNorReorder(t *testing.T) {
	t.Parallel()
	t.Run("many keys", func(t *testing.T) { passFaults(t, 10) })
	t.Run("runs", func(t *testing.T) { passFaults(t, 2) })
}

func passFaults(t *testing.T, keys int) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.NumBrokers(3), kfake.SeedTopics(3, "t"))
	cluster.Fault(kfake.Fault{Keys: requests(kmsg.InitProducerID), Err: kerr.CoordinatorLoadInProgress, Count: 2})
	sent := 0
	for _, code := range []*kerr.Error{
		kerr.RequestTimedOut, kerr.NotEnoughReplicasAfterAppend, // both after writing
		kerr.NotEnoughReplicas, kerr.NotLeaderForPartition, kerr.KafkaStorageError, kerr.UnknownTopicOrPartition,
		kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID, kerr.InvalidProducerEpoch, kerr.UnknownServerError,
	} {
		fault := cluster.Fault(kfake.Fault{Keys: requests(kmsg.Produce), Err: code, Count: 2})
		onlyRejected(t, publishBatch(t, broker, "t", numbered(sent, sent+30, keys)))
		awaitHits(t, fault, 2)
		cluster.ShufflePartitionLeaders()
		sent += 30
	}
	if n := stored(t, broker, "t"); n != int64(sent) {
		t.Fatalf("stored %d records, want %d", n, sent)
	}
	inOrder(t, take(t, read(t, broker, "t"), sent))
}

// produceReply is how the reply to a produce request names partition 0 of a topic.
func produceReply(cluster *kfake.Cluster, topic string) string {
	return string(cluster.TopicInfo(topic).TopicID[:]) + "\x02\x00\x00\x00\x00"
}

func TestLostAcknowledgementRepeatsNothing(t *testing.T) {
	t.Parallel()
	var proxy *faultproxy.Proxy
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "marker"), listenBehind(t, &proxy))
	check(t, broker.Publish("marker", numbered(0, 5, 1)...))
	cut := proxy.CutAtReply(produceReply(cluster, "marker"))
	check(t, broker.Publish("marker", numbered(5, 10, 1)...))
	next(t, cut)
	if n := stored(t, broker, "marker"); n != 10 {
		t.Errorf("stored %d records, want 10", n)
	}
}

// The broker has the abandoned batch. Under the same sequence number, it would
// acknowledge the next one as a repeat and drop it.
func TestRecordAfterAnAbandonedOneIsNotMistakenForIt(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "t"))
	fault := cluster.Fault(kfake.Fault{Keys: requests(kmsg.Produce), Err: kerr.RequestTimedOut, Count: -1})
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- broker.PublishBatch(ctx, []string{"t"}, numbered(0, 1, 1))[0] }()
	awaitHits(t, fault, 1)
	cancel()
	if err := next(t, result); !errors.Is(err, context.Canceled) || transport.Rejected(err) {
		t.Errorf("got %v, want the context's error", err)
	}
	before := fault.Hits()
	go func() { result <- broker.Publish("t", keyed("key-0", "1")) }()
	awaitHits(t, fault, before+2) // so that the old batch has failed for the last time
	fault.Remove()
	check(t, next(t, result))
	if n := stored(t, broker, "t"); n != 2 {
		t.Errorf("stored %d records, want 2", n)
	}
}

func TestUnnamedInvalidRecordIsFoundByHalving(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "t"))
	cluster.Fault(kfake.Fault{Keys: requests(kmsg.Produce), Err: kerr.InvalidRecord, Count: -1, When: func(r kmsg.Request) bool {
		_, batch := firstBatch(r)
		return bytes.Contains(batch.Records, []byte("poison"))
	}})
	all := cluster.Fault(kfake.Fault{Keys: requests(kmsg.Produce), Observe: true, Count: -1})
	messages := numbered(0, 1000, 1000)
	messages[700].Payload = []byte("poison")
	onlyRejected(t, publishBatch(t, broker, "t", messages), 700)
	inOrder(t, take(t, read(t, broker, "t"), 999))
	if all.Hits() > 30 {
		t.Errorf("took %d requests", all.Hits())
	}
}

func TestRecordThatBreaksTheBrokerFailsAlone(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "t"))
	cluster.Fault(kfake.Fault{Keys: requests(kmsg.Produce), Err: kerr.UnknownServerError, Count: -1, When: func(r kmsg.Request) bool {
		_, batch := firstBatch(r)
		return bytes.Contains(batch.Records, []byte("poison"))
	}})
	messages := numbered(0, 10, 10)
	messages[4].Payload = []byte("poison")
	onlyRejected(t, publishBatch(t, broker, "t", messages), 4)

	// Lone calls share batches, so there too the blame must fall on the right one.
	results := make([]error, 50)
	var callers sync.WaitGroup
	for i, msg := range numbered(10, 60, 50) {
		if i == 20 {
			msg.Payload = []byte("poison")
		}
		callers.Go(func() { results[i] = broker.Publish("t", msg) })
	}
	callers.Wait()
	onlyRejected(t, results, 20)
	if n := stored(t, broker, "t"); n != 9+49 {
		t.Errorf("stored %d records, want 58", n)
	}
}

func TestNoRecordOvertakesARefusedOneOfItsKey(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{})
	topic := configuredTopic(t, broker, "max.message.bytes", "2000")
	const callers, run = 16, 30
	var calls sync.WaitGroup
	for caller := range callers {
		calls.Go(func() {
			messages := numbered(0, run, 1)
			for _, msg := range messages {
				msg.Metadata.Set(kafka.KeyMetadata, fmt.Sprint(caller))
			}
			messages[caller].Payload = noise(3000)
			for i, err := range publishBatch(t, broker, topic, messages) {
				if (err == nil) != (i < caller) || transport.Rejected(err) != (i == caller) {
					t.Errorf("caller %d: result %d is %v", caller, i, err)
				}
			}
		})
	}
	calls.Wait()
	const want = callers * (callers - 1) / 2
	if n := stored(t, broker, topic); n != want {
		t.Fatalf("stored %d records, want %d", n, want)
	}
	inOrder(t, take(t, read(t, broker, topic), want))
}

func TestForbiddenTopicFailsAlone(t *testing.T) {
	t.Parallel()
	for _, key := range []kmsg.Key{kmsg.Metadata, kmsg.Produce} {
		cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "open", "secret"))
		fault := cluster.Fault(kfake.Fault{Keys: requests(key), Topic: "secret", Err: kerr.TopicAuthorizationFailed, Count: -1})
		names := []string{"open", "secret", "open"}
		onlyRejected(t, broker.PublishBatch(t.Context(), names, numbered(0, 3, 1)), 1)
		fault.Remove()
		onlyRejected(t, broker.PublishBatch(t.Context(), names, numbered(0, 3, 1)))
	}
}

func TestTroubledPartitionHoldsBackNoOther(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "well", "ill"))
	fault := cluster.Fault(kfake.Fault{Keys: requests(kmsg.Produce), Topic: "ill", Err: kerr.NotEnoughReplicas, Count: -1})
	result := make(chan error)
	go func() { result <- broker.Publish("ill", keyed("k", "0")) }()
	awaitHits(t, fault, 2)
	check(t, broker.Publish("well", keyed("k", "0")))
	fault.Remove()
	check(t, next(t, result))
}

func TestRefusedClockSendsWithoutTimestamps(t *testing.T) {
	t.Parallel()
	var log journal
	cluster, broker := fake(t, kafka.Config{Logger: log.logger()}, kfake.SeedTopics(1, "t"))
	cluster.Fault(kfake.Fault{Keys: requests(kmsg.Produce), Err: kerr.InvalidTimestamp, Count: -1, When: func(r kmsg.Request) bool {
		_, batch := firstBatch(r)
		return batch.FirstTimestamp != -1
	}})
	check(t, broker.Publish("t", numbered(0, 3, 1)...))
	if stored(t, broker, "t") != 3 || !strings.Contains(log.String(), "clock") {
		t.Errorf("stored %d records and logged %q", stored(t, broker, "t"), &log)
	}
}

func TestRecreatedTopicIsWrittenAndReadAfresh(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(4, "t"))
	in := collect(read(t, broker, "t"))
	check(t, broker.Publish("t", numbered(0, 40, 20)...))
	in.await(t, 40)
	check(t, cluster.DeleteTopic("t"))
	onlyRejected(t, publishBatch(t, broker, "t", numbered(0, 1, 1)), 0)
	check(t, cluster.CreateTopic("t", 2, nil))
	check(t, broker.Publish("t", numbered(40, 140, 20)...))
	in.await(t, 140)
}

func TestOutageIsNoRejectionAndEndsWithTheTimeout(t *testing.T) {
	t.Parallel()
	proxy, broker := behindProxy(t, kafka.Config{PublishTimeout: 300 * time.Millisecond}, kfake.SeedTopics(1, "t"))
	proxy.Refuse()
	err := broker.Publish("t", keyed("k", "0"))
	if !errors.Is(err, context.DeadlineExceeded) || transport.Rejected(err) {
		t.Errorf("got %v, want a timeout", err)
	}
	proxy.Restore()
	testenv.Eventually(t, "publishing", func() bool { return broker.Publish("t", keyed("k", "1")) == nil })
	expect(t, read(t, broker, "t"), "1") // and not the one that was given up
}

func TestSilentConnectionsAreReplaced(t *testing.T) {
	t.Parallel()
	proxy, broker := behindProxy(t, kafka.Config{RequestTimeout: 2 * time.Second}, kfake.SeedTopics(1, "t"))
	in := collect(read(t, broker, "t"))
	check(t, broker.Publish("t", keyed("k", "0")))
	in.await(t, 1)
	proxy.SilenceOpen()
	check(t, broker.Publish("t", keyed("k", "1")))
	in.await(t, 2)
}

func TestCloseEndsWaitingCalls(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "t"))
	fault := cluster.Fault(kfake.Fault{Keys: requests(kmsg.Produce), Err: kerr.NotEnoughReplicas, Count: -1})
	results := make([]error, 4)
	var callers sync.WaitGroup
	for i := range results {
		callers.Go(func() { results[i] = broker.Publish("t", keyed("k", "0")) })
	}
	awaitHits(t, fault, 1)
	check(t, broker.Close())
	callers.Wait()
	if slices.ContainsFunc(results, func(err error) bool { return err == nil || !strings.Contains(err.Error(), "closed") }) {
		t.Errorf("got %v", results)
	}
}

// The broker has the batch, whose acknowledgement was lost, and then refuses its repeat.
// Under the same sequence number, it would acknowledge the next batch and drop it.
func TestRecordAfterARefusedRepeatIsNotMistakenForIt(t *testing.T) {
	t.Parallel()
	var proxy *faultproxy.Proxy
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "marker"), listenBehind(t, &proxy))
	check(t, broker.Publish("marker", keyed("k", "0")))
	var first kmsg.Request
	cluster.Fault(kfake.Fault{Keys: requests(kmsg.Produce), Err: kerr.TopicAuthorizationFailed, Count: 1, When: func(r kmsg.Request) bool {
		if first == nil {
			first = r
		}
		return r != first
	}})
	cut := proxy.CutAtReply(produceReply(cluster, "marker"))
	onlyRejected(t, publishBatch(t, broker, "marker", numbered(1, 2, 1)), 0)
	next(t, cut)
	check(t, broker.Publish("marker", keyed("k", "2")))
	if n := stored(t, broker, "marker"); n != 3 {
		t.Errorf("stored %d records, want 3", n)
	}
}

func TestThrottlingIsAnOutageAndNoRejection(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "t"))
	fault := cluster.Fault(kfake.Fault{Keys: requests(kmsg.Produce), Err: kerr.PolicyViolation, Count: 3})
	onlyRejected(t, publishBatch(t, broker, "t", numbered(0, 10, 2)))
	if n := stored(t, broker, "t"); n != 10 || fault.Hits() != 3 {
		t.Errorf("stored %d records after %d refusals", n, fault.Hits())
	}
}

func TestRefusedProducerIDNamesTheRightThatIsMissing(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "t"))
	fault := cluster.Fault(kfake.Fault{Keys: requests(kmsg.InitProducerID), Err: kerr.ClusterAuthorizationFailed, Count: -1})
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- broker.PublishBatch(ctx, []string{"t"}, numbered(0, 1, 1))[0] }()
	awaitHits(t, fault, 2)
	cancel()
	if err := next(t, result); transport.Rejected(err) || !strings.Contains(fmt.Sprint(err), "WriteDataIdempotently") {
		t.Errorf("got %v", err)
	}
	fault.Remove()
	check(t, broker.Publish("t", keyed("k", "0")))
}

// Apache Kafka does this when a request has a batch that franz-go emptied after a refusal.
func TestConnectionThatGoesSilentAfterARefusalIsLeftEarly(t *testing.T) {
	t.Parallel()
	var proxy *faultproxy.Proxy
	cluster, broker := fake(t, kafka.Config{RequestTimeout: 15 * time.Minute}, kfake.SeedTopics(1, "t"), listenBehind(t, &proxy))
	check(t, broker.Publish("t", keyed("k", "0")))
	cluster.Fault(kfake.Fault{Keys: requests(kmsg.Produce), Err: kerr.PolicyViolation})
	var tries atomic.Int32
	cluster.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if tries.Add(1) == 2 {
			proxy.SilenceOpen()
		}
		return nil, nil, false
	})
	check(t, broker.Publish("t", keyed("k", "1")))
	if tries.Load() != 3 {
		t.Errorf("the record was sent %d times, want 3", tries.Load())
	}
}

func TestPublishKeepsTheOrderOfAllItsMessages(t *testing.T) {
	t.Parallel()
	_, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "t"))
	check(t, broker.Publish("t", keyed("a", "0"), keyed("a", "1"), keyed("b", "2"), keyed("", "3"), keyed("", "4"), keyed("c", "5")))
	follow(t, broker, "g", "t").expect("0", "1", "2", "3", "4", "5")
}

func TestPublishTimeoutCountsFromTheLastAcknowledgement(t *testing.T) {
	t.Parallel()
	const timeout, delay = 3 * time.Second, 50 * time.Millisecond
	proxy, broker := behindProxy(t, kafka.Config{PublishTimeout: timeout}, kfake.SeedTopics(1, "t"))
	proxy.Delay(delay)
	check(t, broker.Publish("t", numbered(0, int(timeout/delay)+5, 1)...))
}
