package acceptance

import (
	"context"
	"database/sql"
	"reflect"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv/provision"
)

const (
	publisher = "bank"
	// secret is in every payload, and must be in no log, span or metric.
	secret = "correct-horse-battery"
)

// step is the n-th change to an account. Odd and even steps travel on two topics,
// so only eventkit keeps them in order.
type step struct {
	Account string `json:"account"`
	N       int    `json:"n"`
	Secret  string `json:"secret"`
}

// A Spec is constant for its type, so each test names a type Own of its own, and
// gets topics of its own.
type (
	odd[Own any]  step
	even[Own any] step
)

func (odd[Own]) Spec() event.Spec       { return specOf[Own]("odd") }
func (even[Own]) Spec() event.Spec      { return specOf[Own]("even") }
func (p odd[Own]) AggregateID() string  { return p.Account }
func (p even[Own]) AggregateID() string { return p.Account }

var prefixes sync.Map

func specOf[Own any](name string) event.Spec {
	prefix, _ := prefixes.LoadOrStore(reflect.TypeFor[Own](), "acceptance-"+provision.Unique())
	return event.Spec{Type: prefix.(string) + "." + name, Publisher: publisher} //nolint:errcheck // stored just above
}

type handler func(context.Context, pgx.Tx, envelope.Envelope, step) error

// kinds hides a test's two types from the code that all tests share.
type kinds struct {
	odd, even string // each is a type and a topic
	event     func(account string, n int) event.Any
	handle    func(*inbox.Consumer, handler, ...inbox.Option)
	handleSQL func(*inbox.Consumer, func(context.Context, *sql.Tx, envelope.Envelope, step) error, ...inbox.Option)
	handleJob func(*inbox.Consumer, func(context.Context, envelope.Envelope, step) error, ...inbox.Option)
}

func kindsOf[Own any]() kinds {
	return kinds{
		odd: odd[Own]{}.Spec().Type, even: even[Own]{}.Spec().Type,
		event: func(account string, n int) event.Any {
			if n%2 == 1 {
				return event.New(odd[Own]{account, n, secret})
			}
			return event.New(even[Own]{account, n, secret})
		},
		handle: func(c *inbox.Consumer, h handler, opts ...inbox.Option) {
			inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[odd[Own]]) error {
				return h(ctx, tx, e.Envelope, step(e.Payload))
			}, opts...)
			inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[even[Own]]) error {
				return h(ctx, tx, e.Envelope, step(e.Payload))
			}, opts...)
		},
		handleSQL: func(c *inbox.Consumer, h func(context.Context, *sql.Tx, envelope.Envelope, step) error, opts ...inbox.Option) {
			inbox.HandleSQL(c, func(ctx context.Context, tx *sql.Tx, e event.Event[odd[Own]]) error {
				return h(ctx, tx, e.Envelope, step(e.Payload))
			}, opts...)
			inbox.HandleSQL(c, func(ctx context.Context, tx *sql.Tx, e event.Event[even[Own]]) error {
				return h(ctx, tx, e.Envelope, step(e.Payload))
			}, opts...)
		},
		handleJob: func(c *inbox.Consumer, h func(context.Context, envelope.Envelope, step) error, opts ...inbox.Option) {
			inbox.HandleJob(c, func(ctx context.Context, e event.Event[odd[Own]]) error { return h(ctx, e.Envelope, step(e.Payload)) }, opts...)
			inbox.HandleJob(c, func(ctx context.Context, e event.Event[even[Own]]) error { return h(ctx, e.Envelope, step(e.Payload)) }, opts...)
		},
	}
}
