package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestAnEventTakesEffectOnceInEachGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	for _, group := range []string{"lights", "alarm"} {
		c := r.consumer(inbox.Config{Group: group})
		inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[opened]) error {
			return effect(ctx, tx, group, e.Payload.Name)
		})
		r.run(c)
	}
	first := opening("a1")
	r.add(first)
	r.send(r.forge(first), r.forge(first), r.forge(opening("a2")))
	r.await(`SELECT grp || ':' || label FROM effects ORDER BY grp, n`, "alarm:a1 alarm:a2 lights:a1 lights:a2")
	r.expect(storedSQL, "")
}

func TestAnEventAddedInAHandlerNamesItsCause(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	c := r.consumer(inbox.Config{})
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[opened]) error {
		return r.box.Add(ctx, tx, closing(e.Payload.Name))
	})
	r.run(c)
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	cause := opening("a1")
	r.send(r.forge(cause, "Correlation-Id", "request-7", "traceparent", "00-"+trace+"-00f067aa0ba902b7-01"))
	got, err := envelope.Read(r.read(closedTopic, 1)[0])
	if err != nil || got.CausationID != cause.ID || got.CorrelationID != "request-7" || !strings.Contains(got.TraceParent, trace) {
		t.Errorf("the new event has envelope %#v, error %v", got, err)
	}
}

func TestTheHandlersTransactionIsLentNotGiven(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	c := r.consumer(inbox.Config{HandlerTimeout: 40 * time.Second})
	kept := make(chan pgx.Tx, 2)
	inbox.Handle(c, recording[opened](func(ctx context.Context, tx pgx.Tx, _ string) error {
		if tx.Commit(ctx) == nil || tx.Rollback(ctx) == nil {
			t.Error("the handler could end its transaction")
		}
		undo := errors.New("undo")
		if err := pgx.BeginFunc(ctx, tx, func(sp pgx.Tx) error { return errors.Join(effect(ctx, sp, "lights", "a-undone"), undo) }); !errors.Is(err, undo) {
			t.Errorf("a savepoint gave %v", err)
		}
		var settings string
		err := tx.QueryRow(ctx, `SELECT concat_ws(' ', current_setting('transaction_isolation'),
			current_setting('idle_in_transaction_session_timeout'), current_setting('enable_seqscan'), current_setting('plan_cache_mode'))`).Scan(&settings)
		if settings != "read committed 42s on auto" {
			t.Errorf("the handler's settings are %q", settings)
		}
		savepoint, beginErr := tx.Begin(ctx)
		kept <- tx
		kept <- savepoint
		return errors.Join(err, beginErr)
	}))
	r.run(c)
	r.add(opening("a1"))
	r.await(effectsSQL, "a1")
	for _, what := range []string{"transaction", "savepoint"} {
		tx, ctx := <-kept, t.Context()
		_, execErr := tx.Exec(ctx, "SELECT 1")
		_, beginErr := tx.Begin(ctx)
		batch := &pgx.Batch{}
		batch.Queue("SELECT 1")
		for i, err := range []error{execErr, beginErr, tx.QueryRow(ctx, "SELECT 1").Scan(new(int)), tx.SendBatch(ctx, batch).Close()} {
			if !errors.Is(err, pgx.ErrTxClosed) {
				t.Errorf("use %d of the %s after the handler gave %v", i, what, err)
			}
		}
		if tx.Commit(ctx) == nil || tx.Rollback(ctx) == nil {
			t.Errorf("the %s could be ended after the handler", what)
		}
	}
}

func TestAggregatesOfOnePartitionRunConcurrently(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	c := r.consumer(inbox.Config{HandlerTimeout: testenv.Patience})
	var together sync.WaitGroup
	together.Add(4)
	inbox.Handle(c, recording[opened](func(context.Context, pgx.Tx, string) error {
		together.Done()
		together.Wait()
		return nil
	}))
	r.run(c)
	r.add(opening("a1"), opening("b1"), opening("c1"), opening("d1"))
	r.await(effectsSQL, "a1 b1 c1 d1")
}

func TestHandlersThatUseAPoolOfTwoDoNotDeadlock(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	small := testenv.Pool(t, r.url, func(c *pgxpool.Config) { c.MaxConns = 2 })
	for _, group := range []string{"lights", "alarm"} {
		c := r.consumerOn(small, inbox.Config{Group: group, HandlerTimeout: time.Hour})
		inbox.Handle(c, recording[opened](func(ctx context.Context, _ pgx.Tx, _ string) error { return small.Ping(ctx) }))
		r.run(c)
	}
	for i := range 26 {
		r.send(r.forge(opening(fmt.Sprintf("%c1", 'a'+i))))
	}
	r.await(`SELECT count(*)::text FROM effects`, "52")
}

