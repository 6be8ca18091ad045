package admin_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/testenv"
)

const registered = `SELECT event_type || major FROM handlers WHERE group_name = 'g' ORDER BY 1`

func TestUnregisteringATypeReleasesWhatWaitedForIt(t *testing.T) {
	t.Parallel()
	db := admintest.NewDatabase(t)
	before := db.Group("g", admintest.Key("made"), admintest.Key("sold"))
	before.Kill(admintest.Record("made", "a1", "a"), "bug")
	before.Deliver(
		admintest.Record("made", "a2", "a"),
		admintest.Record("sold", "a3", "a", "After", "made=a2"),
		admintest.Record("sold", "b2", "b", "After", "made=b1"))
	before.Kill(admintest.Record("sold", "c1", "c"), "another bug")
	db.Group("other", admintest.Key("made")).Kill(admintest.Record("made", "a1", "a"), "bug")
	g := db.Group("g", admintest.Key("sold"))
	g.RunDue()
	generation := db.Texts(`SELECT generation::text FROM groups WHERE group_name = 'g'`)[0]

	for _, dryRun := range []bool{true, false} {
		db.Want(registered, "made1", "sold1")
		u, err := db.Store.Unregister(t.Context(), g.Action(), admin.Selection{Type: "made"}, dryRun)
		if err != nil || len(u.Handlers) != 1 || u.Discarded != 2 || u.Released != 1 {
			t.Fatalf("dry run %t: got %+v, %v", dryRun, u, err)
		}
	}
	db.Want(registered, "sold1")
	db.Want(`SELECT (generation > `+generation+`)::text FROM groups WHERE group_name = 'g'`, "true")
	g.RunDue()
	g.WantEffects("a3", "b2")
	db.Want(`SELECT group_name || event_id FROM stored_events ORDER BY 1`, "gc1", "othera1")
	db.Want(`SELECT action || ' ' || event_type || ' ' || event_id FROM audit_trail ORDER BY id`, "unregister made v1 ", "discard made a1", "discard made a2")
	if _, err := db.Store.Unregister(t.Context(), g.Action(), admin.Selection{Type: "made"}, false); !errors.Is(err, admin.ErrNotFound) {
		t.Errorf("again: got %v, want ErrNotFound", err)
	}
}

func TestUnregisteringOneVersionMakesItsEventsVisibleDeadLetters(t *testing.T) {
	t.Parallel()
	db := admintest.NewDatabase(t)
	db.Group("g", admintest.Key("made"), route.Key{Topic: "made", Type: "made", Major: 2}).RunDue()
	g := db.Group("g", admintest.Key("made")) // the deploy was rolled back
	g.Deliver(admintest.Record("made", "a1", "a", "Schema-Version", "2"), admintest.Record("made", "a2", "a"))
	u, err := db.Store.Unregister(t.Context(), g.Action(), admin.Selection{Type: "made", Major: new(2)}, false)
	if err != nil || u.Discarded != 0 || u.Rerouted != 1 {
		t.Fatalf("got %+v, %v", u, err)
	}
	g.RunDue()
	db.Want(registered, "made1")
	db.Want(`SELECT event_id || ': ' || error FROM dead_letters`, "a1: group g has no handler for version 2 of made")
	g.WantEffects()
}

func TestUnregisteringARawTopicOrAWholeGroupStrandsNothing(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"), route.Raw("feed"))
	g.Deliver(admintest.Record("made", "done", "d"))
	g.KillMany("feed", "f", 2, "bug")
	g.KillMany("made", "m", admin.PageAggregates+1, "bug")
	g.Deliver(admintest.Record("made", "waits", "w", "After", "made=never"))
	g.Exec(`UPDATE events SET handler = '', event_type = '' WHERE event_id = 'm0'`) // as an unreadable record has

	u, err := g.Store.Unregister(t.Context(), g.Action(), admin.Selection{RawTopic: "feed"}, false)
	if err != nil || u.Discarded != 2 || u.Kept != 2 {
		t.Fatalf("the raw topic: got %+v, %v", u, err)
	}
	g.Want(registered, "made1")
	g.Exec(`DELETE FROM handlers`) // as an interrupted call leaves it
	if u, err = g.Store.Unregister(t.Context(), g.Action(), admin.Selection{}, false); err != nil || u.Discarded != admin.PageAggregates+2 {
		t.Fatalf("the group: got %+v, %v", u, err)
	}
	g.Want(`SELECT event_id FROM stored_events`)
	g.Want(`SELECT event_id FROM inbox WHERE outcome = 'handled'`, "done")
	if status, err := g.Store.Status(t.Context(), nil); err != nil || len(status.Groups) != 0 {
		t.Errorf("status: got %+v, %v", status, err)
	}
}

func TestUnregisterRefusesWhileALiveReplicaHasTheHandler(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"))
	stop := g.Run(nil)
	if _, err := g.Store.Unregister(t.Context(), g.Action(), admin.Selection{}, false); err == nil || !strings.Contains(err.Error(), "handles made v1") {
		t.Fatalf("got %v", err)
	}
	g.Want(registered, "made1")
	stop()
	g.Exec(`INSERT INTO replicas (replica_id, group_name, host, handlers, seen_at) VALUES ('killed', 'g', 'host', '{made made 1}', now() - interval '11 seconds')`)
	_, err := g.Store.Unregister(t.Context(), g.Action(), admin.Selection{}, false)
	g.Must(err)
	g.Want(registered)
}

func TestUnregisteringAVersionRunsItsEventsInTheLowerOne(t *testing.T) {
	t.Parallel()
	db := admintest.NewDatabase(t)
	db.Group("g", admintest.Key("made"), route.Key{Topic: "made", Type: "made", Major: 2}).RunDue()
	g := db.Group("g", admintest.Key("made")) // the deploy was rolled back
	g.Deliver(admintest.Record("made", "a1", "a", "Schema-Version", "2", "Schema-Versions", "1,2"), admintest.Record("made", "a1", "a", "Schema-Versions", "1,2"))
	pool, _ := login(t, db, "eventkit_operator")
	_, err := admin.New(pool, db.Store.Schema()).Unregister(t.Context(), g.Action(), admin.Selection{Type: "made", Major: new(2)}, false)
	g.Must(err)
	g.RunDue()
	g.WantEffects("a1")
}

func TestUnregisterWaitsForAnIntakeThatSawTheOldHandlers(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"))
	g.RunDue()
	ctx, late, store := t.Context(), missed("late", "a").Event, g.Store.StoreOf("g")
	_, generation, err := store.Registered(ctx)
	g.Must(err)
	intake, err := store.BeginIntake(ctx, inboxdb.Arrivals{Generation: generation, Queues: []int64{late.QueueID}, IDs: []string{late.ID}})
	g.Must(err)
	defer intake.Close(ctx)

	done := make(chan error, 1)
	go func() {
		_, err := g.Store.Unregister(ctx, g.Action(), admin.Selection{}, false)
		done <- err
	}()
	testenv.Eventually(t, "it to wait", func() bool {
		return len(g.Texts(`SELECT query FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND strpos(query, $1) > 0`, g.Schema)) > 0
	})
	set := route.NewSet("g", generation, []route.Handler{{Key: admintest.Key("made")}})
	_, err = intake.Commit(ctx, admit.Decide(set, []admit.Event{late}, intake.Facts), inboxdb.Commitment{Accepted: &inboxdb.Acceptance{}})
	g.Must(errors.Join(err, <-done))
	g.Want(`SELECT event_id || ' ' || outcome FROM inbox`, "late discarded")
}
