package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/topics"
)

// publishBare publishes records that have a value, and no key or header.
func (s *stage) publishBare(topic string, values ...string) {
	s.t.Helper()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: topic, Value: []byte(value)})
	}
	s.Must(s.peer().ProduceSync(s.t.Context(), records...).FirstErr())
}

func numbers(from, to int) (all []string) {
	for i := from; i < to; i++ {
		all = append(all, strconv.Itoa(i))
	}
	return all
}

// router is a service that keeps its own Router. It refuses the value "bad" until it is fixed.
type router struct {
	*stage
	name  string
	mu    sync.Mutex
	got   []string
	fixed bool
}

func (r *router) handle(msg *message.Message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if string(msg.Payload) == "bad" && !r.fixed {
		return dlq.Permanent(errors.New("bug"))
	}
	r.got = append(r.got, string(msg.Payload))
	return nil
}

// consume runs the Router until it has committed all that there is, and checks what it has handled so far.
func (r *router) consume(want ...string) {
	r.t.Helper()
	logger := testenv.Logger(r.t)
	consumer, err := inbox.New(r.Pool, inbox.Config{Service: r.name, Schema: r.Schema, Logger: logger})
	r.Must(err)
	bury, err := dlq.Middleware(r.broker, dlq.MiddlewareConfig{Group: r.name, Logger: logger})
	r.Must(err)
	subscriber, err := r.broker.Subscriber(r.name)
	r.Must(err)
	own, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	r.Must(err)
	own.AddMiddleware(bury, inbox.Middleware(consumer))
	own.AddConsumerHandler("h", r.made, subscriber, r.handle)
	stop := testenv.Go(r.t, func(ctx context.Context) error { return own.Run(ctx) })
	r.awaitDrained(r.name, r.made)
	stop()
	r.Must(subscriber.Close())
	if !slices.Equal(r.got, want) {
		r.t.Fatalf("the Router handled %q, want %q", r.got, want)
	}
}

func TestRecordsWithNoIDAreHandledAfterTheirTopicIsRecreated(t *testing.T) {
	s := newStage(t)
	g := s.Group(s.group, route.Raw(s.made))
	s.publishBare(s.made, "1", "2")
	s.consume(g)
	s.Must(s.client.CommitOffsets(t.Context(), s.group, "", transport.Offsets{s.made: {0: 0}}))
	s.consume(g)
	s.Want(`SELECT event_id FROM effects ORDER BY 1`, s.made+"/0/0", s.made+"/0/1")

	s.recreate(s.made)
	s.publishBare(s.made, "1", "2", "3")
	s.consume(g)
	s.Must(s.client.CommitOffsets(t.Context(), s.group, "", transport.Offsets{s.made: {0: 0}}))
	s.consume(g)
	effects := g.Effects()
	if len(effects) != 5 {
		t.Fatalf("got %q", effects)
	}

	// The tools know them by the same ids.
	s.acceptLoss()
	s.sh.run(exitFine, "reconcile --json --group", s.group).values("events handled", "3 3")
	s.Exec(`DELETE FROM inbox WHERE event_id = $1`, effects[2])
	s.sh.run(exitFine, "reconcile --repair --reason r --json --group", s.group).values("event_id", effects[2])
	g.RunDue()
	s.sh.run(exitFine, "group reset --to earliest --reason r --json --group", s.group).values("forgotten", "3")
	s.Want(`SELECT event_id FROM inbox ORDER BY 1`, slices.Sorted(slices.Values(effects[:2]))...)
	s.consume(g)
	if got := g.Effects(); len(got) != 9 || got[5] != effects[2] || !slices.Equal(slices.Sorted(slices.Values(got[6:])), slices.Sorted(slices.Values(effects[2:]))) {
		t.Errorf("got %q", got)
	}
}

func TestATopicRecreatedBeforeTheUpgradeReusesNoID(t *testing.T) {
	s := newStage(t)
	g := s.Group(s.group, route.Raw(s.made))
	s.publishBare(s.made, "1", "2")
	s.consume(g)
	s.Exec(`TRUNCATE positions, partitions, origins`) // format 1 keeps none
	s.recreate(s.made)
	s.publishBare(s.made, "3", "4", "5")
	s.consume(g)
	if got := g.Effects(); len(got) != 5 {
		t.Errorf("got %q", got)
	}
}

