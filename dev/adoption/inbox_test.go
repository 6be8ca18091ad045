package adoption

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/eventtest"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/outbox"
)

func TestEveryWayToMisbehaveRollsBackAndSpendsAttempts(t *testing.T) {
	t.Parallel()
	type misbehaviour = func(*message.Message, pgx.Tx) error
	for name, c := range map[string]struct {
		do      misbehaviour
		reason  string
		timeout time.Duration
	}{
		"error":  {do: func(*message.Message, pgx.Tx) error { return errors.New("no") }, reason: "no"},
		"panic":  {do: func(*message.Message, pgx.Tx) error { panic("oops") }, reason: "panicked: oops"},
		"goexit": {do: func(*message.Message, pgx.Tx) error { runtime.Goexit(); return nil }, reason: "without returning"},
		"commit": {do: func(msg *message.Message, tx pgx.Tx) error { return tx.Commit(msg.Context()) }, reason: "may not end"},
		"nack":   {do: func(msg *message.Message, _ pgx.Tx) error { msg.Nack(); return nil }, reason: "nacked"},
		"early ack": {reason: "no", do: func(msg *message.Message, _ pgx.Tx) error {
			msg.Ack()
			return errors.New("no")
		}},
		"swallowed SQL error": {reason: "aborted its transaction", do: func(msg *message.Message, tx pgx.Tx) error {
			_, _ = tx.Exec(msg.Context(), `SELECT 1/0`)
			return nil
		}},
		"refused commit": {reason: "commit refused", do: func(msg *message.Message, tx pgx.Tx) error {
			_, err := tx.Exec(msg.Context(), `CREATE TABLE pair (n int UNIQUE DEFERRABLE INITIALLY DEFERRED); INSERT INTO pair VALUES (1), (1)`)
			return err
		}},
		"timeout": {reason: "timed out", timeout: 100 * time.Millisecond, do: func(msg *message.Message, _ pgx.Tx) error {
			<-msg.Context().Done()
			return nil
		}},
		"timeout in SQL": {reason: "timed out", timeout: 100 * time.Millisecond, do: func(msg *message.Message, tx pgx.Tx) error {
			_, err := tx.Exec(msg.Context(), `SELECT pg_sleep(1)`)
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newService(t)
			s.config.HandlerTimeout = c.timeout
			s.send(legacy("1", "a1"))
			s.route(writing[inMemory](func(_ string, msg *message.Message, tx pgx.Tx) error { return c.do(msg, tx) }))
			letter := s.settles("", 1)[0].Headers
			if !strings.Contains(letter[middleware.ReasonForPoisonedKey], c.reason) || letter["Dlq-Attempts"] != "3" {
				t.Errorf("the dead letter has %v", letter)
			}
			if claims := s.query(`SELECT count(*) FROM inbox`); claims != "0" {
				t.Errorf("there are %s claims", claims)
			}
		})
	}
}

func TestWatermillsTimeoutSpendsAttemptsToo(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.send(legacy("1", "a1"))
	s.route(func(msg *message.Message) ([]*message.Message, error) {
		<-msg.Context().Done()
		return nil, msg.Context().Err()
	}, s.deadLettering(), middleware.Timeout(300*time.Millisecond), inbox.Middleware(s.consumer()))
	if letter := s.settles("", 1)[0].Headers; letter["Dlq-Attempts"] != "3" {
		t.Errorf("the dead letter has %v", letter)
	}
}

func TestReturnedMessagesAreRefusedAndTheOutboxTakesTheirPlace(t *testing.T) {
	t.Parallel()
	s, relay := newService(t), eventtest.NewBroker(t)
	box := relay.Outbox(s.pool, outbox.Config{Service: "notes", Schema: s.config.Schema, Logger: s.config.Logger})
	s.send(legacy("returns", "a1"), legacy("adds", "a2"), legacy("adds", "a2"))
	s.route(func(msg *message.Message) ([]*message.Message, error) {
		if _, err := writing[inMemory](nil)(msg); err != nil || msg.UUID == "returns" {
			return []*message.Message{legacy("reply", "r")}, err
		}
		tx, _ := inbox.TxFromContext(msg.Context())
		return nil, box.Add(msg.Context(), tx, event.New(note{"r"}))
	})
	letter := s.settles("a2", 1)[0].Headers
	if !strings.Contains(letter[middleware.ReasonForPoisonedKey], "add them to the outbox") || letter["Dlq-Attempts"] != "1" || s.size("replies") != 0 {
		t.Errorf("the dead letter has %v, and %d replies went out", letter, s.size("replies"))
	}
	added := eventtest.Published[note](relay)
	if len(added) != 1 || added[0].CausationID != "adds" || added[0].CorrelationID != "one-request" || !strings.Contains(added[0].TraceParent, "0af7651916cd43dd") {
		t.Errorf("the handler added %#v", added)
	}
}

func TestCopiesThatRunAtOnceHaveOneEffect(t *testing.T) {
	t.Parallel()
	s := newService(t)
	h := inbox.Middleware(s.consumer())(writing[inMemory](nil))
	var wg sync.WaitGroup
	for _, key := range []string{"", "", "", "x", "x", "x"} { // a copy may lack the aggregate's id
		wg.Go(func() {
			for {
				if _, err := h(legacy("1", "a1", "Aggregate-Id", key)); !retry.IsBlameless(err) {
					if err != nil {
						t.Error(err)
					}
					return
				}
			}
		})
	}
	wg.Wait()
	s.settles("a1", 0)
}

