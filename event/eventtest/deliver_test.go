package eventtest_test

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/eventtest"
	"github.com/kazmaps/eventkit/inbox"
)

func TestDeliverRunsEachEventOnceInTheVersionThatIsHandled(t *testing.T) {
	t.Parallel()
	g := newGame(t)
	old, upgraded := g.consumer("old"), g.consumer("upgraded")
	inbox.Handle(old, record[ping])
	inbox.Handle(old, record[pong])
	inbox.Handle(upgraded, record[ping])
	inbox.Handle(upgraded, record[pingV2])
	e := event.New(ping{1}, event.AlsoAs(pingV2{100}))
	eventtest.Deliver(t, old, e, event.New(pong{2}), e)
	eventtest.DeliverTwice(t, upgraded, e)
	g.expect("ping{1} pong{2} ping{100}")
}

func TestDeliverFailsTheTestUnlessTheHandlerCommits(t *testing.T) {
	t.Parallel()
	g := newGame(t)
	c := g.consumer("")
	inbox.Handle(c, func(context.Context, pgx.Tx, event.Event[ping]) error { panic("out") })
	for _, deliver := range []func(testing.TB, *inbox.Consumer, event.Any){
		func(t testing.TB, c *inbox.Consumer, e event.Any) { eventtest.Deliver(t, c, e) }, eventtest.DeliverTwice, eventtest.Rerun,
	} {
		fails(t, "panicked: out", func(t testing.TB) { deliver(t, c, event.New(ping{1})) })
		fails(t, "no handler for it", func(t testing.TB) { deliver(t, c, event.New(pong{1})) })
		fails(t, "review_id", func(t testing.TB) { deliver(t, c, event.New(event.ReviewCreated{})) })
		fails(t, "call Handle first", func(t testing.TB) { deliver(t, g.consumer("idle"), event.New(ping{1})) })
	}
}

func TestTryDeliverReturnsTheErrorAndLetsTheEventComeAgain(t *testing.T) {
	t.Parallel()
	g := newGame(t)
	c, refusal := g.consumer(""), errors.New("not now")
	answer := refusal
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[ping]) error {
		return errors.Join(record(ctx, tx, e), answer)
	})
	e := event.New(ping{1})
	for range 2 {
		if err := eventtest.TryDeliver(t, c, e); !errors.Is(err, refusal) {
			t.Errorf("the error is %v", err)
		}
	}
	g.expect("")
	answer = nil
	eventtest.Deliver(t, c, event.New(ping{2}), e)
	g.expect("ping{2} ping{1}")
}

func TestDeliverTwiceExposesAnEffectOutsideTheTransaction(t *testing.T) {
	t.Parallel()
	g := newGame(t)
	c := g.consumer("")
	inbox.Handle(c, record[ping])
	inbox.Handle(c, func(ctx context.Context, _ pgx.Tx, e event.Event[pong]) error {
		return pgx.BeginFunc(ctx, g.pool, func(own pgx.Tx) error { return record(ctx, own, e) })
	})
	eventtest.DeliverTwice(t, c, event.New(ping{1}))
	eventtest.DeliverTwice(t, c, event.New(pong{2}))
	g.expect("ping{1} pong{2} pong{2}")
}

func TestRerunExposesAHandlerThatIsOnlyDeduplicated(t *testing.T) {
	t.Parallel()
	g := newGame(t)
	c, e := g.consumer(""), event.New(ping{1})
	inbox.Handle(c, record[ping])
	eventtest.Deliver(t, c, e)
	eventtest.Rerun(t, c, e)
	g.expect("ping{1} ping{1}")
}
