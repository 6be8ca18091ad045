package eventtest_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/outbox"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type ping struct {
	N int `json:"n"`
}

func (ping) Spec() event.Spec    { return event.Spec{Type: "game.ping", Publisher: "game"} }
func (ping) AggregateID() string { return "ball" }

type pingV2 struct {
	Count int `json:"count"`
}

func (pingV2) Spec() event.Spec {
	return event.Spec{Type: "game.ping", Version: "2", Publisher: "game"}
}
func (pingV2) AggregateID() string { return "ball" }

type pong struct {
	N int `json:"n"`
}

func (pong) Spec() event.Spec {
	return event.Spec{Type: "game.pong", Publisher: "game", Document: true}
}
func (pong) AggregateID() string { return "ball" }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// game is a migrated schema with a table of effects.
type game struct {
	t      *testing.T
	pool   *pgxpool.Pool
	schema string
}

func newGame(t *testing.T) *game {
	t.Helper()
	g := &game{t: t}
	g.pool, g.schema = testenv.Schema(t)
	check(t, g.consumer("").Migrate(t.Context()))
	_, err := g.pool.Exec(t.Context(), `CREATE TABLE effects (n serial, effect text)`)
	check(t, err)
	return g
}

func (g *game) consumer(group string) *inbox.Consumer {
	g.t.Helper()
	c, err := inbox.New(g.pool, inbox.Config{Service: "game", Group: group, Schema: g.schema, Logger: testenv.Logger(g.t)})
	check(g.t, err)
	return c
}

func (g *game) outboxConfig(service string) outbox.Config {
	return outbox.Config{Service: service, Schema: g.schema, Logger: testenv.Logger(g.t)}
}

func (g *game) add(box *outbox.Outbox, events ...event.Any) {
	g.t.Helper()
	check(g.t, pgx.BeginFunc(g.t.Context(), g.pool, func(tx pgx.Tx) error { return box.Add(g.t.Context(), tx, events...) }))
}

func record[T event.Payload](ctx context.Context, tx pgx.Tx, e event.Event[T]) error {
	_, err := tx.Exec(ctx, `INSERT INTO effects (effect) VALUES ($1)`, fmt.Sprint(strings.TrimPrefix(e.Type, "game."), e.Payload))
	return err
}

func (g *game) expect(want string) {
	g.t.Helper()
	var got string
	check(g.t, g.pool.QueryRow(g.t.Context(), `SELECT coalesce(string_agg(effect, ' ' ORDER BY n), '') FROM effects`).Scan(&got))
	if got != want {
		g.t.Errorf("the effects are %q, want %q", got, want)
	}
}

// spy takes the failures that a helper reports.
type spy struct {
	testing.TB
	failures string
}

func (s *spy) Errorf(format string, args ...any) { s.failures += fmt.Sprintf(format, args...) }

func (s *spy) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

// fails checks that use fails its test, with a message that mentions want.
func fails(t *testing.T, want string, use func(testing.TB)) {
	t.Helper()
	s, done := &spy{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		use(s)
	}()
	<-done
	if !strings.Contains(s.failures, want) {
		t.Errorf("the helper reported %q, want a failure that mentions %q", s.failures, want)
	}
}
