package acceptance

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	stock "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"

	"github.com/kazmaps/eventkit/internal/testenv"
)

// These tests are of where a group goes on, given its position in Postgres and its commit in Kafka.

func onRealKafka(t *testing.T) setting {
	return setting{producer: sharedDatabase(t), consumer: sharedDatabase(t), brokers: testenv.RealKafka(t), defaultRetry: true}
}

// readWithWatermill has a stock subscriber of the group acknowledge and commit all that is published.
func (s *system) readWithWatermill() {
	config := stock.DefaultSaramaSubscriberConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = 50 * time.Millisecond
	for _, topic := range []string{s.odd, s.even} {
		subscriber, err := stock.NewSubscriber(stock.SubscriberConfig{
			Brokers: s.brokers, Unmarshaler: stock.DefaultMarshaler{}, ConsumerGroup: s.group, OverwriteSaramaConfig: config,
		}, nil)
		s.check(err)
		defer testenv.Go(s.t, func(ctx context.Context) error {
			messages, err := subscriber.Subscribe(ctx, topic)
			if err != nil {
				return err
			}
			for msg := range messages {
				msg.Ack()
			}
			return subscriber.Close()
		})()
	}
	s.awaitCommitted()
}

// deleteOffsets does to a stopped group what Kafka does when its offsets expire.
func (s *system) deleteOffsets() {
	s.admin(func(admin sarama.ClusterAdmin) (err error) {
		testenv.Eventually(s.t, "the group is empty", func() bool {
			err = admin.DeleteConsumerGroup(s.group)
			return !errors.Is(err, sarama.ErrNonEmptyGroup)
		})
		return err
	})
}

// rewind does what kafka-consumer-groups.sh --reset-offsets --to-earliest does.
func (s *system) rewind() {
	start := map[int32]sarama.OffsetAndMetadata{0: {LeaderEpoch: -1}, 1: {LeaderEpoch: -1}}
	s.admin(func(admin sarama.ClusterAdmin) error {
		response, err := admin.AlterConsumerGroupOffsets(s.group, map[string]map[int32]sarama.OffsetAndMetadata{s.odd: start, s.even: start}, nil)
		if err != nil {
			return err
		}
		for _, partitions := range response.Errors {
			for _, code := range partitions {
				if !errors.Is(code, sarama.ErrNoError) {
					return code
				}
			}
		}
		return nil
	})
}

// wantApplied waits until all is consumed, and checks an account's steps.
func (s *system) wantApplied(account string, want ...int) {
	s.t.Helper()
	s.awaitQuiet()
	s.awaitStored()
	if got := s.applied(s.group, account); !slices.Equal(got, want) {
		s.t.Fatalf("the steps of %s were applied as %v, want %v", account, got, want)
	}
}

func TestAGroupAdoptedFromWatermillGoesOnWhereItWasAfterItsOffsetsExpire(t *testing.T) {
	t.Parallel()
	type own struct{}
	s := newSystem(t, kindsOf[own](), onRealKafka(t))
	s.relay(s.box)
	s.add("account", 1, 4)
	s.readWithWatermill()

	// It is idle, and so stores no event that could move a position.
	stop := s.consume(s.newConsumer(s.group))
	testenv.Eventually(t, "all four partitions are assigned", func() bool {
		return len(query[string](t, s.consumer, `SELECT topic FROM positions`)) == 4
	})
	stop()
	s.deleteOffsets()

	s.add("account", 5, 6)
	s.consume(s.newConsumer(s.group))
	s.wantApplied("account", 5, 6)
}

func TestAGroupWhoseOffsetsExpireRepeatsNothingWhoseClaimIsPruned(t *testing.T) {
	t.Parallel()
	type own struct{}
	s := newSystem(t, kindsOf[own](), onRealKafka(t))
	s.add("account", 1, 4) // a new group begins at the oldest record
	stop := s.start()
	s.wantApplied("account", 1, 2, 3, 4)
	stop()
	s.deleteOffsets()
	s.consumer.exec(t, `DELETE FROM inbox; DELETE FROM queues`)

	s.add("account", 5, 6)
	s.start()
	s.wantApplied("account", 1, 2, 3, 4, 5, 6)
}

func TestAServiceThatMovesWithoutItsTablesGoesOnFromItsCommitAndWarns(t *testing.T) {
	t.Parallel()
	type own struct{}
	const warning = "last read into another database"
	set, logs := onRealKafka(t), newLogs(t)
	set.logger = logs.logger
	s := newSystem(t, kindsOf[own](), set)
	stop := s.start()
	s.add("account", 1, 2)
	s.wantApplied("account", 1, 2)
	stop()
	if strings.Contains(logs.String(), warning) {
		t.Error("a new group is warned")
	}

	first := s.consumer
	s.consumer = sharedDatabase(t)
	s.consumer.exec(t, createEffects)
	s.check(s.newConsumer(s.group).Migrate(t.Context()))
	s.add("account", 3, 4)
	stop = s.start()
	s.wantApplied("account", 3, 4)
	stop()
	contains(t, "the log", logs.String(), warning)

	// Back in a database that has positions, those count.
	s.consumer = first
	s.add("account", 5, 6)
	s.start()
	s.wantApplied("account", 1, 2, 3, 4, 5, 6)
}

func TestAGroupRewoundByAnotherClientReadsAgainAndDropsTheRepeats(t *testing.T) {
	t.Parallel()
	type own struct{}
	s := newSystem(t, kindsOf[own](), onRealKafka(t))
	stop := s.start()
	s.add("account", 1, 4)
	forgotten := s.add("forgotten", 1, 1)
	s.wantApplied("account", 1, 2, 3, 4)
	stop()

	// This one runs again only if its record is read again.
	s.consumer.exec(t, `DELETE FROM inbox WHERE event_id = '`+forgotten+`'`)
	s.rewind()
	s.add("account", 5, 6)
	s.start()
	s.wantApplied("account", 1, 2, 3, 4, 5, 6)
	s.wantApplied("forgotten", 1, 1)
}

// Format 2 copied Kafka's commits into Postgres now and then, so its positions lag. The events
// between have claims or are pruned, and none of them is lost.
func TestAnUpgradedGroupGoesOnFromItsCommit(t *testing.T) {
	t.Parallel()
	type own struct{}
	set := onRealKafka(t)
	set.consumer, set.unmigrated = load(t, secondFormat.database(), testenv.Database(t)), true
	s := newSystem(t, kindsOf[own](), set)
	s.check(s.box.Migrate(t.Context()))
	s.relay(s.box)
	s.add("account", 1, 4)
	s.readWithWatermill() // like format 2, it names no database in its commits
	_, err := s.consumer.pool.Exec(t.Context(), `INSERT INTO eventkit.positions
		SELECT $1, topic, part, '', 0, 0, -1, -1, -1, 0, 1 FROM unnest($2::text[]) topic, generate_series(0, 1) part`, s.group, []string{s.odd, s.even})
	s.check(err)

	consumer := s.newConsumer(s.group)
	s.check(consumer.Migrate(t.Context()))
	s.add("account", 5, 6)
	s.consume(consumer)
	s.wantApplied("account", 5, 6)
	if losses := query[string](t, s.consumer, `SELECT cause FROM eventkit.losses`); len(losses) > 0 {
		t.Errorf("losses are recorded: %q", losses)
	}
}
