// Package bank is the application that the chaos run torments: a producer that
// books entries to accounts, and a consumer that applies them in two groups. It
// uses the library only as any service would.
//
// The released commit has an earlier bank, which runs beside this one. So the tables, the
// first seven event types and Replica's JSON may only be added to.
package bank

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
)

// The producer's service, and the consumer's groups. In one, each type has its own style
// of handler, which takes a single event. In the other, all use HandleBatch.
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
	// Lethal makes a poisoned entry kill its process, in SingleGroup.
	Lethal bool `json:"lethal,omitzero"`
	// Takes is how long it keeps a job or a handler of SingleGroup busy.
	Takes time.Duration `json:"takes,omitzero"`
	// Calm entries are committed while nothing goes wrong, so none may be called twice.
	Calm bool `json:"calm,omitzero"`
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
	exported struct{ Entry }
	audited  struct{ Entry }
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
func (exported) Spec() event.Spec { return spec("exported", "credited") }
func (audited) Spec() event.Spec  { return spec("audited", "debited") }

// Style is a kind of handler.
type Style int

// The styles of SingleGroup.
const (
	Job Style = iota
	SQL
	Plain
	Coalesced
)

// kinds begins with one type of each style, in their order.
var kinds = []kind{
	// The released commit knows neither of these, and must leave them to the other replicas.
	kindOf[exported](Job, 2), kindOf[audited](SQL, 3),
	kindOf[debited](Plain, 6), kindOf[opened](Coalesced, 60), kindOf[credited](Coalesced, 6),
	// Each later release adds a type to a topic that old replicas read, and one to a new topic.
	// What is a job here is a transactional handler in the released commit.
	kindOf[refunded](Job, 1), kindOf[frozen](Coalesced, 10),
	kindOf[charged](SQL, 2), kindOf[closed](Coalesced, 10),
}

// LastRelease is the newest of the application's releases, which count from 0.
const LastRelease = 2

// Types lists the event types of a release.
func Types(release int) (names []string) {
	for _, k := range kindsOf(release) {
		names = append(names, k.name)
	}
	return names
}

func kindsOf(release int) []kind { return kinds[:5+2*release] }

// drawKind picks one of a release's kinds, by their weights.
func drawKind(random *rand.Rand, release int) (drawn kind) {
	total := 0
	for _, k := range kindsOf(release) {
		if total += k.weight; random.IntN(total) < k.weight {
			drawn = k
		}
	}
	return drawn
}

// kind is one event type with its Go type erased.
type kind struct {
	name     string
	weight   int
	event    func(Entry) event.Any
	register func(*inbox.Consumer, bookkeeper)
}

func kindOf[T interface {
	~struct{ Entry }
	event.Payload
	entry() Entry
}](style Style, weight int) kind {
	register := func(c *inbox.Consumer, b bookkeeper) {
		handle := func(ctx context.Context, tx pgx.Tx, e event.Event[T]) error {
			return b.handle(ctx, tx, e.Payload.entry())
		}
		switch {
		case b.group == BatchGroup:
			inbox.HandleBatch(c, func(ctx context.Context, tx pgx.Tx, events []event.Event[T]) error {
				entries := make([]Entry, len(events))
				for i, e := range events {
					entries[i] = e.Payload.entry()
				}
				return b.handle(ctx, tx, entries...)
			})
		case style == Job:
			inbox.HandleJob(c, func(ctx context.Context, e event.Event[T]) error { return b.job(ctx, e.Payload.entry()) })
		case style == SQL:
			inbox.HandleSQL(c, func(ctx context.Context, tx *sql.Tx, e event.Event[T]) error {
				return b.handleSQL(ctx, tx, e.Payload.entry())
			})
		case style == Coalesced:
			inbox.Handle(c, handle, inbox.Coalesce(16))
		default:
			inbox.Handle(c, handle)
		}
	}
	return kind{name: T{}.Spec().Type, weight: weight, register: register, event: func(e Entry) event.Any { return event.New(T{e}) }}
}
