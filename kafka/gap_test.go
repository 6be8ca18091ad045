package kafka_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

// hearingGaps returns a context for Subscribe, and the gaps that it is told of.
func hearingGaps(t *testing.T) (context.Context, <-chan transport.Gap) {
	gaps := make(chan transport.Gap, 100)
	return transport.WithGapHandler(t.Context(), func(_ context.Context, gap transport.Gap) error {
		gaps <- gap
		return nil
	}), gaps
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

func TestRecreatedTopicIsReportedAndHasANewID(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t, "a")
	other := newTopic(t, broker, 1)
	check(t, broker.Publish(other, keyed("k", "held")))
	ctx, gaps := hearingGaps(t)
	subscriber := join(t, broker, group)
	messages := subscribe(ctx, t, subscriber, topic)
	held := expect(t, subscribe(ctx, t, subscriber, other), "held")
	old := expect(t, messages, "0")
	old.Ack()
	awaitCommit(t, broker, group, topic, 1)

	recreate(t, broker, topic, 1)
	check(t, broker.Publish(topic, numbered(1, 3, 2)...))
	fresh := expect(t, messages, "1")
	expect(t, messages, "2")
	gap := next(t, gaps)
	wantGap(t, gap, transport.Recreated, 1, 0)
	if was, is := transport.TopicID(old.Context()), transport.TopicID(fresh.Context()); was != gap.TopicID || is == was || is == "" {
		t.Errorf("the topic's ids were %q and %q, and the gap is %+v", was, is, gap)
	}
	if held.Context().Err() != nil || len(gaps) > 0 {
		t.Errorf("another topic was interrupted (%v), or there are %d more gaps", held.Context().Err(), len(gaps))
	}
}

// Kafka lets a commit that was on its way land on the topic's successor.
func TestCommitOfAnEarlierTopicIsNotUsed(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t, "a", "b")
	stale := kadm.Offsets{topic: {0: {Topic: topic, At: 2, LeaderEpoch: -1, Metadata: "eventkit-topic-id:earlier"}}}
	check(t, kadm.NewClient(peer(t, testenv.Kafka(t))).CommitAllOffsets(t.Context(), group, stale))
	wantDrained(t, broker, group, endOffsets(t, broker, topic), false, "a stale commit")
	ctx, gaps := hearingGaps(t)
	expect(t, subscribe(ctx, t, join(t, broker, group), topic), "0")
	wantGap(t, next(t, gaps), transport.Recreated, 2, 0)
}

func TestNothingPassesAGapUntilItIsRecorded(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t, "a", "b", "c")
	admin := kadm.NewClient(peer(t, testenv.Kafka(t)))
	check(t, admin.CommitAllOffsets(t.Context(), group, at(topic, 1)))
	_, err := admin.DeleteRecords(t.Context(), at(topic, 2))
	check(t, err)
	var tries atomic.Int32
	var mended atomic.Bool
	ctx := transport.WithGapHandler(t.Context(), func(context.Context, transport.Gap) error {
		if tries.Add(1); mended.Load() {
			return nil
		}
		return errors.New("the database is down")
	})
	subscriber := join(t, broker, group)
	in := collect(subscribe(ctx, t, subscriber, topic))
	testenv.Eventually(t, "tries for longer than a commit takes", func() bool { return tries.Load() > 6 })
	if offset := committed(t, broker, group, topic)[0]; offset != 1 || in.count() > 0 || health(ctx, subscriber) == nil {
		t.Errorf("committed %d and delivered %d, with health %v", offset, in.count(), health(ctx, subscriber))
	}
	mended.Store(true)
	awaitCommit(t, broker, group, topic, 3)
}
