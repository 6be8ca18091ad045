package inbox_test

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
)

// These tests are about the events that are leased by the transaction that stores them.

// arrivalsSQL lists the state that each event's queue had when the event was committed.
const arrivalsSQL = `SELECT state FROM arrivals ORDER BY n`

// noteArrivals fills the table arrivals, and then runs more in the same trigger.
func (r *rig) noteArrivals(more string) {
	r.t.Helper()
	r.exec(`CREATE TABLE arrivals (n bigserial, state text);
		CREATE FUNCTION note_arrival() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO arrivals (state) SELECT state FROM queues WHERE queue_id = NEW.queue_id; ` + more + ` RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER note_arrival AFTER INSERT ON events INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note_arrival()`)
}

// awaitCaughtUp sends events until one is leased as it is stored, and returns once they have left no trace.
func (r *rig) awaitCaughtUp() {
	r.t.Helper()
	sent := 0
	testenv.Eventually(r.t, "an event that is leased as it is stored", func() bool {
		sent++
		r.add(opening(fmt.Sprintf("first%d/1", sent)))
		r.worked(openedTopic)
		return strings.HasSuffix(r.query(arrivalsSQL), "running")
	})
	r.exec(`DELETE FROM arrivals; DELETE FROM effects`)
}

func TestAHandlerThatHasCaughtUpGetsItsEventsLeasedAsTheyAreStored(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic)
		r.noteArrivals("")
		wait, open := gate(t)
		c := r.consumer(patient)
		handle[opened](c, k, func(ctx context.Context, label string) error {
			if label == "a1" {
				return wait(ctx, label)
			}
			return nil
		})
		r.run(c)
		r.awaitCaughtUp()

		r.add(opening("a1"))
		r.await(storedSQL, "running/0")
		r.expect(`SELECT (job_timeout IS NOT NULL)::text FROM queues WHERE state = 'running'`, fmt.Sprint(k == asJob))
		r.add(opening("a2"))
		r.consumed(openedTopic)
		r.expect(storedSQL, "running/0 waiting/0")
		open()
		r.await(effectsSQL, "a1 a2")
	})
}

func TestNoEventIsLeasedAsItIsStoredUnlessItCanBegin(t *testing.T) {
	t.Parallel()
	for name, hinder := range map[string]func(*rig) (end func()){
		"its handler is paused": func(r *rig) func() { return r.pause("") },
		"its replica is taken for dead": func(r *rig) func() {
			r.exec(`CREATE FUNCTION stay_expired() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.expired := true; RETURN NEW; END $$;
				CREATE TRIGGER stay_expired BEFORE UPDATE ON replicas FOR EACH ROW EXECUTE FUNCTION stay_expired();
				UPDATE replicas SET expired = true`)
			return func() { r.exec(`DROP TRIGGER stay_expired ON replicas`) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, openedTopic)
			r.noteArrivals("")
			var p provider
			c := r.consumer(patient)
			handle[opened](c, asJob, p.serve(nil))
			r.run(c)
			r.awaitCaughtUp()
			before := p.begun()

			end := hinder(r)
			r.add(opening("a1"))
			r.await(arrivalsSQL, "ready")
			r.heartbeats()
			p.expectCalls(t, before)
			end()
			r.await(effectsSQL, "a1")
			p.expectCalls(t, before+1)
		})
	}
}

func TestANewEventDoesNotPassThoseThatAreDue(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	r.noteArrivals("")
	c := r.consumer(patient)
	handle[opened](c, inTransaction, nil)
	r.run(c)
	r.awaitCaughtUp()

	// The loop stops in the middle of leasing a's queue, with all workers free.
	r.exec(`CREATE FUNCTION hold_lease() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			PERFORM pg_advisory_xact_lock_shared(TG_RELID::bigint); RETURN NEW; END $$;
		CREATE TRIGGER hold_lease BEFORE UPDATE ON queues FOR EACH ROW
			WHEN (OLD.state = 'ready' AND NEW.state = 'running') EXECUTE FUNCTION hold_lease()`)
	hold, err := r.pool.Begin(t.Context())
	testenv.Check(t, err)
	defer func() { _ = hold.Rollback(t.Context()) }()
	_, err = hold.Exec(t.Context(), `SELECT pg_advisory_xact_lock('queues'::regclass::bigint)`)
	testenv.Check(t, err)
	resume := r.pause("")
	r.add(opening("a1"), opening("a2"))
	r.consumed(openedTopic)
	resume()
	r.await(`SELECT DISTINCT 'waits' FROM pg_locks WHERE locktype = 'advisory' AND objid = 'queues'::regclass AND NOT granted`, "waits")

	r.add(opening("b1"))
	r.await(arrivalsSQL, "ready ready ready")
	testenv.Check(t, hold.Rollback(t.Context()))
	r.await(effectsSQL, "a1 a2 b1")
}

func TestALeaseWhoseCommitIsInDoubtIsGivenBackWithNoCrash(t *testing.T) {
	t.Parallel()
	// The connection is cut at the notice, and Postgres then goes on.
	for name, then := range map[string]string{
		"it commits":       ``,
		"it commits late":  `BEGIN PERFORM pg_sleep(2); EXCEPTION WHEN query_canceled THEN PERFORM pg_sleep(2); END;`,
		"it is not stored": `IF nextval('tries') = 1 THEN RAISE 'refused'; END IF;`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, openedTopic)
			r.exec(`CREATE SEQUENCE tries`)
			r.noteArrivals(`IF NEW.aggregate_id LIKE '%a' THEN RAISE NOTICE 'cut %', 'here'; ` + then + ` END IF;`)
			proxy, url := faultproxy.Postgres(t, r.url)
			var p provider
			c := r.consumerOn(testenv.Pool(t, url), inbox.Config{Retry: oneAttempt})
			handle[opened](c, asJob, p.serve(func(ctx context.Context, _ string) error {
				var crashes int
				err := r.pool.QueryRow(ctx, `SELECT coalesce(sum(crashes), 0) FROM failures`).Scan(&crashes)
				if crashes > 0 {
					t.Errorf("the event has met %d crashes, want none", crashes)
				}
				return err
			}))
			r.run(c)
			r.awaitCaughtUp()
			before := p.begun()

			cut := proxy.CutAtReply("cut here")
			r.add(opening("a1"))
			<-cut
			r.await(effectsSQL, "a1")
			r.worked(openedTopic)
			r.expect(storedSQL, "")
			p.expectCalls(t, before+1)
		})
	}
}

func TestARecordIsTheSameWhetherOrNotItIsReadBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	r.noteArrivals("")
	calls := make(chan inbox.Raw, 2)
	c := r.consumer(inbox.Config{})
	inbox.HandleRaw(c, []string{openedTopic}, func(ctx context.Context, _ pgx.Tx, e inbox.Raw) error {
		if e.Envelope.Type != "" {
			return nil
		}
		if calls <- e; inbox.Attempt(ctx) == 1 {
			return fmt.Errorf("the second attempt at %s is read back", e.Envelope.ID)
		}
		return nil
	})
	r.run(c)
	for _, record := range []envelope.Record{
		{Topic: openedTopic},
		{Topic: openedTopic, Key: []byte("k\x00"), Value: []byte("\xff"), Headers: map[string]string{"a": "", "traceparent": strings.Repeat("x", 200)}},
	} {
		r.awaitCaughtUp()
		r.send(record)
		if first, second := <-calls, <-calls; !reflect.DeepEqual(first, second) {
			t.Errorf("from memory: %+v\nread back:   %+v", first, second)
		}
	}
}
