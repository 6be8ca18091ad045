package acceptance

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/topics"
)

const (
	choresGroup = "chores"
	// forever outlasts any fixture.
	forever = 50 * 365 * 24 * time.Hour
)

// chore is the n-th event of the aggregate Name. Its Kind names its type and its topic.
type chore[Kind any] struct {
	Name string `json:"name"`
	N    int    `json:"n"`
}

func (chore[Kind]) Spec() event.Spec {
	return event.Spec{Type: reflect.TypeFor[Kind]().Name(), Publisher: choresGroup}
}
func (c chore[Kind]) AggregateID() string { return c.Name }

type choreV2[Kind any] chore[Kind]

func (choreV2[Kind]) Spec() event.Spec {
	spec := chore[Kind]{}.Spec()
	spec.Version = "2"
	return spec
}
func (c choreV2[Kind]) AggregateID() string { return c.Name }

// The kinds of chores.
type (
	note    struct{} // has two versions
	retired struct{} // had two, until the second was unregistered
	job     struct{}
	held    struct{}
	limited struct{}
	paused  struct{}
)

// chores is the group of the fixture states.sql. It has an aggregate for each state that an event
// can be left in, named after that.
type chores struct {
	*fleet
	// outcome ends each call, after its effect is written. tx is nil for a job.
	outcome func(ctx context.Context, tx pgx.Tx, name string) error
	// stepResult is what a job's step returns, unless it has one stored.
	stepResult string
}

func newChores(t *testing.T, d database, stepResult string) *chores {
	c := &chores{fleet: newFleet(t, d), stepResult: stepResult}
	c.outcome = func(context.Context, pgx.Tx, string) error { return nil }
	for _, name := range []string{"note", "retired", "job", "held", "limited", "paused"} {
		testenv.Check(t, c.broker.EnsureTopics(t.Context(), topics.Topic{Name: name, Partitions: 1}))
	}
	return c
}

// consumer has a handler for the first version of each kind. The limited one gets the options.
func (c *chores) consumer(limit ...inbox.Option) *inbox.Consumer {
	consumer, err := inbox.New(c.pool, inbox.Config{Service: choresGroup, Logger: testenv.Logger(c.t), Retention: forever, AbsentAfter: forever})
	testenv.Check(c.t, err)
	handleChore[note](c, consumer)
	handleChore[retired](c, consumer)
	handleChore[held](c, consumer)
	handleChore[paused](c, consumer)
	handleChore[limited](c, consumer, limit...)
	inbox.HandleJob(consumer, func(ctx context.Context, e event.Event[chore[job]]) error {
		result, err := inbox.Step(ctx, "begin", func(context.Context) (string, error) { return c.stepResult, nil })
		if err != nil {
			return err
		}
		if err := c.outcome(ctx, nil, e.AggregateID); err != nil {
			return err
		}
		return inbox.Complete(ctx, func(tx pgx.Tx) error { return writeChore(ctx, tx, e.AggregateID, fmt.Sprint(e.Payload.N, " ", result)) })
	})
	return consumer
}

func handleChore[Kind any](c *chores, consumer *inbox.Consumer, opts ...inbox.Option) {
	inbox.Handle(consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[chore[Kind]]) error {
		return c.do(ctx, tx, e.AggregateID, fmt.Sprint(e.Payload.N))
	}, opts...)
}

func handleChoreV2[Kind any](c *chores, consumer *inbox.Consumer) {
	inbox.Handle(consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[choreV2[Kind]]) error {
		return c.do(ctx, tx, e.AggregateID, fmt.Sprint(e.Payload.N, " in version 2"))
	})
}

func (c *chores) do(ctx context.Context, tx pgx.Tx, name, effect string) error {
	if err := writeChore(ctx, tx, name, effect); err != nil {
		return err
	}
	return c.outcome(ctx, tx, name)
}

func writeChore(ctx context.Context, tx pgx.Tx, name, effect string) error {
	_, err := tx.Exec(ctx, `INSERT INTO effects (aggregate, effect) VALUES ($1, $2)`, name, effect)
	return err
}

func (c *chores) run(consumer *inbox.Consumer, broker inbox.Broker) (stop func()) {
	return testenv.Go(c.t, func(ctx context.Context) error { return consumer.Run(ctx, broker) })
}

// send produces a chore whose id is its name and number. It has no Position unless the headers give one.
func (c *chores) send(kind, name string, n int, headers ...string) {
	r := wireRecord{Topic: kind, Key: name, Value: fmt.Sprintf(`{"name":%q,"n":%d}`, name, n), Headers: map[string]string{
		"Event-Id": fmt.Sprint(name, n), "Event-Type": kind, "Schema-Version": "1", "Aggregate-Id": name,
	}}
	for pair := range slices.Chunk(headers, 2) {
		r.Headers[pair[0]] = pair[1]
	}
	c.produce(r)
}

// sendCopy produces one of the two copies of a chore that is published in both versions.
func (c *chores) sendCopy(kind, name, version string) {
	c.send(kind, name, 1, "Schema-Version", version, "Schema-Versions", "2,1")
}

func (c *chores) awaitState(state dlq.State, ids ...string) {
	c.t.Helper()
	for _, id := range ids {
		testenv.Eventually(c.t, fmt.Sprintf("%s is %s", id, state), func() bool {
			detail, err := c.queue.Show(c.t.Context(), choresGroup, id)
			return err == nil && detail.State == state
		})
	}
}

// await waits until an aggregate has exactly these effects.
func (c *chores) await(name string, want ...string) {
	c.t.Helper()
	var got []string
	testenv.Eventually(c.t, fmt.Sprintf("%s has %d effects", name, len(want)), func() bool {
		got = query[string](c.t, c.database, `SELECT effect FROM effects WHERE aggregate = $1 ORDER BY id`, name)
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		c.t.Fatalf("the effects of %s are %q, want %q", name, got, want)
	}
}

// operate runs a command of eventctl that changes something in the group.
func (c *chores) operate(args ...string) string {
	c.t.Helper()
	return eventctl(c.t, c.database, c.brokers, 0, append(args, "--group", choresGroup, "--actor", operator.Actor, "--reason", operator.Reason)...)
}
