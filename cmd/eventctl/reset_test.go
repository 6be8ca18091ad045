package main

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// publishMany publishes the events e<from> to e<to-1>, of ten aggregates.
func (s *stage) publishMany(topic string, from, to int) {
	s.t.Helper()
	var many []*message.Message
	for i := from; i < to; i++ {
		many = append(many, transport.Message(admintest.Record(topic, "e"+strconv.Itoa(i), strconv.Itoa(i%10))))
	}
	s.Must(s.broker.Publish(topic, many...))
}

// moment returns a time after all that has been published, and before all that will be.
func (s *stage) moment() string {
	time.Sleep(2 * time.Millisecond) // timestamps are in milliseconds
	defer time.Sleep(2 * time.Millisecond)
	return time.Now().UTC().Format(time.RFC3339Nano)
}

func TestResetRebuildsAProjectionExceptForDiscards(t *testing.T) {
	s := newStage(t)
	g, other := s.consumer(), s.Group(s.group+"-other", admintest.Key(s.made))
	g.Break("bad", "bug")
	s.publishMany(s.made, 0, 100)
	s.publish(admintest.Record(s.sold, "bad", "b"), admintest.Record(s.made, "e0", "0"))
	s.consume(g)
	s.consume(other)
	reset := "group reset --to earliest --group " + s.group
	s.sh.run(exitFailed, reset+" --reason r").has("1 parked event")
	s.sh.run(exitFine, "dlq discard bad --reason r --group", s.group)
	stop := g.Run(s.broker)
	s.sh.run(exitFailed, reset+" --reason r").has("live replica")
	s.sh.run(exitFailed, reset+" --dry-run").has("forget 100 claims", "live replica")
	stop()
	s.sh.run(exitUsage, reset).has("--reason")
	s.sh.run(exitUsage, "group reset --reason r --group", s.group).has("--to")

	s.sh.run(exitFine, reset+" --dry-run --json").values("records forgotten discarded", "102 100 1")
	s.sh.run(exitFine, "reconcile --json --group", s.group).values("handled not_reached", "100 0")
	s.sh.run(exitFine, reset+" --reason rebuild").has("forgot 100 claims", "repeat")
	s.sh.run(exitFine, "reconcile --json --group", s.group).values("discarded not_reached missing lost", "1 100 0 0")
	s.sh.run(exitFine, "reconcile --json --group", other.Name).values("handled not_reached", "100 0")
	s.sh.run(exitFine, "dlq audit --json").values("action reason outcome", "reset rebuild reset; discard r discarded")

	g.Fix()
	s.Exec(`TRUNCATE effects`)
	s.consume(g)
	s.Want(`SELECT count(*) || ' ' || count(DISTINCT event_id) FROM effects`, "100 100")
}

func TestResetToATimeForgetsOnlyWhatComesAgainAndNeverSkips(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	s.publish(admintest.Record(s.made, "before", "a"))
	middle := s.moment()
	s.publish(admintest.Record(s.made, "after", "a"), admintest.Record(s.made, "before", "a", "Redrive-Group", "other"))
	s.consume(g)
	s.publish(admintest.Record(s.made, "unread", "a"))
	reset := "group reset --reason r --json --group " + s.group + " --to"
	s.sh.run(exitFine, reset, s.moment()).values("records forgotten", "0 0")
	s.sh.run(exitFine, reset, middle).values("records forgotten", "3 1")
	s.consume(g)
	g.WantEffects("before", "after", "after", "unread")
	s.sh.run(exitFine, "reconcile --group", s.group).has("Nothing is missing.")
}

// failingLog is a log whose reading breaks off.
type failingLog struct {
	*kafkaclient.Client
	records int
}

func (l *failingLog) Scan(ctx context.Context, topic string, from, to map[int32]int64, each func(*message.Message) error) error {
	return l.Client.Scan(ctx, topic, from, to, func(msg *message.Message) error {
		if l.records--; l.records < 0 {
			return errors.New("the link broke")
		}
		return each(msg)
	})
}

func TestAnInterruptedResetIsFinishedByRunningItAgain(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	s.consume(g)
	s.publishMany(s.made, 0, 2100)
	s.Exec(`INSERT INTO inbox (event_id, group_name, outcome) SELECT 'e' || n, $1, 'handled' FROM generate_series(0, 2099) n`, s.group)
	s.Must(s.client.CommitOffsets(t.Context(), s.group, "", transport.Offsets{s.made: {0: 2100}}))

	if _, err := s.Store.Reset(t.Context(), g.Action(), &failingLog{s.client, 2050}, admin.ResetOptions{}); err == nil {
		t.Fatal("the reset was not interrupted")
	}
	s.Want(`SELECT outcome FROM audit_trail`, "pending")
	s.sh.run(exitFine, "group reset --to earliest --reason again --json --group", s.group).values("records forgotten", "2100 100")
	s.Want(`SELECT event_id FROM inbox`)
	s.sh.run(exitFine, "reconcile --json --group", s.group).values("not_reached", "2100")
}

func TestResetRefusesUnderAMemberThatPostgresDoesNotKnow(t *testing.T) {
	s := newStage(t)
	s.publish(admintest.Record(s.made, "e", "a"))
	s.consume(s.consumer())
	subscriber, err := s.broker.Subscriber(s.group)
	s.Must(err)
	_, err = subscriber.Subscribe(t.Context(), s.made)
	s.Must(err)
	testenv.Eventually(t, "a member", func() bool {
		members, _ := s.client.Members(t.Context(), s.group)
		return members > 0
	})
	s.sh.run(exitFailed, "group reset --to earliest --reason r --group", s.group).has("1 member in Kafka")
	s.Want(`SELECT event_id FROM inbox`, "e")
}
