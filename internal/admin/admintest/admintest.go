// Package admintest stages incidents for the tests of dlq, the console and eventctl: a
// real consumer group whose handlers fail on demand.
package admintest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/consume"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// Database is a migrated schema, with a table for the handlers' effects.
type Database struct {
	t           testing.TB
	URL, Schema string
	Pool        *pgxpool.Pool
	Store       *admin.Store
}

// NewDatabase returns a Database of the test's own.
func NewDatabase(t testing.TB) *Database {
	t.Helper()
	url, schemaName := testenv.SchemaURL(t)
	return NewDatabaseAt(t, url, schemaName)
}

// NewDatabaseAt migrates a schema that is the search path of url.
func NewDatabaseAt(t testing.TB, url, schemaName string) *Database {
	t.Helper()
	d := &Database{t: t, URL: url, Schema: schemaName}
	d.Pool = testenv.Pool(t, d.URL)
	name, err := schema.Parse(d.Schema)
	d.Must(err)
	d.Must(schema.Migrate(t.Context(), d.Pool, name))
	d.Store = admin.New(d.Pool, name)
	d.Exec(`CREATE TABLE effects (n serial, group_name text, event_id text)`)
	return d
}

// Must fails the test on an error.
func (d *Database) Must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

// Exec runs a statement that must succeed.
func (d *Database) Exec(sql string, args ...any) {
	d.t.Helper()
	_, err := d.Pool.Exec(d.t.Context(), sql, args...)
	d.Must(err)
}

// Texts returns the one column of a query.
func (d *Database) Texts(sql string, args ...any) []string {
	d.t.Helper()
	rows, err := d.Pool.Query(d.t.Context(), sql, args...)
	d.Must(err)
	texts, err := pgx.CollectRows(rows, pgx.RowTo[string])
	d.Must(err)
	return texts
}

// Want fails the test unless the one column of a query is want.
func (d *Database) Want(sql string, want ...string) {
	d.t.Helper()
	if got := d.Texts(sql); !slices.Equal(got, want) {
		d.t.Fatalf("%s:\n got %q\nwant %q", sql, got, want)
	}
}

// Group is a consumer whose handlers record their effects, or fail.
type Group struct {
	*Database
	Name     string
	Consumer *inbox.Consumer

	mu     sync.Mutex
	fate   map[string]func() error
	offset int64
}

// Key is the handler of version 1 of a type, on the topic of the same name.
func Key(eventType string) route.Key { return route.Key{Topic: eventType, Type: eventType, Major: 1} }

// Group returns a consumer with these handlers. Only a permanent error kills an
// event; any other leaves it retrying for an hour.
func (d *Database) Group(name string, handlers ...route.Key) *Group {
	d.t.Helper()
	return d.GroupWith(inbox.Config{Service: name}, handlers...)
}

// GroupWith is Group with a configuration.
func (d *Database) GroupWith(config inbox.Config, handlers ...route.Key) *Group {
	d.t.Helper()
	config.Schema = d.Schema
	config.Logger = testenv.Logger(d.t)
	config.Retry = dlq.Retry{Initial: 2 * time.Hour}
	config.HandlerTimeout = testenv.Patience
	consumer, err := inbox.New(d.Pool, config)
	d.Must(err)
	g := &Group{Database: d, Name: config.Service, Consumer: consumer, fate: map[string]func() error{}}
	for _, key := range handlers {
		d.Must(g.engine().Add(&handler.Handler{Handler: route.Handler{Key: key}, Run: g.handle}))
	}
	return g
}

// AddJob registers a job, which gets the id of its event.
func (g *Group) AddJob(key route.Key, job func(ctx context.Context, id string) error) {
	g.t.Helper()
	g.AddJobWith(key, handler.Limits{}, job)
}

// AddJobWith is AddJob with limits.
func (g *Group) AddJobWith(key route.Key, limits handler.Limits, job func(ctx context.Context, id string) error) {
	g.t.Helper()
	g.Must(g.engine().Add(&handler.Handler{
		Handler: route.Handler{Key: key}, Limits: limits,
		Job: func(ctx context.Context, ds []handler.Delivery) error { return job(ctx, ds[0].Envelope.ID) },
	}))
}

func (g *Group) engine() *consume.Engine { return (*consume.Engine)(g.Consumer) }

func (g *Group) handle(ctx context.Context, tx pgx.Tx, ds []handler.Delivery) error {
	id := ds[0].Envelope.ID
	g.mu.Lock()
	fate := g.fate[id]
	g.mu.Unlock()
	if fate != nil {
		if err := fate(); err != nil {
			return err
		}
	}
	_, err := tx.Exec(ctx, `INSERT INTO `+g.Schema+`.effects (group_name, event_id) VALUES ($1, $2)`, g.Name, id)
	return err
}

