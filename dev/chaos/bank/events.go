// Package bank is the application that the chaos run torments: a producer that
// books entries to accounts, and a consumer that applies them in three groups. It
// uses the library only as any service would.
package bank

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dev/chaos/check"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
)

// Service is the producer's.
const Service = "bank"

// The consumer's groups.
const (
	// SingleGroup has its own style of handler for each type, which takes a single event.
	SingleGroup = "single"
	// BatchGroup uses HandleBatch for all types.
	BatchGroup = "batch"
	// MailGroup uses HandleJobBatch, for some types.
	MailGroup = "mail"
)

var (
	// Groups lists the consumer's groups.
	Groups = []string{SingleGroup, BatchGroup, MailGroup}
	// Books lists those that give each event an effect in Postgres.
	Books = Groups[:2]
)

// Topics lists the topics of all releases.
var Topics = []string{"bank.opened", "bank.credited", "bank.debited", "bank.frozen", "bank.closed"}

// Entry is what every event says.
type Entry struct {
	Token   int64  `json:"token"`
	Account string `json:"account"`
	// Flaw, unless 0, is the way in which its first two tries fail in each group.
	Flaw int `json:"flaw"`
	// Poison makes its handlers fail until its token is Mended.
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
	texted   struct{ Entry }
	ticked   struct{ Entry }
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
func (texted) Spec() event.Spec   { return spec("texted", "debited") }
func (ticked) Spec() event.Spec   { return spec("ticked", "opened") }

// Style is a kind of handler.
type Style int

// The styles of SingleGroup.
const (
	Job Style = iota
	SQL
	Plain
	Coalesced
	// Limited is a job that shares a rate with the batch job of its type.
	Limited
)

// Whether MailGroup has a handler for a type.
const (
	mailed   = true
	unmailed = false
)

// kinds begins with one type of each style, in their order. One with no weight is never drawn.
var kinds = []kind{
	kindOf[exported](Job, 2, unmailed),
	kindOf[audited](SQL, 3, mailed),
	kindOf[debited](Plain, 10, mailed),
	kindOf[opened](Coalesced, 40, unmailed),
	kindOf[texted](Limited, 0, mailed),
	kindOf[credited](Coalesced, 20, mailed),
	kindOf[ticked](Plain, 0, unmailed),
	// Each later release adds a type to a topic that old replicas read, and one to a new topic.
	kindOf[refunded](Job, 1, unmailed), kindOf[frozen](Coalesced, 10, unmailed),
	kindOf[charged](SQL, 2, unmailed), kindOf[closed](Coalesced, 10, unmailed),
}

// LastRelease is the newest of the application's releases, which count from 0.
const LastRelease = 2

// Types lists the event types that a group handles in a release.
func Types(group string, release int) (names []string) {
	for _, k := range kindsOf(release) {
		if k.concerns(group) {
			names = append(names, k.Type)
		}
	}
	return names
}

func kindsOf(release int) []kind { return kinds[:len(kinds)-2*(LastRelease-release)] }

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
	event.Spec
	weight   int
	mailed   bool
	event    func(Entry) event.Any
	register func(*inbox.Consumer, bookkeeper)
}

func (k kind) concerns(group string) bool { return group != MailGroup || k.mailed }

type payload interface {
	~struct{ Entry }
	event.Payload
	entry() Entry
}

func kindOf[T payload](style Style, weight int, mailed bool) kind {
	return kind{
		Spec: T{}.Spec(), weight: weight, mailed: mailed,
		event:    func(e Entry) event.Any { return event.New(T{e}) },
		register: func(c *inbox.Consumer, b bookkeeper) { register[T](c, b, style) },
	}
}

var (
	// The jobs of both groups have one outage.
	provider = inbox.Shared("provider")
	rated    = inbox.Shared("rated", inbox.RateLimit(check.RateCalls, check.RatePer))
)

func register[T payload](c *inbox.Consumer, b bookkeeper, style Style) {
	limit, beginCall := provider, func() {}
	if style == Limited {
		limit, beginCall = rated, func() { b.outside.Note(check.Sighting{Act: check.Limited, Group: b.group}) }
	}
	handle := func(ctx context.Context, tx pgx.Tx, e event.Event[T]) error {
		return b.handle(ctx, tx, e.Payload.entry())
	}
	switch {
	case b.group == MailGroup:
		inbox.HandleJobBatch(c, func(ctx context.Context, events []event.Event[T]) error {
			beginCall()
			entries := map[string]Entry{}
			for _, e := range events {
				entries[e.ID] = e.Payload.entry()
			}
			return b.mail(ctx, entries)
		}, limit)
	case b.group == BatchGroup:
		inbox.HandleBatch(c, func(ctx context.Context, tx pgx.Tx, events []event.Event[T]) error {
			entries := make([]Entry, len(events))
			for i, e := range events {
				entries[i] = e.Payload.entry()
			}
			return b.handle(ctx, tx, entries...)
		})
	case style == Job || style == Limited:
		inbox.HandleJob(c, func(ctx context.Context, e event.Event[T]) error {
			beginCall()
			return b.job(ctx, e.Payload.entry())
		}, limit)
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
