package admin_test

import (
	"testing"
	"time"

	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/consume/route"
)

// Each case begins with the event a1, which has been retrying for two hours, and a2 behind it.
func TestHowLongAGroupHasBeenBehind(t *testing.T) {
	t.Parallel()
	const (
		head  = ` WHERE event_id = 'a1';`
		pause = `INSERT INTO holds (group_name, kind, reason, handler, until) VALUES ('g', 'pause', 'r', `
		queue = `UPDATE parked SET state = 'waiting', due_at = NULL, waits_for = NULL, awaited_topic = '` + park.QueuePrefix + `x'`
		job   = `UPDATE parked SET state = 'retrying', awaited_topic = NULL, due_at = now() + interval '1 hour'` + head +
			`INSERT INTO starts VALUES ('a1', 'g', 't', 'r', now() - interval '90 minutes', now() + interval '1 hour', now() + interval '1 hour');`
	)
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"), admintest.Key("sold"), route.Raw("feed.*"))
	g.Kill(admintest.Record("made", "a1", "a"), "bug")
	g.Deliver(admintest.Record("sold", "a2", "a", "After", "made=a1"))
	g.Exec(`UPDATE parked SET parked_at = now() - interval '2 hours', record_time = now() - interval '3 hours';
		UPDATE parked SET state = 'retrying', dead_at = NULL, due_at = now()` + head + `CREATE TABLE first AS TABLE parked`)
	for _, c := range []struct {
		name, sql, standing string
		want                time.Duration
	}{
		{"failing", ``, "bug", 2 * time.Hour},
		{"dead", `UPDATE parked SET state = 'dead'` + head, "bug", 0},
		{"its type paused", pause + `'made', NULL)`, "its handler is paused", 0},
		{"its group paused", pause + `'', now() + interval '1 hour')`, "its handler is paused", 0},
		{"its pause over", pause + `'made', now())`, "bug", 2 * time.Hour},
		{"only its successor paused", pause + `'sold', NULL)`, "bug", 2 * time.Hour},
		{"its pattern paused", `UPDATE parked SET handler = 'feed.* * 0'` + head + pause + `'feed.*', NULL)`, "its handler is paused", 0},
		{"raw, and its type paused", `UPDATE parked SET handler = 'feed.* * 0'` + head + pause + `'made', NULL)`, "bug", 2 * time.Hour},
		{"snoozed", `UPDATE parked SET cause = 'snoozed', due_at = '2999-01-01Z'` + head, "snoozed until 2999-01-01T00:00:00Z", 0},
		{"not woken", `UPDATE parked SET cause = 'snoozed', due_at = now() - interval '1 hour'` + head, "", time.Hour},
		{"queued", queue + head, "queued for its handler", 3 * time.Hour},
		{"a job", job, "its job is running", 0},
		{"a job past its timeout", job + `UPDATE starts SET timeout_at = now() - interval '1 hour'`, "its job is running", time.Hour},
		{"queued behind a job", queue + `, handler = 'made made 1';` + job, "its job is running", 30 * time.Minute},
		{"queued beside another handler's job", queue + `;` + job, "its job is running", 3 * time.Hour},
		{"a job whose lease is lost", job + `UPDATE starts SET until = now()`, "bug", 2 * time.Hour},
		{"waiting for each other", `UPDATE parked SET state = 'waiting', waits_for = 'a2'` + head, "waits for a2", 2 * time.Hour},
	} {
		g.Exec(`DELETE FROM holds; DELETE FROM starts; DELETE FROM parked; INSERT INTO parked OVERRIDING SYSTEM VALUE TABLE first;` + c.sql)
		status, err := g.Store.Group(t.Context(), "g", nil)
		g.Must(err)
		if got := status.Age().Round(10 * time.Minute); got != c.want || status.Parked() != 2 {
			t.Errorf("%s: behind by %s with %d parked, want %s", c.name, got, status.Parked(), c.want)
		}
		d, err := g.Store.Show(t.Context(), "g", "a1")
		if g.Must(err); c.standing != "" && d.Standing() != c.standing {
			t.Errorf("%s: a1 is shown as %q, want %q", c.name, d.Standing(), c.standing)
		}
	}
}