// On has the handler call fate for the event, and fail with its error.
func (g *Group) On(id string, fate func() error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.fate[id] = fate
}

// Break has the handler fail for good on the event.
func (g *Group) Break(id, text string) {
	g.On(id, func() error { return dlq.Permanent(errors.New(text)) })
}

// Fix has the handler succeed on every event.
func (g *Group) Fix() {
	g.mu.Lock()
	defer g.mu.Unlock()
	clear(g.fate)
}

// Record returns version 1 of an event, on the topic named for its type.
func Record(eventType, id, aggregate string, headers ...string) envelope.Record {
	r := envelope.Record{Topic: eventType, Key: []byte(aggregate), Value: []byte(`{"n":1}`), Headers: map[string]string{
		envelope.HeaderEventID: id, envelope.HeaderEventType: eventType, envelope.HeaderSchemaVersion: "1",
		envelope.HeaderAggregateID: aggregate, envelope.HeaderCorrelationID: "request-" + aggregate,
	}}
	for pair := range slices.Chunk(headers, 2) {
		r.Headers[pair[0]] = pair[1]
	}
	return r
}

// Deliver hands over records as the next of one partition, with no broker.
func (g *Group) Deliver(records ...envelope.Record) {
	g.t.Helper()
	for _, r := range records {
		if r.Offset == 0 {
			g.offset++
			r.Offset = g.offset
		}
		_, err := g.engine().Receive(g.t.Context(), r)
		g.Must(err)
	}
}

// Kill delivers a record on which the handler fails for good.
func (g *Group) Kill(r envelope.Record, text string) {
	g.t.Helper()
	g.Break(r.Headers[envelope.HeaderEventID], text)
	g.Deliver(r)
}

// KillMany makes dead letters <prefix>0, <prefix>1 and so on, each of its own aggregate.
func (g *Group) KillMany(eventType, prefix string, n int, text string) (ids []string) {
	g.t.Helper()
	for i := range n {
		id := prefix + strconv.Itoa(i)
		g.Kill(Record(eventType, id, "of-"+id), fmt.Sprintf("%s %d", text, i))
		ids = append(ids, id)
	}
	return ids
}

// RunDue runs what is due, as a running consumer would.
func (g *Group) RunDue() {
	g.t.Helper()
	_, err := g.engine().RunDue(g.t.Context())
	g.Must(err)
}

// MakeDue ends the wait of every retrying event.
func (g *Group) MakeDue() {
	g.t.Helper()
	g.Must(g.engine().Store().Hurry(g.t.Context(), false))
}

// AwaitIdle waits until no stored event of the group is on its way.
func (g *Group) AwaitIdle() {
	g.t.Helper()
	testenv.Eventually(g.t, "the stored events to run", func() bool {
		status, err := g.Store.Group(g.t.Context(), g.Name, nil)
		g.Must(err)
		return status.OnTheirWay == 0
	})
}

// Run starts the consumer, and returns once it has announced itself. The broker may be nil.
func (g *Group) Run(broker inbox.Broker) (stop func()) {
	g.t.Helper()
	others := g.Texts(`SELECT replica_id FROM replicas`)
	stop = testenv.Go(g.t, func(ctx context.Context) error { return g.Consumer.Run(ctx, broker) })
	testenv.Eventually(g.t, "a new replica", func() bool {
		return slices.ContainsFunc(g.Texts(`SELECT replica_id FROM replicas WHERE group_name = $1 AND state = 'running'`, g.Name), func(id string) bool { return !slices.Contains(others, id) })
	})
	return stop
}

// Effects lists the events that have taken effect in the group, in order.
func (g *Group) Effects() []string {
	g.t.Helper()
	return g.Texts(`SELECT event_id FROM effects WHERE group_name = $1 ORDER BY n`, g.Name)
}

// WantEffects fails the test unless exactly these events have taken effect, in this order.
func (g *Group) WantEffects(ids ...string) {
	g.t.Helper()
	if got := g.Effects(); !slices.Equal(got, ids) {
		g.t.Fatalf("effects in %s: got %q, want %q", g.Name, got, ids)
	}
}

// AwaitEffects waits for n effects.
func (g *Group) AwaitEffects(n int) {
	g.t.Helper()
	testenv.Eventually(g.t, fmt.Sprint(n, " effects"), func() bool { return len(g.Effects()) >= n })
}

// Action is a valid action in the group.
func (g *Group) Action() admin.Action {
	return admin.Action{Group: g.Name, Actor: "tester", Reason: "a test"}
}
