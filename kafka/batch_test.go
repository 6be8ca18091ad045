package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

// follower reads batches as a consumer does, and checks that they follow each other.
type follower struct {
	message.Subscriber
	batches     transport.BatchSubscriber
	t           *testing.T
	topics      []string
	assignments chan transport.Assignment
	last        map[transport.Partition]transport.Batch
	gaps        []transport.Gap
}

func newFollower(t *testing.T, broker *kafka.Broker, group string) *follower {
	t.Helper()
	subscriber := join(t, broker, group)
	batches, ok := subscriber.(transport.BatchSubscriber)
	if !ok {
		t.Fatal("the subscriber hands over no batches")
	}
	return &follower{
		Subscriber: subscriber, batches: batches, t: t,
		assignments: make(chan transport.Assignment, 1000), last: map[transport.Partition]transport.Batch{},
	}
}

// follow returns a new member that reads topics from the group's commits.
func follow(t *testing.T, broker *kafka.Broker, group string, topics ...string) *follower {
	t.Helper()
	f := newFollower(t, broker, group)
	for _, topic := range topics {
		f.add(topic, func(_ context.Context, assigned transport.Assignment) (transport.Start, error) {
			f.assignments <- assigned
			return transport.Start{At: assigned.Commit, Database: "ours"}, nil
		})
	}
	return f
}

func (f *follower) add(topic string, resume transport.ResumeFunc) {
	f.t.Helper()
	check(f.t, f.batches.Follow(topic, resume))
	f.topics = append(f.topics, topic)
}

// fetch acknowledges and returns the records of one Fetch.
func (f *follower) fetch(limit int) (records []envelope.Record) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), testenv.Patience)
	defer cancel()
	batches, err := f.batches.Fetch(ctx, f.topics, limit)
	check(f.t, err)
	for _, batch := range batches {
		if last, ok := f.last[batch.Partition]; ok && last.TopicID == batch.TopicID && last.To.Offset != batch.From {
			f.t.Fatalf("a batch from %d follows one to %d", batch.From, last.To.Offset)
		}
		if batch.Gap != nil {
			f.gaps = append(f.gaps, *batch.Gap)
		}
		f.last[batch.Partition] = batch
		records = append(records, batch.Records...)
		f.batches.Ack(batch)
	}
	return records
}

// awaitPartitions fetches until so many have given a record. It goes slowly, so that the first
// still has a backlog when the last has begun.
func (f *follower) awaitPartitions(n int) {
	f.t.Helper()
	testenv.Eventually(f.t, "a record of each partition", func() bool {
		f.fetch(len(f.topics))
		return len(f.last) == n
	})
}

// ids returns the ids of the next n records.
func (f *follower) ids(n int) (ids []string) {
	f.t.Helper()
	for len(ids) < n {
		for _, r := range f.fetch(n - len(ids)) {
			ids = append(ids, r.Headers[envelope.HeaderWatermillID])
		}
	}
	return ids
}

func (f *follower) expect(ids ...string) {
	f.t.Helper()
	if got := f.ids(len(ids)); !slices.Equal(got, ids) {
		f.t.Fatalf("got the records %v, want %v", got, ids)
	}
}

func history(t *testing.T, broker *kafka.Broker) transport.History {
	t.Helper()
	log, ok := transport.LogOf(broker).(transport.History)
	if !ok {
		t.Fatal("the broker has no history")
	}
	return log
}

func awaitState(t *testing.T, broker *kafka.Broker, group, topic string, offset int64, database string) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprintf("a commit at %d that names %q", offset, database), func() bool {
		states, err := history(t, broker).Partitions(t.Context(), group, []string{topic})
		check(t, err)
		return states[0].Commit.Offset == offset && states[0].Database == database
	})
}

func TestPartitionBeginsWhereItsReaderSaysAndTheCommitNamesTheDatabase(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t, "a", "b", "c", "d")
	first := newFollower(t, broker, group)
	first.add(topic, func(context.Context, transport.Assignment) (transport.Start, error) {
		return transport.Start{At: transport.Point{Offset: 2, Epoch: -1}, Database: "the first"}, nil
	})
	awaitState(t, broker, group, topic, 2, "the first")
	first.expect("2")
	check(t, first.Close())

	second := follow(t, broker, group, topic)
	if got := next(t, second.assignments); got.Commit.Offset != 3 || got.Commit.Epoch < 0 || got.Database != "the first" || got.TopicID == "" {
		t.Errorf("the next owner found %+v", got)
	}
	second.expect("3")
	awaitState(t, broker, group, topic, 4, "ours")
}

