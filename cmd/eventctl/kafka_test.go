package main

import (
	"maps"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

// stage is a database and a Kafka, with two topics of one partition and a name for a group.
type stage struct {
	*admintest.Database
	t                 *testing.T
	sh                shell
	broker            *kafka.Broker
	client            *kafkaclient.Client
	made, sold, group string
}

func newStage(t *testing.T) *stage {
	t.Helper()
	t.Parallel()
	return stageOn(t, testenv.Kafka(t))
}

func stageOn(t *testing.T, brokers []string) *stage {
	t.Helper()
	s := &stage{Database: admintest.NewDatabase(t), t: t, made: testenv.Name(t, "made"), sold: testenv.Name(t, "sold"), group: testenv.Name(t, "g")}
	s.sh = newShell(t, s.Database).with("KAFKA_BROKERS", strings.Join(brokers, ","))
	var err error
	s.broker, err = kafka.Connect(t.Context(), kafka.Config{Brokers: brokers, Logger: testenv.Logger(t)})
	s.Must(err)
	t.Cleanup(func() { _ = s.broker.Close() })
	s.client, err = kafkaclient.Connect(t.Context(), kafkaclient.Config{Brokers: brokers})
	s.Must(err)
	t.Cleanup(s.client.Close)
	s.Must(s.broker.EnsureTopics(t.Context(), topics.Topic{Name: s.made, Partitions: 1}, topics.Topic{Name: s.sold, Partitions: 1}))
	return s
}

func (s *stage) consumer() *admintest.Group {
	return s.Group(s.group, admintest.Key(s.made), admintest.Key(s.sold))
}

func (s *stage) publish(records ...envelope.Record) {
	s.t.Helper()
	for _, r := range records {
		s.Must(s.broker.Publish(r.Topic, transport.Message(r)))
	}
}

// consume runs the group until it has read and run all that there is.
func (s *stage) consume(g *admintest.Group) {
	s.t.Helper()
	defer g.Run(s.broker)()
	s.awaitDrained(g.Name, s.Texts(`SELECT topic FROM handlers WHERE group_name = $1`, g.Name)...)
	testenv.Eventually(s.t, "the group's partitions", func() bool { return len(s.Texts(`SELECT topic FROM partitions WHERE group_name = $1`, g.Name)) > 0 })
	g.AwaitIdle()
}

func (s *stage) awaitDrained(group string, names ...string) {
	s.t.Helper()
	testenv.Eventually(s.t, "the group to commit everything", func() bool {
		ends, err := s.broker.EndOffsets(s.t.Context(), names)
		s.Must(err)
		drained, err := s.broker.Drained(s.t.Context(), group, ends)
		return drained && err == nil
	})
}

func (s *stage) read(topic string) (records []envelope.Record) {
	s.t.Helper()
	s.Must(s.client.Scan(s.t.Context(), topic, nil, nil, func(msg *message.Message) error {
		records = append(records, transport.Record(topic, msg))
		return nil
	}))
	return records
}

const classes = "events handled parked discarded skipped before_adoption forgotten not_reached missing"

func TestReconcileAccountsForEveryEventOnceAndRepairsOnlyTheMissing(t *testing.T) {
	s := newStage(t)
	made := func(id string, headers ...string) envelope.Record {
		return admintest.Record(s.made, id, "of-"+id, headers...)
	}
	// The service's old code read two events, and left no claims.
	s.publish(made("old"), made("old-and-again"))
	s.consume(s.consumer())
	s.Exec(`TRUNCATE inbox, handlers, effects`)

	g := s.consumer()
	g.Break("dead", "bug")
	g.Break("dropped", "bug")
	s.publish(made("fine"), made("fine"), made("dead"), made("dropped"), made("lost"), made("lost"), made("absent"), made("old-and-again"),
		made("foreign", "Event-Type", "other"), made("theirs", "Redrive-Group", "other"), made("unreadable", "Schema-Version", "9"))
	s.consume(g)
	s.sh.run(exitFine, "dlq discard dropped --reason r --group", s.group)
	s.publish(made("ahead"))
	reconcile := "reconcile --group " + s.group
	s.sh.run(exitFine, reconcile+" --json").values(classes, "11 4 2 1 2 1 0 1 0")

	s.Exec(`DELETE FROM effects WHERE event_id IN ('lost', 'absent');
		DELETE FROM inbox WHERE event_id IN ('lost', 'old-and-again');
		DELETE FROM events WHERE event_id = 'unreadable'; DELETE FROM failures WHERE event_id = 'unreadable';
		UPDATE inbox SET outcome = 'absent' WHERE event_id = 'absent'`)
	s.sh.run(exitFailed, reconcile+" --json").values(classes, "11 1 1 1 2 2 0 1 3").values("event_id offset", "lost 6; absent 8; unreadable 12")
	s.sh.run(exitFailed, reconcile+" --since 1h").has("missing lost", "11 events in 14 records", "--repair")
	s.sh.run(exitFine, reconcile+" --since 2999-01-01 --json").values("events", "0")
	s.Want(`SELECT event_id FROM stored_events`, "dead")

	s.sh.run(exitFine, reconcile+" --repair --reason restored").has("repaired lost", "Parked 3 events")
	s.sh.run(exitFine, reconcile+" --repair --reason again").has("Nothing is missing.")
	g.RunDue()
	s.Want(`SELECT event_id FROM effects ORDER BY 1`, "absent", "fine", "lost", "old-and-again")
	s.sh.run(exitFine, "dlq audit --json").values("action event_id outcome", "repair unreadable dead; repair absent handled; repair lost handled; discard dropped discarded")
	// No offset has moved.
	s.sh.run(exitFailed, "status --json").values("lag", "1")
}

func TestARestoredDatabaseIsRepairedInOrderAcrossTopics(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	// The first event is on the topic that reconcile reads last.
	s.publish(
		admintest.Record(s.sold, "first", "a", "Position", "box:1"),
		admintest.Record(s.made, "second", "a", "Position", "box:2", "After", s.sold+"=first"))
	s.consume(g)
	g.AwaitEffects(1)
	s.Exec(`TRUNCATE inbox, effects`)
	g.Run(s.broker)
	s.sh.run(exitFine, "reconcile --repair --reason restored --group", s.group)
	g.AwaitEffects(2)
	g.WantEffects("first", "second")
	s.sh.run(exitFine, "reconcile --json --group", s.group).values("handled missing", "2 0")
}

func TestReconcileRepairsTheHighestVersionAndNothingAsOldAsPrunedClaims(t *testing.T) {
	s := newStage(t)
	g := s.Group(s.group, admintest.Key(s.made), route.Key{Topic: s.sold, Type: s.made, Major: 2})
	newer := admintest.Record(s.made, "both", "a", "Schema-Version", "2", "Schema-Versions", "1,2")
	newer.Topic = s.sold
	s.publish(newer, admintest.Record(s.made, "both", "a", "Schema-Versions", "1,2"),
		admintest.Record(s.made, "late-copy", "b", "Occurred-At", "2020-01-01T00:00:00Z"))
	s.consume(g)
	s.Exec(`UPDATE inbox SET finished_at = '2020-01-02' WHERE event_id = 'late-copy'`)
	stop := g.Run(nil)
	testenv.Eventually(t, "the consumer to prune", func() bool { return len(g.Texts(`SELECT group_name FROM inbox_pruned`)) == 1 })
	stop()
	s.Exec(`DELETE FROM inbox WHERE finished_at > '2021-01-01'`) // lost, not pruned
	s.sh.run(exitFine, "reconcile --repair --reason r --json --group", s.group).values("events forgotten missing", "2 1 1")
	s.Want(`SELECT event_id || major FROM stored_events`, "both2")
}

func TestRedriveSendsEachDeathOfTheGroupOnce(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	g.Kill(admintest.Record(s.made, "parked", "p"), "bug")
	g.Deliver(admintest.Record(s.made, "done", "d"))
	letter := func(id string, headers ...string) envelope.Record {
		r := admintest.Record(s.made, id, "a", headers...)
		r.Topic, r.Headers["reason_poisoned"] = topics.DLQ(s.made), "bug"
		return r
	}
	ours := letter("ours", "Dlq-Group", s.group, "Dlq-Attempts", "3", "topic_poisoned", s.made, "Own", "kept")
	ours.Key = []byte("own-key")
	stock := letter("", "_watermill_message_uuid", "stock")
	stock.Key = nil
	s.publish(ours, ours, stock, letter("theirs", "Dlq-Group", "other"), letter("elsewhere", "topic_poisoned", s.sold), letter("parked"), letter("done"))

	redrive := "dlq redrive --json --topic " + s.made + " --group " + s.group
	const rest = "parked parked; done finished"
	s.sh.run(exitFine, redrive+" --dry-run").values("event_id outcome", "ours would-send; ours already-sent; stock would-send; "+rest)
	s.sh.run(exitFine, redrive+" --dry-run --event stock").values("event_id", "stock")
	for _, none := range []string{"--type other", "--aggregate other", "--until 1h", "--since 2999-01-01"} {
		s.sh.run(exitFine, redrive+" --reason r "+none).values("event_id", "")
	}
	s.sh.run(exitFine, redrive+" --reason r").values("event_id outcome", "ours sent; ours already-sent; stock sent; "+rest).has("stock subscribers")
	s.sh.run(exitFine, redrive+" --reason r").values("outcome", "already-sent; already-sent; already-sent; parked; finished")

	sent, want := s.read(s.made), admintest.Record(s.made, "ours", "a", "Own", "kept", "Redrive-Group", s.group)
	if len(sent) != 2 {
		t.Fatalf("the topic has %d records", len(sent))
	}
	delete(sent[0].Headers, envelope.HeaderWatermillID)
	if !maps.Equal(sent[0].Headers, want.Headers) || string(sent[0].Key) != "own-key" || string(sent[0].Value) != string(want.Value) {
		t.Errorf("got %+v", sent[0])
	}
	if sent[1].Header("Event-Id") != "stock" || string(sent[1].Key) != "a" {
		t.Errorf("got %+v", sent[1])
	}

	s.publish(ours) // it died again
	s.sh.run(exitFine, redrive+" --reason again --event ours").values("outcome", "already-sent; already-sent; sent")
	s.sh.run(exitFine, "dlq audit --json").values("action event_id reason", "redrive ours again; redrive stock r; redrive ours r")

	other := s.Group(s.group+"-other", admintest.Key(s.made))
	s.consume(other)
	s.consume(g)
	other.WantEffects()
	g.WantEffects("done", "ours", "stock")
	s.sh.run(exitFailed, redrive+" --reason r --from", s.made+"-none").has("does not exist")
	s.sh.run(exitFailed, "dlq redrive --reason r --group nobody-here --topic", s.sold).oneLine().has("unknown group")
	s.sh.run(exitFine, "dlq redrive --dry-run --group nobody-here --topic", s.made).has("unknown group", "Would send 3 letters")
}

func TestReconcileFollowsAPattern(t *testing.T) {
	s := newStage(t)
	// The service's old code read one event, and left no claim.
	s.publish(admintest.Record(s.made, "old", "a"), admintest.Record(s.made, "kept", "a"), admintest.Record(s.sold, "lost", "b"),
		admintest.Record(topics.DLQ(s.sold), "letter", "c"))
	s.Must(s.client.CommitOffsets(t.Context(), s.group, "", transport.Offsets{s.made: {0: 1}}))
	g := s.Group(s.group, route.Raw(s.made+"*"), route.Raw(s.sold+"*"))
	stop := g.Run(s.broker)
	g.AwaitEffects(2)
	stop()
	s.Exec(`DELETE FROM inbox WHERE event_id = 'lost'`)
	s.sh.run(exitFailed, "reconcile --json --group", s.group).values("event_id", "lost").values("events handled before_adoption missing", "3 1 1 1")
}