func TestRawHandlersGetEverythingOnceTheirTopicAppears(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	c := r.consumer(inbox.Config{})
	inbox.Handle(c, recording[opened](nil))
	inbox.HandleRaw(c, []string{"booking.made", openedTopic}, func(ctx context.Context, tx pgx.Tx, e inbox.Raw) error {
		return effect(ctx, tx, "raw", fmt.Sprintf("%s|%s|%s|%q", e.Envelope.ID, e.Envelope.Type, e.Envelope.AggregateID, e.Record.Value))
	})
	r.run(c)
	r.add(opening("a1"))
	r.send(envelope.Record{Topic: openedTopic, Key: []byte("k"), Value: []byte("x"), Headers: map[string]string{"event-type": "door.painted", "Event-Id": "p"}})
	r.await(effectsSQL, "a1")
	r.createTopics(1, "booking.made")
	r.send(envelope.Record{Topic: "booking.made", Key: []byte("k"), Value: []byte("not JSON")}, envelope.Record{Topic: "booking.made"})
	r.await(`SELECT label FROM effects WHERE grp = 'raw' ORDER BY label COLLATE "C"`,
		`booking.made/0/0||k|"not JSON" booking.made/0/1||booking.made/0/1|"" p|door.painted|k|"x"`)
}

func TestATypeThatTheGroupDoesNotHandleIsSkipped(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	c := r.consumer(inbox.Config{})
	inbox.Handle(c, recording[opened](nil))
	r.run(c)
	r.send(r.forge(opening("a1"), "Event-Type", "door.painted"), r.forge(opening("a2"), "Redrive-Group", "alarm"), r.forge(opening("a3"), "Redrive-Group", "lights"))
	r.worked(openedTopic)
	r.expect(effectsSQL, "a3")
	r.expect(storedSQL, "")
}

func TestExternalEventsNeedNoEnvelope(t *testing.T) {
	t.Parallel()
	const topic = "moderation.rejected"
	r := newRig(t, topic)
	c := r.consumer(inbox.Config{})
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[event.ModerationRejected]) error {
		return effect(ctx, tx, "lights", fmt.Sprint(e.Type, " ", e.SchemaVersion, " ", e.AggregateID, " ", e.Payload.Reason))
	})
	r.run(c)
	r.send(envelope.Record{Topic: topic, Value: []byte("\xef\xbb\xbf" + `{"reason": "blurred", "photo_id": 5.0, "new": []}`)})
	r.await(effectsSQL, "moderation.rejected 1 photo:5 blurred")
}

func TestOldClaimsOfTheGroupArePruned(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	r.exec(`INSERT INTO inbox (finished_at, event_id, group_name, outcome)
		SELECT now() - make_interval(days => age), age || '-' || i, grp, 'handled'
		FROM (VALUES ('lights', 121, 12000), ('lights', 119, 3), ('alarm', 121, 2)) v (grp, age, n), generate_series(1, n) i`)
	c := r.consumer(inbox.Config{})
	inbox.Handle(c, recording[opened](nil))
	r.run(c)
	r.await(`SELECT group_name || ':' || count(*) FROM inbox GROUP BY group_name ORDER BY 1`, "alarm:2 lights:3")
}

func TestAPatternFindsNewTopicsButNoDeadLetters(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, "doorbell.rang")
	c := r.consumer(inbox.Config{})
	inbox.HandleRaw(c, []string{"door.*"}, func(ctx context.Context, tx pgx.Tx, e inbox.Raw) error {
		return effect(ctx, tx, "lights", e.Envelope.AggregateID+":"+e.Record.Topic)
	})
	for _, topic := range []string{"doorbell.rang", openedTopic + ".dlq"} {
		stray := r.forge(opening("x1"))
		stray.Topic = topic
		r.send(stray)
	}
	r.run(c)
	r.add(opening("a1"))
	r.await(effectsSQL, "a:door.opened")
	r.createTopics(1, closedTopic)
	r.add(closing("a2"), opening("a3"))
	r.await(effectsSQL, "a:door.opened a:door.closed a:door.opened")
}
