package outbox_test

import (
	"context"
	"sync"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/outbox"
)

func awaitHealth(t *testing.T, box *outbox.Outbox, healthy bool) (err error) {
	t.Helper()
	testenv.Eventually(t, "a change of health", func() bool {
		err = box.Health(t.Context())
		return (err == nil) == healthy
	})
	return err
}

func TestOneReplicaIsActiveAndACleanStopHandsOver(t *testing.T) {
	t.Parallel()
	f, first, others := setup(t), &broker{}, &broker{}
	wantError(t, f.Health(t.Context()), "Relay is not running")
	stop := relay(t, f.Outbox, batching{first})
	check(t, awaitHealth(t, f.Outbox, true))
	holder := f.status().Relay
	for range 2 {
		standby := f.replica(f.pool)
		relay(t, standby, batching{others})
		check(t, awaitHealth(t, standby, true))
	}
	f.add(series("a", 10, 5)...)
	f.awaitDepth(0)
	wantOnceInOrder(t, first.all(), 50)

	stop()
	if holder == "" || f.status().Relay == holder {
		t.Errorf("%q still has the lease after its stop", holder)
	}
	wantError(t, f.Health(t.Context()), "Relay is not running")
	f.add(place("a0", 5))
	f.awaitDepth(0)
	wantOnceInOrder(t, append(first.all(), others.all()...), 51)
	if first.all()[0].position(t).Outbox != others.all()[0].position(t).Outbox {
		t.Error("the outbox's identity changed with its relay")
	}
}

func TestAStopDeletesWhatWasAcknowledged(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	f.add(place("a", 0), pay("a", 1), place("a", 2))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	b.on(func(context.Context, sent) error {
		cancel()
		return nil
	})
	check(t, f.Relay(ctx, batching{b}))
	if b.count() != 1 || f.depth() != 2 {
		t.Errorf("%d rows are sent and %d pending, want 1 and 2", b.count(), f.depth())
	}
}

func TestAZombieRelayRepeatsButDoesNotReorder(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	f.add(series("a", 1, 20)...)
	// The first relay freezes in its third send, and loses its way to Postgres.
	frozen, thaw := make(chan struct{}), make(chan struct{})
	var once sync.Once
	b.on(func(_ context.Context, s sent) error {
		first := false
		if s.N == 2 {
			once.Do(func() { first = true })
		}
		if first {
			close(frozen)
			<-thaw
		}
		return nil
	})
	proxy, url := faultproxy.Postgres(t, f.url)
	zombie := f.replica(testenv.Pool(t, url))
	relay(t, zombie, batching{b})
	<-frozen
	proxy.Refuse()
	wantError(t, awaitHealth(t, zombie, false), "outbox: ")

	relay(t, f.Outbox, batching{b})
	f.awaitDepth(0)
	before := b.count()
	proxy.Restore()
	close(thaw)
	b.await(t, before+1)
	check(t, awaitHealth(t, zombie, true))
	f.add(place("a0", 20))
	f.awaitDepth(0)
	wantInOrder(t, b.all(), 21)
}

func TestALeaseFromAClockThatWasSetBackIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.exec("INSERT INTO outbox_relays (service, holder, expires_at) VALUES ($1, 'dead', now() + interval '1 day')", service)
	f.add(place("a", 0))
	wantOnceInOrder(t, f.drain(), 1)
}
