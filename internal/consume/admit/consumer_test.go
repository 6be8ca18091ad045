package admit_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/order"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// script is a broker that delivers a scenario's records in the scenario's order,
// which real Kafka cannot be made to do. Its partitions are spread over two replicas.
type script struct {
	messages []*message.Message
	topics   []string
	channels [2]map[string]chan *message.Message
}

func newScript(s scenario) *script {
	b := &script{}
	for i := range b.channels {
		b.channels[i] = map[string]chan *message.Message{}
		for _, topic := range topicNames {
			b.channels[i][topic] = make(chan *message.Message)
		}
	}
	for _, r := range s.arrivals {
		msg := message.NewMessage(r.ID, []byte("{}"))
		msg.Metadata = message.Metadata{
			"Event-Type": r.Topic, "Schema-Version": "1", "After": order.FormatAfter(r.After), transport.KeyMetadata: r.Aggregate,
			transport.PartitionMetadata: fmt.Sprint(r.Partition), transport.OffsetMetadata: strconv.FormatInt(r.offset, 10),
		}
		if r.Position.Outbox != "" {
			msg.Metadata["Position"] = r.Position.String()
		}
		b.messages, b.topics = append(b.messages, msg), append(b.topics, r.Topic)
	}
	return b
}

// play keeps up to window records unacknowledged.
func (b *script) play(ctx context.Context, s scenario, window int) error {
	for i, r := range s.arrivals {
		if i >= window {
			select {
			case <-b.messages[i-window].Acked():
			case <-ctx.Done():
				return nil
			}
		}
		select {
		case b.channels[(int(r.Partition)+slices.Index(topicNames, r.Topic))%2][r.Topic] <- b.messages[i]:
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

func (b *script) acknowledged(wanted func(topic string) bool) bool {
	for i, msg := range b.messages {
		select {
		case <-msg.Acked():
		default:
			if wanted(b.topics[i]) {
				return false
			}
		}
	}
	return true
}

// replica is one member's view of the script.
type replica struct {
	*script
	index int
}

func (r replica) Subscriber(string) (message.Subscriber, error) { return r, nil }
func (replica) Publish(string, ...*message.Message) error       { return nil }
func (replica) Close() error                                    { return nil }

func (r replica) Subscribe(_ context.Context, topic string) (<-chan *message.Message, error) {
	return r.channels[r.index][topic], nil
}

func (replica) CommittedOffsets(context.Context, string, []string) (transport.Offsets, error) {
	return transport.Offsets{}, nil
}

// EndOffsets needs only to name the topic: all of it is written before the script plays.
func (replica) EndOffsets(_ context.Context, topics []string) (transport.Offsets, error) {
	return transport.Offsets{topics[0]: {}}, nil
}

func (r replica) Drained(_ context.Context, _ string, ends transport.Offsets) (bool, error) {
	return r.acknowledged(func(topic string) bool { return ends[topic] != nil }), nil
}

type (
	stepA struct{}
	stepB struct{}
)

func (stepA) Spec() event.Spec    { return event.Spec{Type: "step.a", Version: "1", Publisher: "steps"} }
func (stepB) Spec() event.Spec    { return event.Spec{Type: "step.b", Version: "1", Publisher: "steps"} }
func (stepA) AggregateID() string { return "" }
func (stepB) AggregateID() string { return "" }

// flaky snoozes, fails and loses leases as often as each event's fact says. Only a call
// alone counts, since the failure of a batch spends no attempt.
type flaky struct {
	pool  *pgxpool.Pool
	facts map[string]*fact

	mu                        sync.Mutex
	spent, snoozed, takenOver map[string]int
}

func (f *flaky) apply(ctx context.Context, tx pgx.Tx, ids ...string) error {
	for _, id := range ids {
		if _, err := tx.Exec(ctx, `INSERT INTO effects (id) VALUES ($1)`, id); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, id := range ids {
		counts, failure := f.spent, errors.New("flaky")
		switch fact := f.facts[id]; {
		case f.snoozed[id] < fact.Snoozes:
			counts, failure = f.snoozed, dlq.Snooze(time.Millisecond)
		case f.spent[id] >= fact.Failures && (!fact.Discarded || fact.Failures < attempts):
			continue
		}
		if len(ids) == 1 {
			counts[id]++
		}
		return failure
	}
	return nil
}

// job tries to take effect even after it has lost its lease.
func (f *flaky) job(ctx context.Context, e event.Event[stepA]) error {
	f.mu.Lock()
	f.takenOver[e.ID]++
	loses := f.takenOver[e.ID] <= f.facts[e.ID].Takeovers
	f.mu.Unlock()
	if loses {
		if _, err := f.pool.Exec(ctx, `SELECT inbox_lock_leased(replica_id, ARRAY[lease]), inbox_release(replica_id, ARRAY[lease])
			FROM queues JOIN events USING (queue_id) WHERE event_id = $1`, e.ID); err != nil {
			return err
		}
	}
	return inbox.Complete(ctx, func(tx pgx.Tx) error {
		if loses {
			_, err := tx.Exec(ctx, `INSERT INTO effects (id) VALUES ($1), ($1)`, e.ID) // which the check refuses
			return err
		}
		return f.apply(ctx, tx, e.ID)
	})
}

func column(t *testing.T, pool *pgxpool.Pool, sql string) []string {
	t.Helper()
	rows, err := pool.Query(t.Context(), sql)
	testenv.Check(t, err)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	testenv.Check(t, err)
	return values
}

// showLeftovers logs what a failed test has left waiting.
func showLeftovers(t *testing.T, pool *pgxpool.Pool) {
	if !t.Failed() {
		return
	}
	for _, row := range column(t, pool, `
		SELECT (to_jsonb(p) - '{record_key, record_value, record_headers, errors, failed_at}'::text[])::text FROM stored_events p
		UNION ALL SELECT to_jsonb(q)::text FROM queues q UNION ALL SELECT to_jsonb(h)::text FROM holds h`) {
		t.Log(row)
	}
}

func TestTheConsumerPassesTheModelsScenarios(t *testing.T) {
	for seed := range 8 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s := scenarios(60, 80, 4).Example(seed)
			pool, schema := testenv.Schema(t)
			_, err := pool.Exec(t.Context(), `CREATE TABLE effects (n bigserial, id text)`)
			testenv.Check(t, err)
			broker, handler := newScript(s), &flaky{
				pool: pool, facts: map[string]*fact{}, spent: map[string]int{}, snoozed: map[string]int{}, takenOver: map[string]int{},
			}
			for _, f := range s.facts {
				handler.facts[f.ID] = f
			}
			for index := range broker.channels {
				c := consumer(t, pool, schema, handler, seed%2 == 0)
				if paused := topicNames[seed/2]; index == 0 {
					_, err = pool.Exec(t.Context(), `INSERT INTO holds (group_name, kind, handler, reason) VALUES ('group', 'pause', $1, '')`, paused)
					testenv.Check(t, err)
				}
				testenv.Go(t, func(ctx context.Context) error { return c.Run(ctx, replica{broker, index}) })
			}
			testenv.Go(t, func(ctx context.Context) error { return broker.play(ctx, s, []int{1, 4, 100}[seed%3]) })

			queue, err := dlq.New(pool, dlq.Config{Schema: schema})
			testenv.Check(t, err)
			defer showLeftovers(t, pool)
			testenv.Eventually(t, "every event to finish", func() bool {
				for _, id := range column(t, pool, `SELECT event_id FROM stored_events WHERE state = 'dead'`) {
					act := queue.Replay
					if handler.facts[id].Discarded {
						act = queue.Discard
					}
					testenv.Check(t, act(t.Context(), dlq.Action{Group: "group", Reason: "scenario"}, id))
				}
				if !broker.acknowledged(func(string) bool { return true }) {
					return false
				}
				// All that the pause has held back is stored by now.
				column(t, pool, `DELETE FROM holds RETURNING handler`)
				return len(column(t, pool, `SELECT event_id FROM stored_events`)) == 0
			})
			if effects := column(t, pool, `SELECT id FROM effects ORDER BY n`); s.check(effects) != nil {
				for _, r := range s.arrivals {
					t.Logf("at %d: %+v", r.offset, *r.fact)
				}
				t.Errorf("%v\nthe effects: %s", s.check(effects), effects)
			}
		})
	}
}

// consumer has a handler of each kind: with withJobs a job and Coalesce, and else plain ones.
func consumer(t *testing.T, pool *pgxpool.Pool, schema string, handler *flaky, withJobs bool) *inbox.Consumer {
	t.Helper()
	c, err := inbox.New(pool, inbox.Config{
		Service: "group", Schema: schema, Retry: dlq.Retry{Attempts: attempts, Initial: time.Millisecond}, Logger: testenv.Logger(t),
	})
	testenv.Check(t, err)
	testenv.Check(t, c.Migrate(t.Context()))
	var opts []inbox.Option
	if withJobs {
		inbox.HandleJob(c, handler.job)
		opts = append(opts, inbox.Coalesce(4))
	} else {
		inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[stepA]) error { return handler.apply(ctx, tx, e.ID) })
	}
	inbox.HandleBatch(c, func(ctx context.Context, tx pgx.Tx, events []event.Event[stepB]) error {
		var ids []string
		for _, e := range events {
			ids = append(ids, e.ID)
		}
		return handler.apply(ctx, tx, ids...)
	})
	inbox.HandleRaw(c, []string{"step.c"}, func(ctx context.Context, tx pgx.Tx, e inbox.Raw) error {
		return handler.apply(ctx, tx, e.Envelope.ID)
	}, opts...)
	return c
}
