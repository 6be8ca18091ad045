package admin_test

import (
	"testing"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
)

func TestABusyHourIsCountedExactlyOverSeveralCalls(t *testing.T) {
	t.Parallel()
	db := admintest.NewDatabase(t)
	db.Exec(`INSERT INTO inbox (group_name, event_id, outcome, finished_at)
		SELECT g, ago || outcome || n, outcome, now() - ago * interval '1 minute'
		FROM (VALUES ('g', 'handled', 0, 3), ('g', 'handled', 10, 200000), ('g', 'handled', 30, 2500), ('g', 'handled', 40, 7),
			('g', 'discarded', 40, 5), ('g', 'handled', 61, 11), ('other', 'handled', 5, 13)) v (g, outcome, ago, events), generate_series(1, events) n`)
	var activity admin.Activity
	want := func(handled int64, partial int) {
		t.Helper()
		hour, err := activity.LastHour(t.Context(), db.Store, "g")
		db.Must(err)
		for _, m := range hour {
			if handled -= m.Handled; m.Partial {
				partial--
			}
		}
		if len(hour) != 60 || handled != 0 || partial != 0 {
			t.Fatalf("off by %d events and %d partial minutes: %v", handled, partial, hour)
		}
	}
	want(3+200_000+2000+7, 1)
	want(3+200_000+2500+7, 0)

	// A reset deletes claims, and a slow handler adds one to a minute that is long over.
	db.Exec(`DELETE FROM inbox WHERE event_id LIKE '40%'`)
	db.Exec(`INSERT INTO inbox (group_name, event_id, outcome, finished_at) VALUES ('g', 'slow', 'handled', now() - interval '3 minutes')`)
	want(4+200_000+2500, 0)

	// The busy minutes take turns at being counted again.
	db.Exec(`DELETE FROM inbox WHERE event_id IN ('10handled1', '30handled1')`)
	_, err := activity.LastHour(t.Context(), db.Store, "g")
	db.Must(err)
	want(4+199_999+2499, 0)
}