func TestCommitsThatNameNoDatabase(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t, "a", "b")
	states, err := history(t, broker).Partitions(t.Context(), group, []string{topic})
	check(t, err)
	admin := kadm.NewClient(peer(t, testenv.Kafka(t)))
	for metadata, want := range map[string]int64{
		"another client's":                       1,
		"eventkit-topic-id:" + states[0].TopicID: 1,
		// Kafka lets a commit that was on its way land on the topic's successor.
		"eventkit-topic-id:earlier":                        -1,
		"eventkit-database:ours eventkit-topic-id:earlier": -1,
	} {
		group += "x"
		check(t, admin.CommitAllOffsets(t.Context(), group, kadm.Offsets{topic: {0: {Topic: topic, At: 1, LeaderEpoch: -1, Metadata: metadata}}}))
		awaitState(t, broker, group, topic, want, "")
		f := follow(t, broker, group, topic)
		if got := next(t, f.assignments); got.Commit.Offset != want || got.Database != "" {
			t.Errorf("with the metadata %q, the member found %+v", metadata, got)
		}
		f.expect(fmt.Sprint(max(want, 0)))
		if from := f.last[transport.Partition{Topic: topic}].From; from != want {
			t.Errorf("with the metadata %q, the first batch is from %d", metadata, from)
		}
	}
}

func TestPartitionThatCannotResumeIsReportedAndHoldsBackNoOther(t *testing.T) {
	t.Parallel()
	_, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "sound", "stuck"))
	check(t, broker.Publish("sound", keyed("k", "sound")))
	check(t, broker.Publish("stuck", keyed("k", "stuck")))
	var mended atomic.Bool
	f := follow(t, broker, "g", "sound")
	f.add("stuck", func(context.Context, transport.Assignment) (transport.Start, error) {
		if !mended.Load() {
			return transport.Start{}, errors.New("the database is down")
		}
		return transport.Start{At: transport.NoCommit}, nil
	})
	f.expect("sound")
	awaitReport(t, f, "database is down")
	mended.Store(true)
	f.expect("stuck")
	testenv.Eventually(t, "good health", func() bool { return health(t.Context(), f.Subscriber) == nil })
}

func TestFetchSharesItsLimitAndLeavesOutTheTopicsThatItIsNotAskedFor(t *testing.T) {
	t.Parallel()
	_, broker := fake(t, kafka.Config{}, kfake.SeedTopics(8, "wide"), kfake.SeedTopics(1, "narrow", "left"))
	for _, topic := range []string{"wide", "narrow", "left"} {
		check(t, broker.Publish(topic, numbered(0, 2000, 2000)...))
	}
	f := follow(t, broker, "g", "wide", "narrow", "left")
	f.topics = []string{"wide", "narrow"}
	f.awaitPartitions(9)
	counts := map[string]int{}
	for _, r := range f.fetch(160) {
		counts[r.Topic]++
	}
	if counts["wide"] != 80 || counts["narrow"] != 80 || counts["left"] != 0 {
		t.Errorf("a Fetch of 160 records has %v", counts)
	}
	f.topics = []string{"left"}
	f.expect("0", "1")
}

func TestPartitionsTakeTurnsAtAWholeFetch(t *testing.T) {
	t.Parallel()
	_, broker := fake(t, kafka.Config{}, kfake.SeedTopics(4, "t"))
	check(t, broker.Publish("t", numbered(0, 8000, 8000)...))
	f := follow(t, broker, "g", "t")
	f.awaitPartitions(4)
	taken := map[int32]int{}
	for range 4 {
		records := f.fetch(20)
		if first, last := records[0].Partition, records[len(records)-1].Partition; first != last {
			t.Errorf("one Fetch has partitions %d and %d", first, last)
		}
		taken[records[0].Partition] += len(records)
	}
	if !maps.Equal(taken, map[int32]int{0: 20, 1: 20, 2: 20, 3: 20}) {
		t.Errorf("four calls of Fetch have taken %v", taken)
	}
}

func TestBatchesPassMarkersAndAbortedRecords(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t)
	writer := peer(t, testenv.Kafka(t), kgo.TransactionalID(group), kgo.DefaultProduceTopic(topic))
	for _, id := range []string{"aborted", "0", "aborted", "1", "aborted"} {
		check(t, writer.BeginTransaction())
		record := &kgo.Record{Headers: []kgo.RecordHeader{{Key: envelope.HeaderWatermillID, Value: []byte(id)}}}
		check(t, writer.ProduceSync(t.Context(), record).FirstErr())
		check(t, writer.EndTransaction(t.Context(), id != "aborted"))
	}
	f := follow(t, broker, group, topic)
	f.expect("0", "1")
	for f.last[transport.Partition{Topic: topic}].To.Offset < 10 {
		if records := f.fetch(10); len(records) > 0 {
			t.Fatalf("got %v", records)
		}
	}
	ends := endOffsets(t, broker, topic)
	for position, want := range map[int64]bool{0: true, 3: true, 6: true, 7: false, 10: false, 99: true} {
		unread, err := history(t, broker).Unread(t.Context(), transport.Offsets{topic: {0: position}}, ends)
		if err != nil || unread != want {
			t.Errorf("from offset %d, unread is %t (%v)", position, unread, err)
		}
	}
}