// Format 1 claims such a record by its offset, and a claim on either id makes it a duplicate.
func TestCloudEventsOnARecreatedTopicGoByTheirOwnIDs(t *testing.T) {
	s := newStage(t)
	g := s.Group(s.group, route.Raw(s.made))
	cloudEvent := func(id string) string {
		return `{"specversion":"1.0","source":"shop","type":"t","id":"` + id + `","data":{}}`
	}
	s.publishBare(s.made, cloudEvent("1"), cloudEvent("2"))
	s.consume(g)
	s.recreate(s.made)
	s.publishBare(s.made, cloudEvent("3"), cloudEvent("1"))
	s.consume(g)
	s.Want(`SELECT event_id FROM effects ORDER BY 1`, "shop#1", "shop#2", "shop#3")
}

func TestARouterHandlesAndRedrivesRecordsWithNoIDFromARecreatedTopic(t *testing.T) {
	s := newStage(t)
	r := &router{stage: s, name: s.group}
	s.publishBare(s.made, "1", "2")
	r.consume("1", "2")
	s.recreate(s.made)
	s.publishBare(s.made, "3", "bad", "5")
	r.consume("1", "2", "3", "5")
	r.fixed = true
	s.sh.run(exitFine, "dlq redrive --reason r --json --topic "+s.made+" --group", s.group).values("outcome", "sent")
	s.Must(s.client.CommitOffsets(t.Context(), s.group, "", transport.Offsets{s.made: {0: 0}}))
	r.consume("1", "2", "3", "5", "bad")
}

func TestOnAKafkaOfItsOwn(t *testing.T) {
	t.Parallel()
	server, err := launch.StartKafka(t.Context(), launch.KafkaConfig{Properties: map[string]string{"log.cleaner.backoff.ms": "200"}})
	testenv.Check(t, err)
	t.Cleanup(server.Close)

	t.Run("a truncation is a loss, and its offsets are new records'", func(t *testing.T) {
		s := stageOn(t, server.Brokers)
		stopped, running := s.Group(s.group, route.Raw(s.made)), s.Group(s.group+"-running", route.Raw(s.made))
		spared := s.Group(s.group+"-spared", route.Raw(s.sold))
		r := &router{stage: s, name: s.group + "-router"}
		s.publishBare(s.made, numbers(0, 5)...)
		s.publishBare(s.sold, "kept")
		half, err := os.Stat(server.Segment(0, s.made, 0))
		s.Must(err)
		s.publishBare(s.made, numbers(5, 10)...)
		s.consume(stopped)
		s.consume(spared)
		r.consume(numbers(0, 10)...)
		running.Run(s.broker)
		s.awaitDrained(running.Name, s.made)

		server.Kill(0)
		s.Must(os.Truncate(server.Segment(0, s.made, 0), half.Size()))
		s.Must(server.Restart(t.Context(), 0))
		s.publishBare(s.made, numbers(10, 18)...)

		s.asViewer().run(exitFailed, "reconcile --json --group", s.group).values("cause from_offset to_offset", "truncated 5 10")
		s.consume(stopped)
		r.consume(numbers(0, 18)...)
		running.AwaitEffects(18)
		for _, g := range []*admintest.Group{stopped, running} {
			s.sh.run(exitFailed, "reconcile --json --group", g.Name).values("cause from_offset to_offset", "truncated 5 10").values("handled", "13")
			if got := g.Effects(); len(got) != 18 {
				t.Errorf("%s: got %q", g.Name, got)
			}
			s.sh.run(exitFine, "group accept-loss --reason r --group", g.Name).has("truncated by 5 records")
		}
		s.sh.run(exitFine, "reconcile --group", spared.Name)
		s.wantLosses(s.sh, "")
	})

	t.Run("compaction is no loss", func(t *testing.T) {
		s := stageOn(t, server.Brokers)
		topic := testenv.Name(t, "compacted")
		_, err := kadm.NewClient(s.peer()).CreateTopic(t.Context(), 1, 1, map[string]*string{
			"cleanup.policy": new("compact"), "segment.ms": new("100"), "min.cleanable.dirty.ratio": new("0"),
		}, topic)
		s.Must(err)
		s.Must(s.broker.EnsureTopics(t.Context(), topics.Topic{Name: topic, Partitions: 1}))
		g := s.Group(s.group, admintest.Key(topic))
		s.publish(admintest.Record(topic, "read", "a"))
		s.consume(g)
		next := 0
		testenv.Eventually(t, "the cleaner to remove an unread record", func() bool {
			time.Sleep(100 * time.Millisecond) // so that the segment is rolled
			s.publish(admintest.Record(topic, "unread"+strconv.Itoa(next), "a"))
			next++
			return s.read(topic)[0].Offset > 1
		})
		s.wantLosses(s.sh, "")
		s.consume(g)
		s.wantLosses(s.sh, "")
		if strings.Contains(strings.Join(g.Effects(), " ")+" ", "unread0 ") {
			t.Error("nothing was compacted away")
		}
	})
}
