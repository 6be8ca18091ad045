package acceptance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/topics"
)

func TestWhatAConsumerCannotRecordFailsHealthAndIsLogged(t *testing.T) {
	t.Parallel()
	const cause = "the disk is full"
	failed := errors.New("not yet")
	for _, c := range []struct {
		outcome, write string
		kinds          kinds
		job            bool
		firstCalls     []error
	}{
		{"an arrival", "INSERT ON events", kindsOf[[4]bool](), false, nil},
		{"a claim", "INSERT ON inbox", kindsOf[[1]bool](), false, nil},
		{"a failure", "INSERT ON failures", kindsOf[[2]bool](), false, []error{failed}},
		{"a retry's success", "DELETE ON failures", kindsOf[[3]bool](), false, []error{failed}},
		{"a lease", "UPDATE OF leased_through ON queues", kindsOf[[5]bool](), true, nil},
		{"a job's step", "INSERT ON steps", kindsOf[[6]bool](), true, nil},
		{"a job's completion", "INSERT ON inbox", kindsOf[[7]bool](), true, nil},
		{"a job's end", "INSERT ON inbox", kindsOf[[8]bool](), true, []error{nil}},
	} {
		t.Run(c.outcome, func(t *testing.T) {
			t.Parallel()
			logs := newLogs(t)
			s := newSystem(t, c.kinds, setting{producer: sharedDatabase(t), logger: logs.logger})
			s.consumer.exec(t, `CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '`+cause+`'; END $$;
				CREATE TRIGGER refuse BEFORE `+c.write+` FOR EACH ROW EXECUTE FUNCTION refuse()`)
			s.relay(s.box)
			e := &entrances{system: s}
			e.hesitant.Store(&c.firstCalls)
			register := e.plain
			if c.job {
				register = e.job
			}
			consumer := e.run(s.group, s.broker, register)
			id := s.add("account", 1, 1)
			s.awaitUnhealthy(consumer, cause)
			contains(t, "the log", logs.String(), cause)

			// It stays so, and the event does not pay for it.
			began := time.Now()
			testenv.Eventually(t, "Health has failed for longer than the attempts would last", func() bool {
				if consumer.Health(t.Context()) == nil {
					began = time.Now()
				}
				return time.Since(began) > 2500*time.Millisecond
			})
			if strings.Contains(logs.String(), "leasing queues works again") {
				t.Error("the log reports a recovery while the write is still refused")
			}
			e.hesitant.Store(nil)
			s.consumer.exec(t, "CREATE OR REPLACE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN coalesce(NEW, OLD); END $$")
			testenv.Eventually(t, "the event is handled", func() bool {
				return len(query[string](t, s.consumer, `SELECT event_id FROM inbox WHERE event_id = $1 AND outcome = 'handled'`, id)) > 0
			})
			e.awaitHealthy()
		})
	}
}

func TestAHandlerThatMakesItsClaimFailSpendsAttempts(t *testing.T) {
	t.Parallel()
	type own struct{}
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t), also: func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `ALTER TABLE inbox ADD CHECK (false) NOT VALID`)
		return err
	}})
	s.start()
	s.add("account", 1, 1)
	s.awaitStored("dead")
}

func TestAMissingDeadLetterTopicIsTriedAsAWhole(t *testing.T) {
	t.Parallel()
	type own struct{}
	const letters = 500
	logs := newLogs(t)
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t), logger: logs.logger})
	s.admin(func(admin sarama.ClusterAdmin) error { return admin.DeleteTopic(topics.DLQ(s.even)) })
	s.consumer.exec(t, `CREATE SEQUENCE updates;
		CREATE FUNCTION count_update() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM nextval('updates'); RETURN NULL; END $$;
		CREATE TRIGGER counted AFTER UPDATE ON failures FOR EACH ROW WHEN (OLD.state = 'dead') EXECUTE FUNCTION count_update()`)
	var unreadable []*message.Message
	for i := range letters {
		msg := message.NewMessage(fmt.Sprint("letter", i), []byte("not JSON"))
		msg.Metadata = message.Metadata{envelope.HeaderEventType: s.even, envelope.HeaderSchemaVersion: "1", envelope.HeaderAggregateID: msg.UUID}
		unreadable = append(unreadable, msg)
	}
	s.check(s.broker.Publish(s.even, unreadable...))
	s.start()
	uncopied := func(topic string) int {
		return query[int](t, s.consumer, `SELECT count(*) FROM stored_events WHERE topic = $1 AND copy_at IS NOT NULL`, topic)[0]
	}
	testenv.Eventually(t, "all are dead, and the log names the topic", func() bool {
		return uncopied(s.even) == letters && strings.Contains(logs.String(), topics.DLQ(s.even))
	})

	// Another topic's letters are not held up.
	began := time.Now()
	s.publishRaw(s.odd, "not JSON", nil)
	testenv.Eventually(t, "the other topic has its letter, and the missing one has had several rounds", func() bool {
		ends, err := s.broker.EndOffsets(t.Context(), []string{topics.DLQ(s.odd)})
		s.check(err)
		return slices.Contains(slices.Collect(maps.Values(ends[topics.DLQ(s.odd)])), 1) && time.Since(began) > 5*time.Second
	})
	if updates := query[int](t, s.consumer, `SELECT last_value FROM updates`)[0]; updates > letters/5 {
		t.Errorf("%d rows were updated for %d dead letters", updates, letters)
	}
	s.check(s.broker.EnsureTopics(t.Context(), topics.Topic{Name: s.even, Partitions: 2}))
	testenv.Eventually(t, "all are copied", func() bool { return uncopied(s.even) == 0 && s.deadLetterCopies() >= letters })
}

func TestAHandlerAddedToARunningGroupRunsNoEventAfterItsSuccessor(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kinds   kinds
		options []inbox.Option
		stored  []string
	}{
		"without StartAt": {kindsOf[[9]bool](), nil, []string{"dead"}},
		"with StartAt":    {kindsOf[[10]bool](), []inbox.Option{inbox.StartAt(time.Now().Add(time.Hour))}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSystem(t, c.kinds, setting{producer: sharedDatabase(t)})
			s.relay(s.box)
			s.add("account", 1, 2)
			deploy := func(options map[string][]inbox.Option) (stop func()) {
				consumer := s.bareConsumer(s.group)
				for topic, opts := range options {
					inbox.HandleRaw(consumer, []string{topic}, func(ctx context.Context, tx pgx.Tx, raw inbox.Raw) error {
						var p step
						if err := json.Unmarshal(raw.Record.Value, &p); err != nil {
							return err
						}
						return s.effect(s.group)(ctx, tx, raw.Envelope, p)
					}, opts...)
				}
				return s.consume(consumer)
			}
			stop := deploy(map[string][]inbox.Option{s.even: nil})
			testenv.Eventually(t, "the successor has run", func() bool { return len(s.applied(s.group, "account")) == 1 })
			stop()

			deploy(map[string][]inbox.Option{s.even: nil, s.odd: c.options})
			s.awaitQuiet()
			s.awaitStored(c.stored...)
			if c.stored != nil {
				contains(t, "dlq list", s.eventctl(0, "dlq", "list", "--group", s.group, "--json"), "came late")
			}
			if got := s.applied(s.group, "account"); !slices.Equal(got, []int{2}) {
				t.Errorf("the steps were applied as %v, want only the second", got)
			}
		})
	}
}
