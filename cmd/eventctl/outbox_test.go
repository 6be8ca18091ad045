package main

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/outbox"
)

// addReviews adds two events of one aggregate under the correlation id request-a.
func addReviews(t *testing.T, db *admintest.Database) (first, second string) {
	t.Helper()
	box, err := outbox.New(db.Pool, outbox.Config{Service: "review", Schema: db.Schema})
	db.Must(err)
	review := event.ReviewCreated{ReviewID: 1, PlaceID: 2, UserID: 3, Rating: 5}
	a, b := event.New(review), event.New(review)
	ctx := envelope.WithCorrelationID(context.Background(), "request-a")
	db.Must(pgx.BeginFunc(ctx, db.Pool, func(tx pgx.Tx) error { return box.Add(ctx, tx, a, b) }))
	return a.ID, b.ID
}

func TestARejectedOutboxRowIsListedRetriedAndDiscarded(t *testing.T) {
	t.Parallel()
	db := admintest.NewDatabase(t)
	sh := newShell(t, db)
	first, second := addReviews(t, db)
	sh.run(exitFailed, "status").has("service review has 2 pending events and no relay")
	sh.run(exitFailed, "outbox retry 1").oneLine().has("nothing to retry")
	db.Exec(`INSERT INTO outbox_relays VALUES ('review', 'box', 'host-1', now(), now() + interval '1 hour')`)
	sh.run(exitFine, "status --json").values("depth relay", "2 host-1")
	sh.run(exitFailed, "status --max-age 1ns").has("has been pending for")

	db.Exec(`INSERT INTO outbox_failures SELECT id, now(), now() + interval '1 hour', 3, true, service, aggregate_id, 'too large' FROM outbox WHERE id = 1`)
	sh.run(exitFailed, "status").has("Kafka rejects 1 outbox row")
	sh.run(exitFine, "outbox list --json").values("event_id state", first+" rejected; "+second+" waiting")
	sh.run(exitFine, "outbox list --failed").has("too large").lacks(second)
	sh.run(exitFine, "outbox retry --all --service other").has("0 rows due now.")
	sh.run(exitFine, "outbox retry", first).has("1 row due now.")
	db.Want(`SELECT (retry_at < now())::text FROM outbox_failures`, "true")

	sh.run(exitFailed, "outbox discard request-a --reason r").has("no pending row or event")
	db.Exec(`UPDATE outbox_relays SET expires_at = now()`)
	sh.run(exitFine, "outbox discard 1 --reason huge").has("1 row discarded.", "an earlier send of event "+first+" may have arrived")
	sh.run(exitFine, "outbox list --json").values("event_id", second)
	sh.run(exitFine, "dlq audit --json").values("action event_id actor reason", "outbox discard "+first+" on-call huge")
}

func TestFindLooksInTheOutboxAndInEachGroup(t *testing.T) {
	g, sh := incident(t)
	first, second := addReviews(t, g.Database)
	g.Group("other", admintest.Key("made")).Deliver(admintest.Record("made", "a1", "a"))
	sh.run(exitFine, "find a1 --json").values("kind group state", "parked g dead; claim other handled")
	sh.run(exitFine, "find request-a --json").values("event_id", strings.Join([]string{first, second, "a1", "a2"}, "; "))
	sh.run(exitFine, "find", first).has("In the outbox", "pending").lacks(second)
}

func TestStatusStillReportsTheDatabaseWhenKafkaIsDown(t *testing.T) {
	_, sh := incident(t)
	proxy := faultproxy.New(t, "")
	proxy.Refuse()
	sh.run(exitFailed, "status --brokers", proxy.Addr()).has("1 dead letter", "cannot connect to Kafka")
}
