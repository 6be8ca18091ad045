package admin_test

import (
	"errors"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/consume/route"
)

// Each case begins with the event a1, which has been failing for two hours, and a2 behind it. Both came three hours ago.
func TestHowLongAGroupHasBeenBehind(t *testing.T) {
	t.Parallel()
	const (
		pause  = `INSERT INTO holds (group_name, kind, reason, handler, until) VALUES ('g', 'pause', 'r', `
		raw    = `UPDATE events SET handler = 'feed.* * 0' WHERE event_id = 'a1'; UPDATE queues SET handler = 'feed.* * 0';`
		snooze = `UPDATE queues SET state = 'snoozed'; UPDATE failures SET state = 'snoozed', due_at = `
		queued = `DELETE FROM failures; UPDATE queues SET state = 'ready', due_at = now() - interval '1 hour';`
		lease  = `UPDATE queues SET state = 'running', replica_id = 'r', lease = 1, leased_through = 1, changed_at = now() - interval '90 minutes'`
		// These give the event b1, of another aggregate, a lease that began 20 minutes ago.
		other = `INSERT INTO queues (queue_id, group_name, state, due_at, last_place, replica_id, lease, leased_through, changed_at, handler, job_timeout)
			VALUES (1, 'g', 'running', now(), 1, 'r', 2, 1, now() - interval '20 minutes', `
		b1 = `; INSERT INTO events (queue_id, place, admission, event_id, group_name, aggregate_id, event_type, major, correlation_id, handler,
			outbox, outbox_row, topic, kafka_partition, kafka_offset, record_headers) VALUES (1, 1, 'admitted', 'b1', 'g', 'b', '', 1, '', '', '', 0, '', 0, 0, '')`
		rate = `INSERT INTO rates VALUES ('g', 'made', 1, '1 hour'); INSERT INTO rate_calls VALUES ('g', 'made', now() - interval `
	)
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"), admintest.Key("sold"), route.Raw("feed.*"))
	g.On("a1", func() error { return errors.New("bug") })
	g.Deliver(admintest.Record("made", "a1", "a"), admintest.Record("sold", "a2", "a", "After", "made=a1"))
	g.Exec(`UPDATE events SET stored_at = now() - interval '3 hours'; UPDATE failures SET failed_at = ARRAY[now() - interval '2 hours'];
		CREATE TABLE first_events AS TABLE events; CREATE TABLE first_failures AS TABLE failures; CREATE TABLE first_queues AS TABLE queues`)
	const restore = `DELETE FROM holds; DELETE FROM rates; DELETE FROM rate_calls; DELETE FROM replicas; DELETE FROM events; DELETE FROM failures; DELETE FROM queues;
		INSERT INTO events OVERRIDING SYSTEM VALUE TABLE first_events; INSERT INTO failures TABLE first_failures; INSERT INTO queues TABLE first_queues;
		INSERT INTO replicas (replica_id, group_name, host, handlers, seen_at) VALUES ('r', 'g', 'host', '{made made 1}', now() + interval '1 hour');`
	for _, c := range []struct {
		name, sql, standing string
		want                time.Duration
		backlog             int64
	}{
		{"failing", ``, "bug", 2 * time.Hour, 0},
		{"failing so often that the first is forgotten", `UPDATE failures SET failed_at = array_fill(now(), '{20}')`, "bug", 3 * time.Hour, 0},
		{"dead", `UPDATE failures SET state = 'dead', due_at = NULL, dead_at = now(); UPDATE queues SET state = 'dead', due_at = NULL`, "bug", 0, 0},
		{"its type paused", queued + pause + `'made', NULL)`, "its handler is paused", 0, 0},
		{"its group paused", pause + `'', now() + interval '1 hour')`, "its handler is paused", 0, 0},
		{"its pause over", pause + `'made', now())`, "bug", 2 * time.Hour, 0},
		{"only its successor paused", pause + `'sold', NULL)`, "bug", 2 * time.Hour, 0},
		{"its pattern paused", raw + pause + `'feed.*', NULL)`, "its handler is paused", 0, 0},
		{"raw, and its type paused", raw + pause + `'made', NULL)`, "bug", 2 * time.Hour, 0},
		{"snoozed", snooze + `'2999-01-01Z'`, "snoozed until 2999-01-01T00:00:00Z", 0, 0},
		{"not woken, beside a job", snooze + `now() - interval '1 hour';` + other + `'made made 1', '1 hour')` + b1, "", time.Hour, 1},
		{"in a line that stands still", queued, "queued for its handler", time.Hour, 2},
		{"in no replica's line", queued + `DELETE FROM replicas`, "waits for a replica to run it", time.Hour, 2},
		{"in a line that moves", queued + other + `'made made 1', NULL)` + b1, "queued for its handler", 20 * time.Minute, 3},
		{"in line behind a job", queued + other + `'made made 1', '1 hour')` + b1, "", 0, 3},
		{"in line beside another handler's job", queued + other + `'sold sold 1', '1 hour')` + b1, "", time.Hour, 3},
		{"in line for its rate", queued + rate + `'50 minutes', 1)`, "", 0, 2},
		{"in line although its rate has room", queued + rate + `'70 minutes', 1)`, "", time.Hour, 2},
		{"hanging", lease, "its handler is running", 90 * time.Minute, 2},
		{"a job", lease + `, job_timeout = '2 hours'`, "its job is running", 0, 2},
		{"a job past its timeout", lease + `, job_timeout = '30 minutes'`, "its job is running", time.Hour, 2},
		{"a job whose replica is silent", lease + `, job_timeout = '2 hours'; UPDATE replicas SET seen_at = now() - interval '1 minute'`, "", 90 * time.Minute, 2},
		{"blocked", `DELETE FROM failures; DELETE FROM queues; UPDATE events SET admission = 'blocked', place = NULL, awaited_id = 'a0'`, "waits for a0", 3 * time.Hour, 2},
	} {
		g.Exec(restore + c.sql)
		status, err := g.Store.Group(t.Context(), "g", nil)
		g.Must(err)
		if got := status.Age().Round(10 * time.Minute); got != c.want || status.Backlog() != c.backlog {
			t.Errorf("%s: behind by %s with a backlog of %d, want %s and %d", c.name, got, status.Backlog(), c.want, c.backlog)
		}
		d, err := g.Store.Show(t.Context(), "g", "a1")
		if g.Must(err); c.standing != "" && d.Standing() != c.standing {
			t.Errorf("%s: a1 is shown as %q, want %q", c.name, d.Standing(), c.standing)
		}
	}
}
