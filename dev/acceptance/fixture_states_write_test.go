package acceptance

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// writeStates has the current code leave a chore in every state, and saves the database while a job runs.
func (to format) writeStates(t *testing.T) {
	postgres := newCluster(t)
	c := newChores(t, postgres.database, "begun before")
	dumped := make(chan struct{})
	defer close(dumped)
	c.outcome = func(ctx context.Context, tx pgx.Tx, name string) error {
		switch name {
		case "running":
			<-dumped
		case "snoozed":
			return dlq.Snooze(forever)
		case "held":
			return dlq.Unavailable(errors.New("the provider is down"), forever)
		case "committed":
			_, err := tx.Exec(ctx, "COMMIT")
			return err
		case "dead", "spare", "unregistered", "orphan", "replayed":
			return dlq.Permanent(errors.New("it is broken"))
		}
		return nil
	}
	c.leaveUnregistered()
	c.leaveLoss()

	// On a broker that cannot report progress, nothing is taken for absent.
	consumer := c.consumer(inbox.RateLimit(1, time.Hour))
	handleChoreV2[note](c, consumer)
	c.run(consumer, struct{ inbox.Broker }{c.broker})
	c.leaveFailed()
	c.leaveWaiting()
	c.leaveSetAside()
	testenv.Eventually(t, "the running job has its step", func() bool {
		return len(query[string](t, c.database, `SELECT event_id FROM eventkit.steps WHERE event_id = 'running1'`)) == 1
	})
	c.exec(t, `UPDATE eventkit.replicas SET host = 'replica'`)
	postgres.save(to.states())
}

// leaveUnregistered leaves two dead letters in a version that the group no longer handles. One has a spare.
func (c *chores) leaveUnregistered() {
	consumer := c.consumer()
	handleChoreV2[retired](c, consumer)
	stop := c.run(consumer, c.broker)
	c.sendCopy("retired", "unregistered", "2")
	c.sendCopy("retired", "unregistered", "1")
	c.send("retired", "orphan", 1, "Schema-Version", "2")
	c.awaitState(dlq.Dead, "unregistered1", "orphan1")
	stop()
	c.operate("group", "unregister", "--type", "retired", "--version", "2")
}

// leaveLoss has two records expire while the group is stopped.
func (c *chores) leaveLoss() {
	c.send("note", "lost", 1)
	c.send("note", "lost", 2)
	admin, err := sarama.NewClusterAdmin(c.brokers, sarama.NewConfig())
	testenv.Check(c.t, err)
	testenv.Check(c.t, errors.Join(admin.DeleteRecords("note", map[int32]int64{0: 2}), admin.Close()))
	defer c.run(c.consumer(), c.broker)()
	testenv.Eventually(c.t, "the loss is recorded", func() bool {
		return len(query[string](c.t, c.database, `SELECT cause FROM eventkit.losses`)) > 0
	})
}

func (c *chores) leaveFailed() {
	c.send("job", "running", 1)
	c.awaitState(dlq.Running, "running1")
	c.send("job", "snoozed", 1)
	c.awaitState(dlq.Snoozed, "snoozed1")
	c.send("held", "held", 1)
	c.awaitState(dlq.Retrying, "held1")

	c.sendCopy("note", "spare", "2")
	c.sendCopy("note", "spare", "1")
	c.send("note", "dead", 1)
	c.send("note", "committed", 1)
	c.send("paused", "replayed", 1)
	c.awaitState(dlq.Dead, "spare1", "dead1", "committed1", "replayed1")
	c.operate("group", "pause", "--type", "paused")
	testenv.Eventually(c.t, "the replica has heard of the pause", func() bool {
		return query[bool](c.t, c.database, `SELECT max(seen_at) > max(since) + interval '2 s' FROM eventkit.replicas, eventkit.holds`)[0]
	})
	c.operate("dlq", "replay", "replayed1")
}

func (c *chores) leaveWaiting() {
	c.send("limited", "limited", 1)
	c.await("limited", "1")
	c.send("limited", "limited", 2)
	c.send("note", "running", 2)
	c.send("note", "snoozed", 2)
	c.send("note", "dead", 2)
	c.send("note", "dead", 3)
	c.send("note", "early", 2, "Position", "box:2", "After", "job=early1")
	c.sendCopy("note", "better", "1")
	c.awaitState(dlq.Waiting, "limited2", "running2", "snoozed2", "dead2", "dead3", "early2", "better1")
	c.send("job", "dead", 4)
	c.awaitState(dlq.Waiting, "dead4")
}

// leaveSetAside leaves the dead letters that only the third format has.
func (c *chores) leaveSetAside() {
	c.send("note", "late", 2, "Position", "box:4")
	c.await("late", "2")
	c.send("note", "late", 1, "Position", "box:3")
	c.send("note", "clash", 1, "Event-Id", "late2")
	testenv.Eventually(c.t, "both are set aside", func() bool {
		return len(query[string](c.t, c.database, `SELECT event_id FROM eventkit.events WHERE admission IN ('late', 'clash')`)) == 2
	})
}