func TestOffsetOutsideTheLogIsAGapThatLeadsToTheOldestRecord(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t, "a", "a", "a", "a")
	admin := kadm.NewClient(peer(t, testenv.Kafka(t)))
	deleted, err := admin.DeleteRecords(t.Context(), at(topic, 2))
	check(t, err)
	check(t, deleted.Error())
	for from, cause := range map[transport.Point]transport.GapCause{
		{Offset: 1, Epoch: -1}:  transport.Expired,
		{Offset: 99, Epoch: -1}: transport.Truncated,
		{Offset: 3, Epoch: 77}:  transport.Truncated, // of a leader that this log never had
	} {
		group += "x"
		f := newFollower(t, broker, group)
		f.add(topic, func(context.Context, transport.Assignment) (transport.Start, error) {
			return transport.Start{At: from}, nil
		})
		f.expect("2", "3")
		if len(f.gaps) != 1 {
			t.Fatalf("from %v, the gaps are %+v", from, f.gaps)
		}
		wantGap(t, f.gaps[0], cause, from.Offset, 2)
	}
}

func TestRecreatedTopicIsAssignedAnewWithAllItsPartitions(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t, "a")
	f := follow(t, broker, group, topic)
	f.expect("0")
	old := next(t, f.assignments)

	recreate(t, broker, topic, 3)
	check(t, broker.Publish(topic, numbered(0, 30, 30)...))
	if fresh := next(t, f.assignments); fresh.TopicID == old.TopicID || fresh.Commit != transport.NoCommit {
		t.Errorf("the topic was assigned as %+v, and then as %+v", old, fresh)
	}
	for seen := map[string]bool{}; len(seen) < 30; {
		clear(f.last) // a partition may be assigned more than once meanwhile
		seen[f.ids(1)[0]] = true
	}
}

func TestNewDoesNotWaitForKafka(t *testing.T) {
	t.Parallel()
	proxy, connected := behindProxy(t, kafka.Config{}, kfake.SeedTopics(1, "t"))
	check(t, connected.Publish("t", keyed("k", "0")))
	proxy.Refuse()
	broker, err := kafka.New(kafka.Config{Brokers: []string{proxy.Addr()}, Logger: testenv.Logger(t)})
	check(t, err)
	defer broker.Close()
	f := follow(t, broker, "g", "t")
	testenv.Eventually(t, "ill health", func() bool { return health(t.Context(), f.Subscriber) != nil })
	proxy.Restore()
	check(t, broker.Publish("t", keyed("k", "1")))
	f.expect("0", "1")

	if _, err := kafka.New(kafka.Config{}); err == nil {
		t.Error("a Config with no broker was accepted")
	}
}

func TestPartitionIsCommittedAtMostFourTimesASecond(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "t"))
	commits := make(chan time.Time, 1000)
	cluster.ControlKey(kmsg.OffsetCommit.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		commits <- time.Now()
		return nil, nil, false
	})
	f := follow(t, broker, "g", "t")
	for done := false; !done; {
		done = len(commits) >= 3
		check(t, broker.Publish("t", keyed("k", "0")))
		f.expect("0")
	}
	check(t, f.Close()) // with one more commit
	for last := <-commits; len(commits) > 0; {
		at := <-commits
		if at.Sub(last) < time.Second/4 {
			t.Errorf("two commits are %s apart", at.Sub(last))
		}
		last = at
	}
}

func TestDamagedBatchIsReportedAndFetchedAgain(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "t"))
	check(t, broker.Publish("t", keyed("k", "0")))
	var mended atomic.Bool
	topicID := cluster.TopicInfo("t").TopicID
	cluster.ControlKey(kmsg.Fetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		damaged := (&kmsg.RecordBatch{Length: 49, Magic: 2, CRC: 1}).AppendTo(nil)
		return &kmsg.FetchResponse{Version: r.GetVersion(), Topics: []kmsg.FetchResponseTopic{{
			TopicID: topicID, Partitions: []kmsg.FetchResponseTopicPartition{{RecordBatches: damaged}},
		}}}, nil, !mended.Load()
	})
	f := follow(t, broker, "g", "t")
	testenv.Eventually(t, "a report", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if batches, _ := f.batches.Fetch(ctx, f.topics, 10); len(batches) > 0 {
			t.Fatalf("got %+v", batches)
		}
		return strings.Contains(fmt.Sprint(health(t.Context(), f.Subscriber)), "unreadable")
	})
	mended.Store(true)
	f.expect("0")
}

func wantGap(t *testing.T, got transport.Gap, cause transport.GapCause, from, to int64) {
	t.Helper()
	if got.Cause != cause || got.From != from || got.To != to || got.Topic == "" || got.TopicID == "" {
		t.Errorf("got the gap %+v, want %s from %d to %d", got, cause, from, to)
	}
}

func recreate(t *testing.T, broker *kafka.Broker, topic string, partitions int) {
	t.Helper()
	_, err := kadm.NewClient(peer(t, testenv.Kafka(t))).DeleteTopic(t.Context(), topic)
	check(t, err)
	testenv.Eventually(t, "the topic to be gone", func() bool {
		ends, err := broker.EndOffsets(t.Context(), []string{topic})
		return err == nil && len(ends) == 0
	})
	check(t, broker.EnsureTopics(t.Context(), topics.Topic{Name: topic, Partitions: partitions}))
}