func TestOneIDForTwoEventsIsADeadLetterUnderAnIDOfItsOwn(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.send(legacy("1", "x1", "Aggregate-Id", "x"))
	s.route(writing[inMemory](nil))
	s.settles("x1", 0)
	s.send(legacy("1", "y1", "Aggregate-Id", "y"))
	letter := s.settles("x1", 1)[0].Headers
	if !strings.Contains(letter[middleware.ReasonForPoisonedKey], "id clash") || !strings.HasPrefix(letter["Event-Id"], "1~") {
		t.Errorf("the dead letter has %v", letter)
	}
}

func TestDecodeSkipsWhatIsNotTheHandlersAndDeadLettersWhatIsUnreadable(t *testing.T) {
	t.Parallel()
	s := newService(t)
	broken := legacy("broken", "")
	broken.Payload = []byte(`{}`)
	s.send(
		legacy("both", "a-v2", "Schema-Version", "2", "Schema-Versions", "2,1"),
		legacy("both", "a-v1", "Schema-Versions", "2,1"),
		legacy("other", "b", "Event-Type", "erased"),
		legacy("unknown", "c", "Schema-Version", "3", "Schema-Versions", "3,2"),
		legacy("untyped", "d", "Event-Type", ""),
		legacy("binary", "e", "Event-Type", "\x00"),
		broken,
	)
	s.route(writing[inMemory](nil))
	for i, want := range []string{"want major version 1", "no type", "control character", "name"} {
		letter := s.settles("a-v1", 4)[i].Headers
		if !strings.Contains(letter[middleware.ReasonForPoisonedKey], want) || letter["Dlq-Attempts"] != "1" {
			t.Errorf("dead letter %d has %v, want %q", i, letter, want)
		}
	}
}

func TestDecodeDoesNotSkipAWholeTopicForAHandlerOfTheWrongType(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.send(legacy("1", "a1"))
	s.route(func(msg *message.Message) ([]*message.Message, error) {
		_, err := inbox.Decode[event.ReviewCreated](msg)
		return nil, err
	})
	s.settles("", 1)
}

func TestOldClaimsArePrunedBetweenMessages(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.exec(`INSERT INTO inbox (event_id, group_name, outcome, finished_at)
		SELECT 'old' || n, '` + s.group + `', 'handled', now() - interval '121 days' FROM generate_series(1, 5001) n
		UNION ALL VALUES ('recent', '` + s.group + `', 'handled', now() - interval '119 days'), ('theirs', 'other', 'handled', now() - interval '121 days')`)
	s.send(legacy("1", "a1"), legacy("2", "a2"))
	s.route(writing[inMemory](nil))
	s.settles("a1 a2", 0)
	if left := s.query(`SELECT string_agg(event_id, ' ' ORDER BY event_id) FROM inbox`); left != "1 2 recent theirs" {
		t.Errorf("the claims are %.100s", left)
	}
}

func TestTheMiddlewareLeavesWhatAConsumerHasStoredAndClaimsItsPredecessor(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.config.AbsentAfter = time.Hour
	c := s.consumer()
	inbox.Handle(c, record[inMemory])
	successor := func() *message.Message {
		return legacy("2", "a2", "Aggregate-Id", "a", "Position", "box:2", "After", "noted=1@"+s.topic)
	}
	s.send(successor())
	stop := s.consume(c, struct{ inbox.Broker }{s.broker})
	s.settles("", 0)
	stop()

	h := inbox.Middleware(s.consumer())(writing[inMemory](nil))
	for _, msg := range []*message.Message{successor(), legacy("1", "a1", "Aggregate-Id", "a", "Position", "box:1")} {
		_, err := h(msg)
		check(t, err)
	}
	s.settles("a1", 0)
	s.consume(c, s.broker)
	testenv.Eventually(t, "nothing is stored", func() bool { return s.query(`SELECT count(*) FROM stored_events`) == "0" })
	s.settles("a1 a2", 0)
	if absent := s.query(`SELECT count(*) FROM inbox WHERE outcome = 'absent'`); absent != "0" {
		t.Error("the event that the middleware handled was taken for absent")
	}
}

func TestASecondHandlerOfATopicIsRefusedInsteadOfMissingEvents(t *testing.T) {
	t.Parallel()
	s := newService(t)
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	check(t, err)
	var refusal atomic.Pointer[error]
	router.AddMiddleware(func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			produced, err := h(msg)
			if err != nil {
				refusal.Store(&err)
			}
			return produced, err
		}
	})
	c := s.consumer()
	for _, name := range []string{"mail", "push"} {
		subscriber, err := s.broker.Subscriber(name)
		check(t, err)
		router.AddConsumerHandler(name, s.topic, subscriber, func(*message.Message) error { return nil }).AddMiddleware(inbox.Middleware(c))
	}
	s.send(legacy("1", "a1"))
	testenv.Go(t, router.Run)
	testenv.Eventually(t, "one handler is refused", func() bool { return refusal.Load() != nil })
	if err := *refusal.Load(); !strings.Contains(err.Error(), "give each a Group") || !retry.IsBlameless(err) {
		t.Errorf("the error is %v", err)
	}
}

func TestMissingTablesAreNamedAndNoFaultOfTheEvent(t *testing.T) {
	t.Parallel()
	pool, schema := testenv.Schema(t)
	c, err := inbox.New(pool, inbox.Config{Service: "reader", Schema: schema})
	check(t, err)
	_, err = inbox.Middleware(c)(writing[inMemory](nil))(legacy("1", "a1"))
	if !retry.IsBlameless(err) || !strings.Contains(err.Error(), "Migrate") {
		t.Errorf("the error is %v", err)
	}
	if _, ok := inbox.TxFromContext(context.Background()); ok {
		t.Error("a context with no transaction has one")
	}
}
