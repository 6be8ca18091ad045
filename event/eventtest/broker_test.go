package eventtest_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/eventtest"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestWaitOutlastsEventsThatHandlersAdd(t *testing.T) {
	t.Parallel()
	const rally = 8
	g, broker := newGame(t), eventtest.NewBroker(t)
	box := broker.Outbox(g.pool, g.outboxConfig("game"))
	left, right := g.consumer("left"), g.consumer("right")
	inbox.Handle(left, func(ctx context.Context, tx pgx.Tx, e event.Event[ping]) error {
		return errors.Join(record(ctx, tx, e), box.Add(ctx, tx, event.New(pong(e.Payload))))
	})
	inbox.Handle(right, func(ctx context.Context, tx pgx.Tx, e event.Event[pong]) error {
		if err := record(ctx, tx, e); err != nil || e.Payload.N%rally == 0 {
			return err
		}
		return box.Add(ctx, tx, event.New(ping{e.Payload.N + 1}))
	})
	broker.Run(left, right)
	broker.Wait()

	var want []string
	for serve := 1; serve < 3*rally; serve += rally {
		g.add(box, event.New(ping{serve}))
		broker.Wait()
		for n := serve; n < serve+rally; n++ {
			want = append(want, fmt.Sprintf("ping{%d} pong{%[1]d}", n))
		}
		g.expect(strings.Join(want, " "))
	}
	pings, pongs := eventtest.Published[ping](broker), eventtest.Published[pong](broker)
	if len(pongs) != 3*rally || pongs[0].CausationID != pings[0].ID {
		t.Errorf("the pongs are %+v", pongs)
	}
}

func TestWaitSkipsThePausesOfRetriesAndKeepsOrderAcrossTopics(t *testing.T) {
	t.Parallel()
	g, broker := newGame(t), eventtest.NewBroker(t)
	c, err := inbox.New(g.pool, inbox.Config{Service: "game", Schema: g.schema, Logger: testenv.Logger(t), Retry: dlq.Retry{Initial: 100 * testenv.Patience}})
	check(t, err)
	var tries atomic.Int64
	inbox.Handle(c, record[pong])
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[ping]) error {
		if tries.Add(1) < 3 {
			return errors.New("not now")
		}
		return record(ctx, tx, e)
	})
	broker.Run(c)
	g.add(broker.Outbox(g.pool, g.outboxConfig("game")), event.New(ping{1}), event.New(pong{2}))
	broker.Wait()
	g.expect("ping{1} pong{2}")
}

func TestWaitOutlastsAPredecessorThatNeverComes(t *testing.T) {
	t.Parallel()
	g, broker := newGame(t), eventtest.NewBroker(t)
	t.Run("to another broker", func(t *testing.T) {
		earlier := eventtest.NewBroker(t)
		g.add(earlier.Outbox(g.pool, g.outboxConfig("game")), event.New(ping{1}))
		earlier.Wait()
	})
	c := g.consumer("")
	inbox.Handle(c, record[ping])
	inbox.Handle(c, record[pong])
	broker.Run(c)
	g.add(broker.Outbox(g.pool, g.outboxConfig("game")), event.New(pong{2}))
	broker.Wait()
	g.expect("pong{2}")
}

func TestDeadLettersAreReturnedOrFailTheTest(t *testing.T) {
	t.Parallel()
	g, e := newGame(t), event.New(ping{1})
	var dead []eventtest.DeadLetter
	fails(t, "in group game: out", func(t testing.TB) {
		broker := eventtest.NewBroker(t)
		for range 2 { // replicas
			c := g.consumer("")
			inbox.Handle(c, func(context.Context, pgx.Tx, event.Event[ping]) error { return dlq.Permanent(errors.New("out")) })
			broker.Run(c)
		}
		broker.Send(e, event.New(ping{2}))
		dead = broker.DeadLetters()
		broker.Wait()
	})
	if len(dead) != 1 || dead[0] != (eventtest.DeadLetter{Group: "game", EventID: e.ID, EventType: "game.ping", Error: "out"}) {
		t.Errorf("the dead letters are %+v", dead)
	}
}

func TestWaitReportsAConsumerThatCannotRun(t *testing.T) {
	t.Parallel()
	c := newGame(t).consumer("")
	inbox.Handle(c, record[ping])
	inbox.Handle(c, record[ping])
	fails(t, "two handlers", func(t testing.TB) {
		broker := eventtest.NewBroker(t)
		broker.Run(c)
		broker.Send(event.New(ping{1}))
		broker.Wait()
	})
}

func TestAGroupGetsAgainWhatItHasNotAcknowledged(t *testing.T) {
	t.Parallel()
	broker := eventtest.NewBroker(t)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	join := func(group string) (message.Subscriber, func(want string) *message.Message) {
		member, err := broker.Subscriber(group)
		check(t, err)
		messages, err := member.Subscribe(ctx, "topic")
		check(t, err)
		return member, func(want string) *message.Message {
			t.Helper()
			msg := <-messages
			if msg == nil || msg.UUID != want {
				t.Fatalf("got %v, want %s", msg, want)
			}
			return msg
		}
	}
	check(t, broker.Publish("topic", message.NewMessage("a", nil), message.NewMessage("b", nil)))
	first, next := join("group")
	next("a").Nack()
	next("a").Ack()
	unfinished := next("b")
	ends, err := broker.EndOffsets(ctx, []string{"topic"})
	check(t, err)
	committed, err := broker.CommittedOffsets(ctx, "group", []string{"topic"})
	check(t, err)
	if drained, _ := broker.Drained(ctx, "group", ends); drained || ends["topic"][0] != 2 || committed["topic"][0] != 1 {
		t.Errorf("drained: %t, with ends %v and commits %v", drained, ends, committed)
	}

	_, successor := join("group")
	check(t, first.Close())
	if unfinished.Context().Err() == nil {
		t.Error("a closed member's message is still live")
	}
	successor("b").Ack()
	_, other := join("other")
	other("a")
}

func TestThePackageLinksNoContainerOrServer(t *testing.T) {
	t.Parallel()
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	check(t, err)
	if !strings.Contains(string(deps), "eventkit/inbox\n") {
		t.Fatalf("go list says %q", deps)
	}
	for _, heavy := range []string{"testcontainers", "docker", "embedded-postgres", "kfake", "internal/testenv/launch"} {
		if strings.Contains(string(deps), heavy) {
			t.Errorf("the package links %s", heavy)
		}
	}
}

func TestTheExample(t *testing.T) {
	t.Parallel()
	aReplyNotifies(t)
}

func TestWaitCoversScheduledEventsThatAreDue(t *testing.T) {
	t.Parallel()
	g, broker, ctx := newGame(t), eventtest.NewBroker(t), t.Context()
	box := broker.Outbox(g.pool, g.outboxConfig("game"))
	g.add(box, event.New(ping{1}))
	broker.Wait() // so the relay has looked at the schedule, and sleeps
	check(t, pgx.BeginFunc(ctx, g.pool, func(tx pgx.Tx) error {
		return errors.Join(box.Schedule(ctx, tx, "due", time.Now().Add(-time.Hour), event.New(ping{2})),
			box.Schedule(ctx, tx, "later", time.Now().Add(time.Hour), event.New(ping{3})))
	}))
	broker.Wait()
	if got := eventtest.Published[ping](broker); len(got) != 2 || got[1].Payload != (ping{2}) {
		t.Errorf("got %+v", got)
	}
}
