package admin_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/schema/query"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/outbox"
	"github.com/kazmaps/eventkit/topics"
)

// login runs the runbook's SQL under "Grants", and connects as a new member of one of its roles.
func login(t *testing.T, db *admintest.Database, role string) (pool *pgxpool.Pool, name string) {
	t.Helper()
	manual, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "operations.md"))
	db.Must(err)
	sql := regexp.MustCompile("(?s)## Grants.*?```sql(.*?)```").FindSubmatch(manual)[1]
	name = db.Schema + "_person"
	own := strings.NewReplacer("eventkit_migrations", "eventkit_migrations", "eventkit", db.Schema)
	db.Exec(own.Replace(string(sql)+"GRANT INSERT ON effects TO eventkit_service; GRANT USAGE ON effects_n_seq TO eventkit_service;") +
		"CREATE ROLE " + name + " LOGIN PASSWORD 'test' IN ROLE " + own.Replace(role))
	t.Cleanup(func() {
		all := own.Replace("eventkit_person, eventkit_service, eventkit_operator, eventkit_viewer")
		if _, err := db.Pool.Exec(context.Background(), "DROP OWNED BY "+all+"; DROP ROLE "+all); err != nil {
			t.Error(err)
		}
	})
	return testenv.Pool(t, db.URL, func(c *pgxpool.Config) { c.ConnConfig.User, c.ConnConfig.Password = name, "test" }), name
}

func wantDenied(t *testing.T, what string, err error) {
	t.Helper()
	if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != "42501" {
		t.Errorf("%s: got %v, want a denied permission", what, err)
	}
}

func addReview(t *testing.T, pool *pgxpool.Pool, db *admintest.Database) (*outbox.Outbox, string) {
	t.Helper()
	box, err := outbox.New(pool, outbox.Config{Service: "review", Schema: db.Schema, Logger: testenv.Logger(t)})
	db.Must(err)
	db.Must(box.Migrate(t.Context()))
	e := event.New(event.ReviewCreated{ReviewID: 1, PlaceID: 2, UserID: 3, Rating: 5}, event.WithIdempotencyKey("k"))
	db.Must(pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error { return box.Add(t.Context(), tx, e) }))
	return box, e.ID
}

type memoryBroker struct{ *gochannel.GoChannel }

func (b memoryBroker) Subscriber(string) (message.Subscriber, error) { return b, nil }

func TestAServiceWithOnlyItsGrantsAddsRelaysAndConsumes(t *testing.T) {
	t.Parallel()
	db := admintest.NewDatabase(t)
	service := *db
	service.Pool, _ = login(t, db, "eventkit_service")
	box, id := addReview(t, service.Pool, db)
	g := service.GroupWith(inbox.Config{Service: "g", AbsentAfter: time.Hour}, admintest.Key(topics.ReviewCreated))
	g.Database = db
	g.Break(id, "bug")
	db.Exec(`INSERT INTO inbox VALUES (now() - interval '1 year', 'ancient', 'g', 'handled')`)
	broker := memoryBroker{gochannel.NewGoChannel(gochannel.Config{Persistent: true}, watermill.NopLogger{})}
	stop := g.Run(broker)
	stopRelay := testenv.Go(t, func(ctx context.Context) error { return box.Relay(ctx, broker) })
	testenv.Eventually(t, "a copied dead letter, an empty outbox and a pruned claim", func() bool {
		return len(db.Texts(`SELECT event_id FROM stored_events, inbox_pruned WHERE state = 'dead' AND copy_at IS NULL AND NOT EXISTS (SELECT FROM outbox)`)) == 1
	})
	g.Fix()
	_, err := db.Store.Apply(t.Context(), admin.Replay, g.Action(), []string{id})
	db.Must(err)
	g.AwaitEffects(1)
	_, err = admin.New(service.Pool, db.Store.Schema()).Group(t.Context(), "g", nil) // as its gauges do
	db.Must(err)
	stopRelay()
	stop()
	db.Want(`SELECT outcome FROM audit_trail`, "handled")
	db.Want(`SELECT host FROM replicas`)
	_, err = service.Pool.Exec(t.Context(), `DELETE FROM audit`)
	wantDenied(t, "a service deleting the audit", err)
}

func TestAViewerSeesAllAndChangesNothing(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"))
	g.KillMany("made", "e", 1, "bug")
	addReview(t, g.Pool, g.Database)
	pool, _ := login(t, g.Database, "eventkit_viewer")
	ctx, store := t.Context(), admin.New(pool, g.Store.Schema())
	second := func(_ any, err error) error { return err }
	g.Must(errors.Join(
		second(store.Status(ctx, nil)), second(store.Show(ctx, "g", "e0")), second(store.Find(ctx, "e0")),
		second(store.Erase(ctx, admin.Erasure{Aggregates: []string{"of-e0"}, DryRun: true})),
		second(store.Causes(ctx, admin.Filter{}, 5)), second(store.Know(ctx, "g", []inboxdb.Identity{{ID: "e0"}})),
		second(pool.Exec(ctx, `TABLE dead_letters; TABLE parked_events; TABLE outbox_pending; TABLE audit_trail`))))

	for what, err := range map[string]error{
		"replay":         second(store.Apply(ctx, admin.Replay, g.Action(), []string{"e0"})),
		"discard":        second(store.Apply(ctx, admin.Discard, g.Action(), []string{"e0"})),
		"correct":        second(store.Correct(ctx, g.Action(), admin.Correction{ID: "e0", Data: []byte(`{}`)})),
		"erase":          second(store.Erase(ctx, admin.Erasure{Aggregates: []string{"of-e0"}, Reason: "r"})),
		"pause":          second(store.Pause(ctx, g.Action(), "made", 0)),
		"resume":         second(store.Resume(ctx, g.Action(), "")),
		"discard all":    applyAll(ctx, store, admin.Discard, g.Action(), func(admin.Result) {}),
		"repair":         second(store.Repair(ctx, g.Action(), []inboxdb.Missed{missed("lost", "a")})),
		"unregister":     second(store.Unregister(ctx, g.Action(), admin.Selection{}, false)),
		"outbox discard": second(store.Outbox().Discard(ctx, []int64{1}, "", "r")),
		"outbox cancel":  second(store.Outbox().Cancel(ctx, []int64{1}, "", "r")),
		"outbox retry":   second(store.Outbox().Retry(ctx, outboxdb.Filter{})),
		"inbox_tidy":     second(pool.Exec(ctx, `SELECT inbox_tidy('g', '{e0}', 'discarded')`)),
		"redrive": second(store.Redrive(ctx, g.Action(), inboxdb.Stray{ID: "x", Ends: []int64{1}}, func(context.Context) error {
			return errors.New("it was sent")
		})),
	} {
		wantDenied(t, what, err)
	}
	g.Want(`SELECT event_id FROM dead_letters`, "e0")
}

