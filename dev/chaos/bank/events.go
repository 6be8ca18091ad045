// Package bank is the application that the chaos run torments: a producer that
// books entries to accounts, and a consumer that applies them in two groups. It
// uses the library only as any service would.
package bank

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
)

// The producer's service, and the groups that use Handle and HandleBatch.
const (
	Service     = "bank"
	SingleGroup = "single"
	BatchGroup  = "batch"
)

// Groups lists the consumer's groups.
var Groups = []string{SingleGroup, BatchGroup}

// Topics lists the topics of all releases.
var Topics = []string{"bank.opened", "bank.credited", "bank.debited", "bank.frozen", "bank.closed"}

// Entry is what every event says.
type Entry struct {
	Token   int64  `json:"token"`
	Account string `json:"account"`
	// Flaw, unless 0, is the way in which its first two tries fail in each group.
	Flaw int `json:"flaw"`
	// Poison makes its handlers fail until its token is listed as mended.
	Poison bool `json:"poison"`
}

// AggregateID is the account.
func (e Entry) AggregateID() string { return e.Account }

func (e Entry) entry() Entry { return e }

type (
	opened   struct{ Entry }
	credited struct{ Entry }
	debited  struct{ Entry }
	refunded struct{ Entry }
	frozen   struct{ Entry }
	charged  struct{ Entry }
	closed   struct{ Entry }
)

func spec(name, topic string) event.Spec {
	return event.Spec{Type: "bank." + name, Topic: "bank." + topic, Publisher: Service}
}

func (opened) Spec() event.Spec   { return spec("opened", "opened") }
func (credited) Spec() event.Spec { return spec("credited", "credited") }
func (debited) Spec() event.Spec  { return spec("debited", "debited") }
func (refunded) Spec() event.Spec { return spec("refunded", "credited") }
func (frozen) Spec() event.Spec   { return spec("frozen", "frozen") }
func (charged) Spec() event.Spec  { return spec("charged", "debited") }
func (closed) Spec() event.Spec   { return spec("closed", "closed") }

var kinds = []kind{
	kindOf[opened](), kindOf[credited](), kindOf[debited](),
	// Each later release adds a type to a topic that old replicas read, and one to a new topic.
	kindOf[refunded](), kindOf[frozen](),
	kindOf[charged](), kindOf[closed](),
}

// Types is the number of event types in a release, counted from 0 to 2.
func Types(release int) int { return 3 + 2*release }

type handler func(context.Context, pgx.Tx, ...Entry) error

// kind is one event type with its Go type erased.
type kind struct {
	event               func(Entry) event.Any
	handle, handleBatch func(*inbox.Consumer, handler)
}

func kindOf[T interface {
	~struct{ Entry }
	event.Payload
	entry() Entry
}]() kind {
	return kind{
		event: func(e Entry) event.Any { return event.New(T{e}) },
		handle: func(c *inbox.Consumer, h handler) {
			inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[T]) error {
				return h(ctx, tx, e.Payload.entry())
			})
		},
		handleBatch: func(c *inbox.Consumer, h handler) {
			inbox.HandleBatch(c, func(ctx context.Context, tx pgx.Tx, events []event.Event[T]) error {
				entries := make([]Entry, len(events))
				for i, e := range events {
					entries[i] = e.Payload.entry()
				}
				return h(ctx, tx, entries...)
			})
		},
	}
}
