package outbox_test

import (
	"context"
	"database/sql"
	"strings"
	"testing"

	wsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/outbox"
)

// inSQL commits a database/sql transaction if do says so.
func (f *fixture) inSQL(do func(*sql.Tx, message.Publisher) (commit bool)) {
	f.t.Helper()
	db := stdlib.OpenDBFromPool(f.pool)
	defer func() { check(f.t, db.Close()) }()
	tx, err := db.BeginTx(f.t.Context(), nil)
	check(f.t, err)
	defer func() { _ = tx.Rollback() }()
	publisher, err := wsql.NewPublisher(tx, wsql.PublisherConfig{SchemaAdapter: f.SchemaAdapter()}, nil)
	check(f.t, err)
	if do(tx, publisher) {
		check(f.t, tx.Commit())
	}
}

func (f *fixture) addSQL(events ...event.Any) {
	f.t.Helper()
	f.inSQL(func(tx *sql.Tx, _ message.Publisher) bool {
		check(f.t, f.AddSQL(f.t.Context(), tx, events...))
		return true
	})
}

func (f *fixture) message(ctx context.Context, e event.Any) *message.Message {
	f.t.Helper()
	msg, err := f.Message(ctx, e)
	check(f.t, err)
	return msg
}

func (f *fixture) publishSQL(e event.Any) {
	f.t.Helper()
	_, spec, err := event.Describe(e)
	check(f.t, err)
	f.inSQL(func(_ *sql.Tx, publisher message.Publisher) bool {
		check(f.t, publisher.Publish(spec.Topic, f.message(f.t.Context(), e)))
		return true
	})
}

func TestWatermillSQLAddsWithContextKeysCopiesAndMetadata(t *testing.T) {
	t.Parallel()
	f, ctx := setup(t), envelope.WithCorrelationID(t.Context(), "request-1")
	f.inSQL(func(_ *sql.Tx, publisher message.Publisher) bool {
		check(t, publisher.Publish("order.placed", f.message(ctx, place("undone", 0))))
		return false
	})
	f.inSQL(func(_ *sql.Tx, publisher message.Publisher) bool {
		msg := f.message(ctx, place("a", 0, event.WithIdempotencyKey("k"), event.AlsoAs(placedV2{Order: "a"})))
		msg.Metadata.Set("Tenant", "\x00\xff")
		check(t, publisher.Publish("order.placed", msg, msg))
		check(t, publisher.Publish("order.placed"))
		return true
	})
	log := f.drain()
	if len(log) != 2 || log[0].topic != "order.placed.v2" || log[1].topic != "order.placed" {
		t.Fatalf("got %+v, want one event in two schemas", log)
	}
	for _, s := range log {
		if s.headers[envelope.HeaderCorrelationID] != "request-1" || s.headers["Tenant"] != "\x00\xff" {
			t.Errorf("got headers %q", s.headers)
		}
	}
}

func TestWatermillSQLRefusesWhatWasNotValidated(t *testing.T) {
	t.Parallel()
	f := setup(t)
	_, err := f.Message(t.Context(), place("a", -1))
	wantError(t, err, "n is -1")
	wantError(t, f.AddSQL(t.Context(), nil, place("a", 0)), "transaction is nil")
	other, err := outbox.New(f.pool, outbox.Config{Service: "review"})
	check(t, err)
	foreign, err := other.Message(t.Context(), event.New(event.ReviewCreated{ReviewID: 1, PlaceID: 1, UserID: 1, Rating: 5}))
	check(t, err)

	f.inSQL(func(tx *sql.Tx, publisher message.Publisher) bool {
		for want, change := range map[string]func(*message.Message){
			"did not come from Outbox.Message": func(m *message.Message) { m.SetContext(t.Context()) },
			"Payload was changed":              func(m *message.Message) { m.Payload[2] = 'X' },
			`sets "Aggregate-Id"`:              func(m *message.Message) { m.Metadata.Set("Aggregate-Id", "b") },
			`sets "position"`:                  func(m *message.Message) { m.Metadata.Set("position", "x:1") },
			"header Blob is":                   func(m *message.Message) { m.Metadata.Set("Blob", strings.Repeat("x", 1<<20)) },
		} {
			msg := f.message(t.Context(), place("a", 0))
			change(msg)
			wantError(t, publisher.Publish("order.placed", msg), want)
		}
		wantError(t, publisher.Publish("payments", f.message(t.Context(), place("a", 0))), `its topic is "order.placed"`)
		wantError(t, publisher.Publish("review.created", foreign), `service "review"`)
		wantError(t, f.AddSQL(t.Context(), tx, place("a", -1)), "n is -1")
		check(t, f.AddSQL(t.Context(), tx, place("a", 0)))
		return true
	})
	wantOnceInOrder(t, f.drain(), 1)

	_, err = f.pool.Exec(t.Context(), f.SchemaAdapter().SelectQuery("", "", nil).Query)
	wantError(t, err, "for publishing only")
}
