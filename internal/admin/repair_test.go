package admin_test

import (
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func execMode(c *pgxpool.Config) {
	c.MaxConns, c.ConnConfig.DefaultQueryExecMode = 2, pgx.QueryExecModeExec
}

// missed is an event of type "made" that group g has missed just now.
func missed(id, aggregate string, headers ...string) inboxdb.Missed {
	r := admintest.Record("made", id, aggregate, headers...)
	set := route.NewSet("g", 0, []route.Handler{{Key: admintest.Key("made")}})
	return inboxdb.Missed{Event: admit.File("g", r, set.Route(r), ""), Time: time.Now()}
}

func TestRepairLooksAgainAndRunsNothingUntilAllIsParked(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"))
	g.Deliver(admintest.Record("made", "done", "d"))
	g.Kill(admintest.Record("made", "dead", "e"), "bug")
	g.Exec(`INSERT INTO inbox (group_name, event_id, outcome) VALUES ('g', 'first', 'absent')`)

	_, err := g.Store.Repair(t.Context(), g.Action(), []inboxdb.Missed{missed("done", "d"), missed("dead", "e"), missed("second", "a", "Position", "box:2")})
	g.Must(err)
	g.RunDue()
	_, err = g.Store.Repair(t.Context(), g.Action(), []inboxdb.Missed{missed("first", "a", "Position", "box:1")})
	g.Must(err)
	g.Want(`SELECT event_id FROM inbox JOIN stored_events USING (event_id)`)
	g.Must(g.Store.FinishRepair(t.Context(), g.Action()))
	g.RunDue()
	g.WantEffects("done", "first", "second")
	g.Want(`SELECT action || ' ' || event_id || ' ' || outcome FROM audit_trail ORDER BY id`, "repair second handled", "repair first handled")
	g.Want(`SELECT event_id FROM dead_letters`, "dead")
}

func TestAnEventWhoseClaimWasPrunedIsNotRepaired(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).GroupWith(inbox.Config{Service: "g", Retention: 10 * 24 * time.Hour}, admintest.Key("made"))
	g.Deliver(admintest.Record("made", "old", "a"), admintest.Record("made", "erased", "b"))
	g.Exec(`UPDATE inbox SET finished_at = now() - interval '11 days' WHERE event_id = 'old'`)
	g.Exec(`DELETE FROM inbox WHERE event_id = 'erased'`)
	stop := g.Run(nil)
	testenv.Eventually(t, "the consumer to prune", func() bool { return len(g.Texts(`SELECT event_id FROM inbox`)) == 0 })
	stop()

	old := missed("old", "a")
	old.Time = time.Now().Add(-11*24*time.Hour + time.Hour) // its producer's clock is ahead
	_, err := g.Store.Repair(t.Context(), g.Action(), []inboxdb.Missed{old, missed("erased", "b")})
	g.Must(err)
	g.Want(`SELECT event_id FROM stored_events`, "erased")
}

func TestAnEventOnItsWayFromParkedToHandledIsAlwaysKnown(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"))
	var events []inboxdb.Identity
	for _, id := range g.KillMany("made", "e", 100, "bug") {
		events = append(events, inboxdb.Identity{ID: id})
	}
	g.Fix()
	g.Must(applyAll(t.Context(), g.Store, admin.Replay, g.Action(), func(admin.Result) {}))
	g.Run(nil)
	for deadline := time.Now().Add(testenv.Patience); ; {
		known, err := g.Store.Know(t.Context(), "g", events)
		if err != nil || slices.ContainsFunc(known.Events, func(e inboxdb.KnownAs) bool { return !e.Has() }) || time.Now().After(deadline) {
			t.Fatalf("got %v, %v", known.Events, err)
		}
		if !slices.ContainsFunc(known.Events, inboxdb.KnownAs.Stored) {
			return
		}
	}
}
