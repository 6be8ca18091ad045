package kafka_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

// scenario publishes messages with these keys, and the ids 0, 1, …, to one partition.
func scenario(t *testing.T, keys ...string) (broker *kafka.Broker, topic, group string) {
	t.Helper()
	broker = connect(t, kafka.Config{})
	topic = newTopic(t, broker, 1)
	for i, key := range keys {
		check(t, broker.Publish(topic, keyed(key, strconv.Itoa(i))))
	}
	return broker, topic, testenv.Name(t, "group")
}

func TestKeysOvertakeEachOtherButNotThemselves(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t, "a", "a", "", "", "b")
	messages := subscribe(t.Context(), t, join(t, broker, group), topic)
	a, keyless := expect(t, messages, "0"), expect(t, messages, "2")
	expect(t, messages, "4")
	keyless.Ack()
	expect(t, messages, "3")
	a.Metadata.Set("scribble", "x")
	a.Nack()
	if a = expect(t, messages, "0"); a.Metadata.Get("scribble") != "" {
		t.Error("the redelivery has the first reader's changes")
	}
	a.Ack()
	expect(t, messages, "1")
}

func TestOnlyTheFinishedPrefixIsCommitted(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t, "a", "b", "c", "d", "e")
	subscriber := join(t, broker, group)
	messages := subscribe(t.Context(), t, subscriber, topic)
	var got message.Messages
	for i := range 5 {
		got = append(got, expect(t, messages, strconv.Itoa(i)))
	}
	got[4].Ack()
	got[2].Ack()
	got[0].Ack()
	awaitCommit(t, broker, group, topic, 1)
	got[1].Ack()
	check(t, subscriber.Close())
	if offset := committed(t, broker, group, topic)[0]; offset != 3 {
		t.Errorf("Close committed %d, want 3", offset)
	}
	expect(t, subscribe(t.Context(), t, join(t, broker, group), topic), "3")
}

func TestStuckRecordDoesNotStopOtherKeys(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t, "stuck")
	const many = 6000 // many more than may be unacknowledged
	check(t, broker.Publish(topic, numbered(1, many+1, 100)...))
	messages := subscribe(t.Context(), t, join(t, broker, group), topic)
	stuck := expect(t, messages, "0")
	inOrder(t, take(t, messages, many))
	if offset := committed(t, broker, group, topic)[0]; offset > 0 {
		t.Errorf("committed %d, past the stuck record", offset)
	}
	stuck.Ack()
	awaitCommit(t, broker, group, topic, many+1)
}

func TestTopicCanBeSubscribedToAgainAsSoonAsItsContextEnds(t *testing.T) {
	t.Parallel()
	broker, topic, group := scenario(t, "a", "a", "a")
	subscriber := join(t, broker, group)
	for _, id := range []string{"0", "1", "2"} {
		ctx, cancel := context.WithCancel(t.Context())
		expect(t, subscribe(ctx, t, subscriber, topic), id).Ack()
		cancel()
	}
}

func TestAllTopicsShareOneMemberAndItsJoin(t *testing.T) {
	t.Parallel()
	names := []string{"a", "b", "c", "d", "e"}
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(2, names...))
	joins := cluster.Fault(kfake.Fault{Keys: requests(kmsg.SyncGroup), Observe: true, Count: -1})
	subscriber := join(t, broker, "g")
	var channels []<-chan *message.Message
	for _, name := range names {
		channels = append(channels, subscribe(t.Context(), t, subscriber, name))
	}
	for _, name := range names {
		check(t, broker.Publish(name, keyed("k", name)))
	}
	collect(channels...).await(t, len(names))
	if members := cluster.GroupInfo("g").Members; len(members) != 1 || members[0].NumAssigned() != 10 || joins.Hits() > 2 {
		t.Errorf("%d joins gave the members %+v", joins.Hits(), members)
	}
	if _, err := subscriber.Subscribe(t.Context(), "a"); err == nil {
		t.Error("a second subscription to one topic was accepted")
	}
	check(t, subscriber.Close())
	if members := cluster.GroupInfo("g").Members; len(members) != 0 {
		t.Errorf("Close left %+v in the group", members)
	}
}

