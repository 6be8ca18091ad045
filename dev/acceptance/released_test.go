package acceptance

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// firstFormatGrants are what the released manual gives a service, and the test's own tables.
// The last statement keeps functions that are created later from the role.
const firstFormatGrants = `
GRANT USAGE ON SCHEMA eventkit TO ROLE;
GRANT SELECT ON eventkit.eventkit_migrations TO ROLE;
GRANT SELECT, INSERT, UPDATE, DELETE ON
    eventkit.outbox, eventkit.outbox_aggregates, eventkit.outbox_keys, eventkit.outbox_failures,
    eventkit.outbox_relays, eventkit.outbox_terms, eventkit.groups, eventkit.handlers, eventkit.replicas,
    eventkit.inbox, eventkit.inbox_pruned, eventkit.parked TO ROLE;
GRANT INSERT (action, group_name, event_id, event_type, outcome, refers_to) ON eventkit.audit TO ROLE;
GRANT ALL ON effects, effects_id_seq, writing TO ROLE;
ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC`

func (d database) exec(t *testing.T, sql string) {
	t.Helper()
	_, err := d.pool.Exec(context.Background(), sql)
	testenv.Check(t, err)
}

func TestReleasedReplicasWorkThroughTheMigrationAndBesideNewOnes(t *testing.T) {
	t.Parallel()
	type own struct{}
	ctx, program := t.Context(), testenv.BuildReleased(t, "testdata/released")
	owner := openDatabase(t, testenv.Database(t), "")
	s := newSystem(t, kindsOf[own](), setting{producer: owner, unmigrated: true})
	mustRun(t, program, owner.url)
	owner.exec(t, "CREATE TABLE writing AS SELECT true AS wanted, 0 AS last")
	service := owner.newRole(t, firstFormatGrants)

	released := testenv.Start(t, nil, program, service.url, strings.Join(s.brokers, ","), s.group, s.odd, s.even)
	awaitProgress := func(when string) {
		t.Helper()
		goal := query[int](t, owner, `SELECT last FROM writing`)[0] + 10
		released.Await(t, "new steps are applied "+when, func() bool { return len(s.applied(s.group, "old0")) >= goal })
	}
	awaitProgress("before the migration")
	s.check(s.box.Migrate(ctx))
	awaitProgress("after the migration")

	// A repeat makes an After with two entries of a type, which the released code sends and reads.
	// Step 5 fails once, and step 6 is on the other topic.
	s.add("repeat", 1, 2)
	e3, e4, e5, e6 := s.event("repeat", 3), s.event("repeat", 4), s.event("repeat", 5), s.event("repeat", 6)
	s.check(s.commit(ctx, e3, e4, e5, e3, e6))
	s.await("repeat", 6)

	// New replicas under the same role are told what it lacks, and then join in.
	s.producer, s.consumer = service, service
	limited, cancel := context.WithTimeout(ctx, testenv.Patience)
	defer cancel()
	owner.grantAsTold(t, fmt.Sprint(s.newOutbox().Relay(limited, s.broker)))
	owner.grantAsTold(t, fmt.Sprint(s.newConsumer(s.group).Run(limited, s.broker)))
	s.relay(s.newOutbox())
	s.consume(s.newConsumer(s.group))
	s.check(pgx.BeginFunc(ctx, owner.pool, func(tx pgx.Tx) error { return s.box.Schedule(ctx, tx, "k", time.Now(), s.event("repeat", 7)) }))
	s.await("repeat", 7)
	awaitProgress("beside new replicas")
	if holder := query[string](t, owner, `SELECT holder FROM eventkit.outbox_relays`)[0]; !strings.Contains(holder, fmt.Sprintf("/%d/", released.PID())) {
		t.Errorf("%s has the lease, want the released replica", holder)
	}

	last := query[int](t, owner, `UPDATE writing SET wanted = false RETURNING last`)[0]
	for i := range 3 {
		s.await(fmt.Sprint("old", i), last)
	}
	s.awaitParked()
	if output := released.Output(); strings.Contains(output, "SQLSTATE") {
		t.Errorf("Postgres refused the released replica something:\n%s", output)
	}
}

// A released replica knows no lease, pause or handler's queue. It must leave a running job
// alone, and finish all that a new replica has stored, as after a rollback.
func TestAReleasedReplicaWorksAroundJobsPausesAndOverflow(t *testing.T) {
	t.Parallel()
	type own struct{}
	const accounts = 20
	program, d := testenv.BuildReleased(t, "testdata/released"), openDatabase(t, testenv.Database(t), "")
	s := newSystem(t, kindsOf[own](), setting{producer: d})
	d.exec(t, "CREATE TABLE writing AS SELECT false AS wanted, 0 AS last")
	s.relay(s.box)

	// The one job that may run does not end, so the other events overflow.
	c, started := s.bareConsumer(s.group), make(chan struct{}, 1)
	proceed := make(chan struct{})
	s.handleJob(c, func(ctx context.Context, e envelope.Envelope, p step) error {
		if p.Account == "long" && p.N == 1 {
			started <- struct{}{}
			select {
			case <-proceed:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return inbox.Complete(ctx, func(tx pgx.Tx) error { return s.effect(s.group)(ctx, tx, e, p) })
	}, inbox.Concurrency(1))
	stop := s.consume(c)
	s.add("long", 1, 3)
	testenv.Eventually(t, "the job has begun", func() bool { return len(started) > 0 })
	s.eventctl(0, "group", "pause", "--group", s.group, "--type", s.even, "--reason", "a rest")
	addToAll := func(first, last int) {
		for i := range accounts {
			s.add(fmt.Sprint("account", i), first, last)
		}
	}
	awaitAll := func(last int) {
		t.Helper()
		for i := range accounts {
			s.await(fmt.Sprint("account", i), last)
		}
	}
	addToAll(1, 4)
	s.awaitQuiet()

	released := testenv.Start(t, nil, program, d.url, strings.Join(s.brokers, ","), s.group, s.odd, s.even)
	// The new replica can run nothing, so these are the released one's work.
	awaitAll(4)
	if got := s.applied(s.group, "long"); len(got) > 0 {
		t.Fatalf("steps %v were applied while the job of step 1 runs", got)
	}
	close(proceed)
	s.await("long", 3)

	// Both at once, and then the released one alone.
	addToAll(5, 8)
	s.eventctl(0, "group", "resume", "--group", s.group, "--type", s.even, "--reason", "it is over")
	addToAll(9, 12)
	stop()
	awaitAll(12)
	s.awaitParked()
	if output := released.Output(); strings.Contains(output, "SQLSTATE") || strings.Contains(output, "eventkit-queue") {
		t.Errorf("the released replica met something that it does not know:\n%s", output)
	}
}
