package acceptance

import (
	"slices"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestEveryStateOfTheSecondFormatGoesOn(t *testing.T) {
	t.Parallel()
	newChores(t, loadSecondStates(t), "begun now").finish()
}

// loadSecondStates makes the limited handler's last call recent, however old the dump is.
func loadSecondStates(t *testing.T) database {
	d := load(t, secondFormat.states(), testenv.Database(t))
	d.exec(t, `UPDATE eventkit.rate_calls SET free_at = now() + interval '1 hour'`)
	return d
}

// Events were parked as each turned out to have to wait, and a repair parked old ones last.
func TestTheOrderInWhichEventsWereParkedDoesNotCount(t *testing.T) {
	t.Parallel()
	d := loadSecondStates(t)
	d.exec(t, `ALTER TABLE eventkit.parked ALTER seq DROP IDENTITY;
		UPDATE eventkit.parked SET seq = CASE event_id WHEN 'dead4' THEN 2000 ELSE 1000 - seq END;
		UPDATE eventkit.steps SET seq = 1000 - seq`)
	newChores(t, d, "begun now").finish()
}

func TestEveryStateOfTheThirdFormatGoesOn(t *testing.T) {
	t.Parallel()
	c := newChores(t, load(t, thirdFormat.states(), testenv.Database(t)), "begun now")
	c.exec(t, `UPDATE eventkit.rate_calls SET begun_at = now()`)
	setAside := query[string](t, c.database, `SELECT event_id FROM eventkit.dead_letters WHERE aggregate_id IN ('late', 'clash')`)
	c.operate(append([]string{"dlq", "replay"}, setAside...)...)
	c.finish()
	c.await("late", "1")
	c.await("clash", "1")
}

// finish does the work that is left in states.sql.
func (c *chores) finish() {
	// An operator sees it all before any consumer has started.
	c.awaitState(dlq.Dead, "dead1", "committed1", "spare1", "unregistered1", "orphan1")
	c.awaitState(dlq.Snoozed, "snoozed1")
	c.awaitState(dlq.Waiting, "dead2", "early2", "better1", "limited2")
	contains(c.t, "status", eventctl(c.t, c.database, c.brokers, 1, "status"), "the provider is down", "paused", "expired")

	c.send("job", "early", 1, "Position", "box:1")
	c.sendCopy("note", "better", "2")
	consumer := c.consumer(inbox.RateLimit(1, time.Hour))
	handleChoreV2[note](c, consumer)
	stop := c.run(consumer, c.broker)
	c.await("early", "1 begun now", "2")
	c.await("better", "1 in version 2")
	c.await("running", "1 begun before", "2")
	for _, name := range []string{"dead", "snoozed", "held", "limited", "replayed"} {
		c.await(name)
	}
	stop()

	c.operate("group", "unregister", "--type", "note", "--version", "2")
	c.run(c.consumer(), c.broker)
	c.await("limited", "2")
	c.operate("group", "resume", "--type", "held")
	c.await("held", "1")
	c.operate("group", "resume", "--type", "paused")
	c.await("replayed", "1")
	c.operate("dlq", "replay", "snoozed1")
	c.await("snoozed", "1 begun before", "2")
	c.replayAll()
}

func (c *chores) replayAll() {
	c.operate("dlq", "replay", "--all")
	c.await("dead", "1", "2", "3", "4 begun now")
	c.await("spare", "1")
	c.await("unregistered", "1")
	want := []string{"dead1 handled", "orphan1 dead", "replayed1 handled", "snoozed1 handled", "spare1 handled", "unregistered1 handled"}
	testenv.Eventually(c.t, "each replay has its outcome in the audit", func() bool {
		return slices.Equal(want, query[string](c.t, c.database, `SELECT event_id || ' ' || outcome FROM eventkit.audit_trail
			WHERE action = 'replay' AND event_id NOT LIKE 'late%' ORDER BY event_id`))
	})
	if left := query[string](c.t, c.database, `SELECT event_id FROM eventkit.stored_events ORDER BY 1`); !slices.Equal(left, []string{"committed1", "orphan1"}) {
		c.t.Errorf("%q are left, want the one whose writes may stand and the one that has no handler", left)
	}
}

// Each transaction that gives migrated events their places has a time limit, and so takes only some queues.
func TestALongBacklogIsGivenPlacesAPageAtATime(t *testing.T) {
	t.Parallel()
	d := loadSecondStates(t)
	d.exec(t, `INSERT INTO eventkit.parked (event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row,
			topic, kafka_partition, kafka_offset, record_headers, state, tried, attempts, cause, errors, failed_at)
		SELECT lane || '-' || n, 'chores', lane, 'long', 'paused', 1, '', 'paused paused 1', 'box', n, 'paused', 0, -1, '{}', 'waiting', false, 0, '', '{}', '{}'
		FROM generate_series(1, 3) lane, generate_series(1, 2500) n`)
	c := newChores(t, d, "")
	c.run(c.consumer(), c.broker)
	testenv.Eventually(t, "each has the place that its Position gives it", func() bool {
		return query[int](t, d, `SELECT count(*) FROM eventkit.events WHERE aggregate_id = 'long' AND place = outbox_row`)[0] == 7500
	})
	if transactions := query[int](t, d, `SELECT count(DISTINCT xmin::text) FROM eventkit.events WHERE aggregate_id = 'long'`)[0]; transactions < 2 {
		t.Error("one transaction placed them all")
	}
}
