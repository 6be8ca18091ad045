package main

import (
	"context"
	"fmt"
	"time"

	"github.com/kazmaps/eventkit/dev/bench/report"
)

const (
	resumeAll = `DELETE FROM eventkit.holds`
	// Failing each event through its handler would take minutes.
	killAll = `INSERT INTO eventkit.failures (event_id, group_name, state, dead_at, attempts, cause)
			SELECT event_id, group_name, 'dead', now(), 1, 'the benchmark' FROM eventkit.events;
		SELECT eventkit.inbox_settle(ARRAY(SELECT queue_id FROM eventkit.queues));` + resumeAll
	pauseUpdated = `UPDATE eventkit.holds SET handler = 'bench.updated'`
)

// stuckRun is a backlog of healthy events, in a group that has stored others that cannot run.
// Each of those is of an aggregate of its own.
type stuckRun struct {
	why            string
	healthy, stuck int
	kind           int    // of the stuck events; the healthy ones are of the first
	blocked        bool   // each awaits an event of the kind before its own, whose topic is never read
	stick          string // the SQL that follows their storing with the group paused
}

func besideNone(healthy int) stuckRun {
	return stuckRun{why: "stuck", healthy: healthy, stick: resumeAll}
}

func besideDead(healthy, stuck int) stuckRun {
	return stuckRun{why: "dead", healthy: healthy, stuck: stuck, stick: killAll}
}

func besidePaused(healthy, stuck int) stuckRun {
	return stuckRun{why: "paused", healthy: healthy, stuck: stuck, kind: 1, stick: pauseUpdated}
}

func besideBlocked(healthy, stuck int) stuckRun {
	return stuckRun{why: "blocked", healthy: healthy, stuck: stuck, kind: 2, blocked: true, stick: resumeAll}
}

func (r stuckRun) job(l *lab, topic string) job {
	healthy := workload{Events: l.size(r.healthy), Aggregates: aggregates, Types: 1, Partitions: partitions}
	j := job{Role: roleHandle, Topic: topic, Workload: healthy, AllTypes: true}
	if r.blocked {
		j.Withheld = []string{topicOf(topic, r.kind-1)}
	}
	return j
}

// fixture has a real consumer store the stuck events, and then publishes the healthy ones.
func (r stuckRun) fixture(l *lab) fixture {
	stuck := l.size(r.stuck)
	key := fmt.Sprintf("%d %s events before %d healthy ones", stuck, r.why, l.size(r.healthy))
	return fixture{key, &blank, func(ctx context.Context, db database) error {
		topic, err := l.createTopics(ctx, len(eventTypes), partitions)
		if err != nil {
			return err
		}
		l.topicOf[key] = topic
		w := workload{Events: stuck, Aggregates: stuck, FirstID: aggregates, Types: 1, FirstKind: r.kind}
		if r.blocked {
			w.Events, w.Types, w.FirstKind = 2*stuck, 2, r.kind-1
		}
		if err := l.publish(ctx, streamOn(topic, w), w.Events); err != nil {
			return err
		}
		j := r.job(l, topic)
		if err := l.storePaused(ctx, db, j, stuck); err != nil {
			return err
		}
		if err := db.run(ctx, r.stick); err != nil {
			return err
		}
		return l.publish(ctx, streamOn(topic, j.Workload), j.Workload.Events)
	}}
}

// storePaused runs a consumer with its whole group paused, until it has stored so many events.
func (l *lab) storePaused(ctx context.Context, db database, j job, events int) error {
	if err := db.run(ctx, pauseHandler, service, ""); err != nil {
		return err
	}
	j.Unprofiled = true
	c, err := l.start(ctx, db, j)
	if err != nil {
		return err
	}
	err = await(c.ctx, 100*time.Millisecond, func() (bool, error) {
		stored, err := db.count(ctx, countStored)
		return stored == events, err
	})
	if err != nil {
		return err
	}
	return c.stop()
}

func (r stuckRun) run(ctx context.Context, l *lab) (report.Sample, error) {
	f := r.fixture(l)
	db, err := l.fresh(ctx, f)
	if err != nil {
		return nil, err
	}
	j := r.job(l, l.topicOf[f.key])
	j.Until, j.Warm = j.Workload.Events, warmUp(j.Workload.Events)
	sample, err := l.timed(ctx, db, j)
	if err != nil {
		return nil, err
	}
	if err := db.checkStored(ctx, l.size(r.stuck)); err != nil {
		return nil, err
	}
	return sample, db.checkEffects(ctx, j.Until, j.Until)
}