func TestRebalanceInterruptsOnlyThePartitionThatMoves(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{})
	topic, group := newTopic(t, broker, 2), testenv.Name(t, "group")
	check(t, broker.Publish(topic, numbered(0, 20, 20)...))
	first := subscribe(t.Context(), t, join(t, broker, group), topic)
	held := map[string]message.Messages{}
	for range 20 {
		msg := next(t, first)
		partition := msg.Metadata.Get(kafka.PartitionMetadata)
		held[partition] = append(held[partition], msg)
	}
	held["0"][0].Ack()
	held["1"][0].Ack()

	again := next(t, subscribe(t.Context(), t, join(t, broker, group), topic))
	moved := again.Metadata.Get(kafka.PartitionMetadata)
	if again.UUID != held[moved][1].UUID {
		t.Errorf("the new owner began with %s, want the first unacknowledged one, %s", again.UUID, held[moved][1].UUID)
	}
	for partition, messages := range held {
		if ended := messages[1].Context().Err() != nil; ended != (partition == moved) {
			t.Errorf("partition %s moved, and the context of partition %s has ended: %t", moved, partition, ended)
		}
		for _, msg := range messages {
			msg.Ack() // late, for the one that moved
		}
	}
	testenv.Eventually(t, "the commit of the partition that stayed", func() bool {
		offsets := committed(t, broker, group, topic)
		return offsets[0]+offsets[1] == int64(1+20-len(held[moved]))
	})
}

func TestMembersWithDifferentTopicsShareAGroup(t *testing.T) {
	t.Parallel()
	broker := connect(t, kafka.Config{})
	shared, added, group := newTopic(t, broker, 2), testenv.Name(t, "added"), testenv.Name(t, "group")
	old := collect(subscribe(t.Context(), t, join(t, broker, group), shared))
	check(t, broker.Publish(shared, keyed("k", "hello")))
	old.await(t, 1) // so the old member leads

	upgraded := join(t, broker, group)
	onShared, onAdded := collect(subscribe(t.Context(), t, upgraded, shared)), collect(subscribe(t.Context(), t, upgraded, added))
	sent := 0
	testenv.Eventually(t, "both members reading the shared topic", func() bool {
		check(t, broker.Publish(shared, numbered(sent, sent+10, 10)...))
		sent += 10
		return onShared.count() > 0 && old.count() > 1
	})
	check(t, broker.EnsureTopics(t.Context(), topics.Topic{Name: added, Partitions: 4}))
	check(t, broker.Publish(added, numbered(0, 40, 40)...))
	onAdded.await(t, 40)
}

func TestMissingTopicIsQuietAndNotCreated(t *testing.T) {
	t.Parallel()
	var log journal
	cluster, broker := fake(t, kafka.Config{Logger: log.logger()}, kfake.AllowAutoTopicCreation())
	lookups := cluster.Fault(kfake.Fault{Keys: requests(kmsg.Metadata), Observe: true, Count: -1})
	subscriber := join(t, broker, "g")
	messages := subscribe(t.Context(), t, subscriber, "later")
	awaitHits(t, lookups, 2)
	check(t, health(t.Context(), subscriber))
	check(t, cluster.CreateTopic("later", 1, nil)) // fails if it exists
	check(t, broker.Publish("later", keyed("k", "0")))
	expect(t, messages, "0")
	if log.String() != "" {
		t.Errorf("logged %s", &log)
	}
}

func TestEndingOneSubscriptionKeepsTheOthers(t *testing.T) {
	t.Parallel()
	cluster, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "ends", "stays"))
	subscriber := join(t, broker, "g")
	ctx, cancel := context.WithCancel(t.Context())
	ends, stays := subscribe(ctx, t, subscriber, "ends"), collect(subscribe(t.Context(), t, subscriber, "stays"))
	check(t, broker.Publish("ends", keyed("k", "0")))
	expect(t, ends, "0").Ack()
	cancel()
	if msg := next(t, ends); msg != nil {
		t.Errorf("got %v after the end", msg)
	}
	awaitCommit(t, broker, "g", "ends", 1)
	testenv.Eventually(t, "a smaller subscription", func() bool {
		members := cluster.GroupInfo("g").Members
		return len(members) == 1 && fmt.Sprint(members[0].SubscribedTopics) == "[stays]"
	})
	check(t, broker.Publish("stays", keyed("k", "1")))
	stays.await(t, 1)
}

func TestBadNamesAreRefused(t *testing.T) {
	t.Parallel()
	_, broker := fake(t, kafka.Config{})
	if _, err := broker.Subscriber(""); err == nil {
		t.Error("an empty group was accepted")
	}
	if _, err := join(t, broker, "g").Subscribe(t.Context(), "a/b"); err == nil {
		t.Error("an illegal topic was accepted")
	}
}
