package admin_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// applyAll acts on all the group's dead letters.
func applyAll(ctx context.Context, store *admin.Store, verb admin.Verb, a admin.Action, each func(admin.Result)) error {
	chosen, err := store.Choose(ctx, admin.Filter{Group: a.Group})
	if err != nil {
		return err
	}
	return store.ApplyChosen(ctx, verb, a, chosen, each)
}

func TestTwoBulkReplaysBesideALiveConsumerRunEachEventOnce(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"))
	ids := g.KillMany("made", "e", admin.PageAggregates+20, "bug")
	for _, id := range ids {
		g.Deliver(admintest.Record("made", id+"-next", "of-"+id))
	}
	g.Fix()
	g.Run(nil)
	var (
		wg       sync.WaitGroup
		replayed atomic.Int64
	)
	count := func(r admin.Result) {
		if r.Refused == nil {
			replayed.Add(1)
		}
	}
	for range 2 {
		wg.Go(func() {
			if err := applyAll(t.Context(), g.Store, admin.Replay, g.Action(), count); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	g.AwaitEffects(2 * len(ids))
	effects := g.Effects()
	for _, id := range ids {
		if first := slices.Index(effects, id); first < 0 || first > slices.Index(effects, id+"-next") {
			t.Errorf("%s is lost, or ran after its successor", id)
		}
	}
	if len(effects) != 2*len(ids) || replayed.Load() != int64(len(ids)) {
		t.Errorf("%d effects and %d replays of %d dead letters", len(effects), replayed.Load(), len(ids))
	}
	// Each outcome refers to the replay of its own event.
	g.Want(`SELECT count(*)::text FROM audit r JOIN audit o ON o.refers_to = r.id AND o.event_id = r.event_id`, strconv.Itoa(len(ids)))
}

func TestABulkDiscardLeavesWhatDiesMeanwhile(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"))
	g.Kill(admintest.Record("made", "a1", "a"), "bug")
	g.Kill(admintest.Record("made", "a2", "a"), "bug")
	seen, err := g.Store.Choose(t.Context(), admin.Filter{})
	g.Must(err)
	_, err = g.Store.Apply(t.Context(), admin.Discard, g.Action(), []string{"a1"})
	g.Must(err)
	g.RunDue()
	g.Must(g.Store.ApplyChosen(t.Context(), admin.Discard, g.Action(), seen, func(admin.Result) {}))
	g.Want(`SELECT event_id FROM dead_letters`, "a2")
}

func TestEverythingWorksThroughPgBouncer(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"))
	g.KillMany("made", "e", 3, "bug")
	g.Fix()
	store := admin.New(testenv.Pool(t, testenv.PgBouncer(t, g.URL, 2), execMode), g.Store.Schema())
	ctx := t.Context()
	_, err := store.Status(ctx, nil)
	g.Must(err)
	_, err = store.Show(ctx, "g", "e0")
	g.Must(err)
	_, err = store.Apply(ctx, admin.Discard, g.Action(), []string{"e0"})
	g.Must(err)
	g.Must(applyAll(ctx, store, admin.Replay, g.Action(), func(admin.Result) {}))
	_, err = store.Repair(ctx, g.Action(), []inboxdb.Missed{missed("lost", "x")})
	g.Must(err)
	g.Must(store.FinishRepair(ctx, g.Action()))
	g.RunDue()
	g.WantEffects("e1", "e2", "lost")
	_, err = store.Unregister(ctx, g.Action(), admin.Selection{}, false)
	g.Must(err)
}
