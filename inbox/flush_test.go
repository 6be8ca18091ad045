package inbox_test

import (
	"context"
	"testing"

	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// These tests are about when intake waits for the disk before a handler may begin.

// newPrivateRig has a server of its own.
func newPrivateRig(t *testing.T, settings map[string]string) (*rig, *launch.Postgres) {
	t.Helper()
	settings["fsync"] = "off"
	server, err := launch.StartPostgres(t.Context(), launch.PostgresConfig{Settings: settings})
	testenv.Check(t, err)
	t.Cleanup(server.Close)
	return newRigAt(t, server.URL+"&search_path=eventkit", "eventkit", openedTopic), server
}

func TestIntakeLeavesTheDiskOnlyToTransactionsThatACrashWouldUndoAndRunAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kind     kind
		plain    bool
		standbys string
		want     string
	}{
		"a transaction":         {kind: inTransaction, want: "off"},
		"a job":                 {kind: asJob, want: "local"},
		"a plain subscriber":    {kind: inTransaction, plain: true, want: "local"},
		"a synchronous standby": {kind: inTransaction, standbys: "other", want: "local"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// With "local", a commit waits for the disk but not for the standby, which is not there.
			r, _ := newPrivateRig(t, map[string]string{"synchronous_commit": "local", "synchronous_standby_names": c.standbys})
			r.exec(`CREATE TABLE commits (setting text)`)
			r.noteArrivals(`INSERT INTO commits SELECT current_setting('synchronous_commit') FROM queues
				WHERE queue_id = NEW.queue_id AND state = 'running';`)
			consumer := r.consumer(patient)
			handle[opened](consumer, c.kind, nil)
			var broker inbox.Broker = r.broker
			if c.plain {
				broker = plain{r.broker, r.broker}
			}
			testenv.Go(t, func(ctx context.Context) error { return consumer.Run(ctx, broker) })

			r.awaitCaughtUp()
			r.expect(`SELECT DISTINCT setting FROM commits`, c.want)
		})
	}
}

func TestACrashOfPostgresJustAfterIntakeLosesNoEventAndSpendsNoAttempt(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		// Only a later commit that waits then writes the log in time.
		r, server := newPrivateRig(t, map[string]string{"wal_writer_delay": "10s"})
		r.noteArrivals("")
		wait, open := gate(t)
		var p provider
		c := r.consumerOn(testenv.Pool(t, r.url), patient)
		handle[opened](c, k, func(ctx context.Context, label string) error {
			if label == "a1" {
				return p.serve(wait)(ctx, label)
			}
			return nil
		})
		r.run(c)
		r.awaitCaughtUp()

		r.send(r.forge(opening("a1")))
		p.awaitRunning(t, 1)
		server.Crash()
		testenv.Check(t, server.Restart(t.Context()))
		r.pool.Reset()
		if k == asJob {
			r.expect(storedSQL, "running/0")
		}
		r.send(r.forge(opening("a2")))
		open()
		r.await(effectsSQL, "a1 a2")
		r.await(storedSQL, "")
	})
}
