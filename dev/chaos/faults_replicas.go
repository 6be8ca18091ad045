package chaos

import (
	"context"
	"syscall"
	"time"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
	"github.com/kazmaps/eventkit/dev/chaos/check"
)

func (t turn) kill(ctx context.Context, r *replica) error {
	r.kill()
	t.linger(ctx, 0, 2*time.Second)
	return r.start()
}

func (t turn) killConsumer(ctx context.Context) error { return t.kill(ctx, t.pick(t.consumers)) }

func (t turn) killRelay(ctx context.Context) error {
	r, err := t.activeRelay(ctx)
	if err != nil {
		return err
	}
	return t.kill(ctx, r)
}

func (t turn) freeze(ctx context.Context, r *replica, past time.Duration) error {
	process := r.current()
	process.Signal(syscall.SIGSTOP)
	t.linger(ctx, past, past+2*time.Second)
	t.outside.Note(check.Sighting{Act: check.Thawed, PID: process.PID()})
	process.Signal(syscall.SIGCONT)
	t.linger(ctx, time.Second, 2*time.Second) // the zombie gets its chance before the next kill
	return nil
}

func (t turn) freezeRelay(ctx context.Context) error {
	r, err := t.activeRelay(ctx)
	if err != nil {
		return err
	}
	return t.freeze(ctx, r, pastRelayLease)
}

// busyConsumer plants jobs that outlast a lease, and returns a consumer that runs some of
// them, unless other faults keep them from beginning.
func (t turn) busyConsumer(ctx context.Context) (*replica, error) {
	if err := t.occupy(ctx, bank.Entry{Takes: pastJobLease + 6*time.Second}, 15*time.Second); err != nil {
		return nil, err
	}
	bank.Sleep(ctx, 500*time.Millisecond)
	pid := t.outside.BusiestWorker()
	for _, r := range t.consumers.regulars() {
		if process := r.current(); process != nil && process.PID() == pid {
			return r, nil
		}
	}
	return t.pick(t.consumers), nil
}

func (t turn) freezeConsumer(ctx context.Context) error {
	r, err := t.busyConsumer(ctx)
	if err != nil {
		return err
	}
	return t.freeze(ctx, r, pastJobLease)
}

func (t turn) restartRelay(ctx context.Context) error {
	r, err := t.activeRelay(ctx)
	if err != nil {
		return err
	}
	return r.restart(ctx, nil)
}

func (t turn) busyConsumerPool(ctx context.Context) error {
	r, err := t.busyConsumer(ctx)
	if err != nil {
		return err
	}
	return t.keepPoolBusy(ctx, r, pastJobLease)
}

func (t turn) busyRelayPool(ctx context.Context) error {
	r, err := t.activeRelay(ctx)
	if err != nil {
		return err
	}
	return t.keepPoolBusy(ctx, r, pastRelayLease)
}

func (t turn) keepPoolBusy(ctx context.Context, r *replica, past time.Duration) error {
	if err := t.outside.Begin(bank.PoolBusy(r.name)); err != nil {
		return err
	}
	t.linger(ctx, past, past+2*time.Second)
	return t.outside.End(bank.PoolBusy(r.name))
}

func (t turn) visit(ctx context.Context, f *fleet) error {
	f.guest().spec.Release = f.replicas[0].spec.Release
	if err := f.guest().start(); err != nil {
		return err
	}
	t.linger(ctx, time.Second, 4*time.Second)
	return f.guest().stop(ctx)
}

// deploy upgrades one consumer, lets the new types flow while the other still runs
// the old release, and then upgrades that one.
func (t turn) deploy(ctx context.Context) error {
	first, second := t.consumers.replicas[0], t.consumers.replicas[1]
	release := min(first.spec.Release+1, bank.LastRelease)
	if err := t.introduce(ctx, first, release); err != nil {
		return err
	}
	if err := execute(ctx, t.producers.db, "UPDATE orders SET release = $1", release); err != nil {
		return err
	}
	t.linger(ctx, 5*time.Second, 8*time.Second)
	return second.restart(ctx, func() { second.spec.Release = release })
}

// introduce returns once the release's handlers are registered: a group skips the types that it has none for.
func (t turn) introduce(ctx context.Context, r *replica, release int) error {
	t.history.Lock()
	defer t.history.Unlock()
	if err := r.restart(ctx, func() { r.spec.Release = release }); err != nil {
		return err
	}
	handlers := 0
	for _, group := range bank.Groups {
		handlers += len(bank.Types(group, release))
	}
	return untilTrue(ctx, t.consumers.db, "the groups have registered the new types", "SELECT count(*) = $1 FROM eventkit.handlers", handlers)
}
