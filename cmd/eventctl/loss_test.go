package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/topics"
)

// peer is another client of the stage's Kafka.
func (s *stage) peer(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(strings.Split(s.sh.getenv("KAFKA_BROKERS"), ",")...))...)
	s.Must(err)
	s.t.Cleanup(client.Close)
	return client
}

// expire deletes a topic's records below an offset, as retention does.
func (s *stage) expire(topic string, offset int64) {
	s.t.Helper()
	deleted, err := kadm.NewClient(s.peer()).DeleteRecords(s.t.Context(), kadm.Offsets{topic: {0: {Topic: topic, At: offset}}})
	s.Must(err)
	s.Must(deleted.Error())
}

func (s *stage) deleteTopic(topic string) {
	s.t.Helper()
	_, err := kadm.NewClient(s.peer()).DeleteTopic(s.t.Context(), topic)
	s.Must(err)
	testenv.Eventually(s.t, "the topic to go", func() bool {
		ids, err := s.client.TopicIDs(s.t.Context(), []string{topic})
		return err == nil && len(ids) == 0
	})
}

func (s *stage) recreate(topic string) {
	s.t.Helper()
	s.deleteTopic(topic)
	s.Must(s.broker.EnsureTopics(s.t.Context(), topics.Topic{Name: topic, Partitions: 1}))
}

// asViewer is the shell of someone who cannot write.
func (s *stage) asViewer() shell {
	return s.sh.with("DATABASE_URL", s.URL+"&default_transaction_read_only=on")
}

// wantLosses compares what reconcile finds with want, "expired 100; ...", and what status does.
func (s *stage) wantLosses(sh shell, want string) {
	s.t.Helper()
	status := exitFailed
	if want == "" {
		status = exitFine
	}
	var got []string
	for _, o := range sh.run(status, "reconcile --json --group", s.group).objects() {
		if o["kind"] == "loss" {
			got = append(got, fmt.Sprint(o["cause"], " ", o["records"]))
		}
	}
	if strings.Join(got, "; ") != want {
		s.t.Fatalf("losses: got %q, want %q", got, want)
	}
	var problems strings.Builder
	run(s.t.Context(), []string{"status", "--json"}, sh.getenv, &problems, &problems)
	if strings.Count(problems.String(), `"code":"lost-records"`) != len(got) {
		s.t.Fatalf("status does not have %d losses:\n%s", len(got), &problems)
	}
}

func (s *stage) acceptLoss() printed {
	s.t.Helper()
	return s.sh.run(exitFine, "group accept-loss --reason resent --group", s.group)
}

func TestRecordsThatExpireUnreadAreALossUntilItIsAccepted(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	s.publishMany(s.made, 0, 5)
	s.consume(g)
	s.publishMany(s.made, 5, 110)
	s.expire(s.made, 105)
	s.wantLosses(s.asViewer(), "expired 100")
	s.Want(`SELECT cause FROM losses`)

	// The group goes on, and only Postgres remembers.
	s.consume(g)
	s.wantLosses(s.asViewer(), "expired 100")
	s.sh.with("KAFKA_BROKERS", "").run(exitFailed, "status").has("100 records of " + s.made + " partition 0 expired unread")
	s.sh.run(exitFailed, "reconcile --repair --reason r --group", s.group).has("accept-loss").lacks("Nothing is missing")
	s.sh.run(exitUsage, "group accept-loss --group", s.group).has("--reason")
	s.acceptLoss().has("accepted: 100 records")
	s.acceptLoss().has("no loss to accept")
	s.sh.run(exitFine, "dlq audit --json").values("action reason outcome", "accept-loss resent accepted")
	s.wantLosses(s.sh, "")

	// One that is accepted while the group is stopped does not come back when it starts.
	s.publishMany(s.made, 110, 120)
	s.expire(s.made, 117)
	s.wantLosses(s.sh, "expired 7")
	s.acceptLoss()
	s.consume(g)
	s.wantLosses(s.sh, "")
	g.Run(s.broker)
	s.sh.run(exitFine, "status").has("Nothing is stuck.")
}

func TestAGroupThatHasNeverCommittedLosesRecordsToo(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	s.consume(g)
	s.publishMany(s.made, 0, 8)
	s.expire(s.made, 8)

	// The look at its start fails, and its first commit comes before the next is due.
	s.Exec(`ALTER TABLE losses RENAME TO away`)
	g.Run(s.broker)
	testenv.Eventually(t, "the subscription", func() bool { return g.Consumer.Health(t.Context()) == nil })
	s.Exec(`ALTER TABLE away RENAME TO losses`)
	s.publishMany(s.made, 8, 10)
	s.awaitDrained(s.group, s.made)
	s.wantLosses(s.asViewer(), "expired 8")
}

func TestARecreatedTopicIsALossForAStoppedGroupAndARunningOne(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	s.publishMany(s.made, 0, 5)
	s.consume(g)
	s.publishMany(s.made, 5, 105)
	s.wantLosses(s.sh, "")
	s.deleteTopic(s.made)
	s.wantLosses(s.sh, "deleted 100")
	s.Must(s.broker.EnsureTopics(t.Context(), topics.Topic{Name: s.made, Partitions: 1}))
	s.publishMany(s.made, 200, 210)
	s.wantLosses(s.asViewer(), "recreated 100")
	s.consume(g)
	s.wantLosses(s.asViewer(), "recreated 100")
	s.acceptLoss()

	g.Run(s.broker)
	s.recreate(s.made)
	s.publishMany(s.made, 300, 301)
	g.AwaitEffects(16)
	testenv.Eventually(t, "the replica to record it", func() bool { return len(s.Texts(`SELECT cause FROM losses WHERE NOT accepted`)) == 1 })
	s.wantLosses(s.asViewer(), "recreated 0")
}

func TestANewGroupMarkersAndAResetAreNoLoss(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	s.publishMany(s.made, 0, 20)
	s.expire(s.made, 10)
	producer := s.peer(kgo.TransactionalID(s.group), kgo.DefaultProduceTopic(s.sold))
	for _, commit := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
		s.Must(producer.BeginTransaction())
		s.Must(producer.ProduceSync(t.Context(), &kgo.Record{Headers: []kgo.RecordHeader{{Key: "Event-Type", Value: []byte("other")}}}).FirstErr())
		s.Must(producer.EndTransaction(t.Context(), commit))
	}
	stop := g.Run(s.broker)
	testenv.Eventually(t, "commits past the markers", func() bool {
		at, err := s.client.CommittedOffsets(t.Context(), s.group, []string{s.made, s.sold})
		return err == nil && at[s.made][0] == 20 && at[s.sold][0] == 4
	})
	stop()
	s.expire(s.sold, 4)
	s.wantLosses(s.sh, "")
	s.sh.run(exitFine, "group reset --to earliest --reason r --group", s.group).has("no longer has the older records of " + s.made)
	s.wantLosses(s.sh, "")
	s.consume(g)
	s.wantLosses(s.sh, "")
}