func TestAnOperatorCannotWriteARecordWithoutAnAuditEntry(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"))
	g.KillMany("made", "e", 1, "bug")
	pool, _ := login(t, g.Database, "eventkit_operator")
	ctx := t.Context()
	// An earlier entry is no licence.
	_, err := admin.New(pool, g.Store.Schema()).Correct(ctx, g.Action(), admin.Correction{ID: "e0", Data: []byte(`{"n":2}`)})
	g.Must(err)
	const again = ` (queue_id, event_id, group_name, admission, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row,
		topic, kafka_partition, kafka_offset, record_headers) VALUES (1, 'new', 'g', 'blocked', '', '', 1, '', '', '', 0, '', 0, 0, '')`
	for _, sql := range []string{
		`UPDATE events SET record_value = ''`, `UPDATE events SET record_headers = ''`, `INSERT INTO events` + again,
		`UPDATE corrections SET value_before = ''`, `UPDATE spares SET record_value = ''`,
	} {
		_, err := pool.Exec(ctx, sql)
		wantDenied(t, sql, err)
	}
	if _, err := pool.Exec(ctx, `INSERT INTO audited_events`+again); !query.HasCode(err, "44000") {
		t.Errorf("got %v, want the view's check to fail", err)
	}
	_, err = pool.Exec(ctx, `UPDATE audited_events SET record_value = ''`)
	g.Must(err)
	g.Want(`SELECT readable(record_value) FROM events`, `{"n":2}`)
}

func TestAnOperatorActsButCannotEditTheAuditOrForgeTheRole(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"))
	g.KillMany("made", "e", 4, "bug")
	g.Deliver(admintest.Record("made", "new", "n", "Position", "box:2"), admintest.Record("made", "late", "n", "Position", "box:1"))
	addReview(t, g.Pool, g.Database)
	pool, name := login(t, g.Database, "eventkit_operator")
	ctx, store := t.Context(), admin.New(pool, g.Store.Schema())
	second := func(_ any, err error) error { return err }
	g.Must(errors.Join(
		second(store.Apply(ctx, admin.Replay, g.Action(), []string{"e0", "late"})),
		second(store.Apply(ctx, admin.Discard, g.Action(), []string{"e1"})),
		second(store.Correct(ctx, g.Action(), admin.Correction{ID: "e2", Data: []byte(`{}`)})),
		second(store.Erase(ctx, admin.Erasure{Aggregates: []string{"of-e1", "of-e2", "of-e3"}, Reason: "r"})),
		second(store.Repair(ctx, g.Action(), []inboxdb.Missed{missed("lost", "a")})), store.FinishRepair(ctx, g.Action()),
		second(store.Redrive(ctx, g.Action(), inboxdb.Stray{ID: "x", Ends: []int64{1}}, func(context.Context) error { return nil })),
		second(store.Pause(ctx, g.Action(), "", 0)), second(store.Pause(ctx, g.Action(), "", time.Hour)), second(store.Resume(ctx, g.Action(), "")),
		second(store.Unregister(ctx, g.Action(), admin.Selection{}, false)),
		second(store.Outbox().Retry(ctx, outboxdb.Filter{})),
		second(store.Outbox().Cancel(ctx, []int64{1}, "", "r")),
		second(store.Outbox().Discard(ctx, []int64{1}, "", "r"))))
	g.Want(`SELECT DISTINCT action FROM audit_trail ORDER BY 1`, "correct", "discard", "erase", "outbox discard", "pause", "redrive", "repair", "replay", "resume", "unregister")

	for _, sql := range []string{
		`UPDATE audit SET reason = ''`, `DELETE FROM audit`, `TRUNCATE audit`, `UPDATE audit_trail SET reason = ''`, `DELETE FROM audit_trail`,
		`INSERT INTO audit (action, db_role) VALUES ('replay', 'somebody')`,
		`INSERT INTO audit (id, action) OVERRIDING SYSTEM VALUE VALUES (-1, 'replay')`,
		`UPDATE audit SET aggregate_id = 'forged'`,
		`ALTER TABLE audit DISABLE TRIGGER audit_stamp`, `SET session_replication_role = replica`,
	} {
		wantDenied(t, sql, second(pool.Exec(ctx, sql)))
	}
	g.Must(second(pool.Exec(ctx, `SET LOCAL ROLE `+g.Schema+`_operator; INSERT INTO audit (action) VALUES ('replay')`)))
	g.Want(`SELECT DISTINCT db_role FROM audit`, name)
}
