package chaos

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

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

func (t turn) rollBackProducer(ctx context.Context) error {
	// With both stopped, the lease is free for the released relay.
	if err := errors.Join(t.producers[0].stop(ctx), t.producers[1].stop(ctx)); err != nil {
		return err
	}
	return t.rollBack(ctx, t.producers, func(other *replica) error {
		_, err := t.activeRelay(ctx)
		return errors.Join(err, other.start())
	})
}

func (t turn) rollBackConsumer(ctx context.Context) error {
	return t.rollBack(ctx, t.consumers, func(*replica) error { return nil })
}

// rollBack has one replica run the released commit for a while, and then kills either.
func (t turn) rollBack(ctx context.Context, f fleet, started func(other *replica) error) error {
	at := t.IntN(2)
	r := f[at]
	if err := r.restart(ctx, func() { r.released = true }); err != nil {
		return err
	}
	if err := started(f[1-at]); err != nil {
		return err
	}
	t.linger(ctx, 5*time.Second, 7*time.Second)
	if err := t.kill(ctx, t.pick(f)); err != nil {
		return err
	}
	t.linger(ctx, 2*time.Second, 3*time.Second)
	return r.restart(ctx, func() { r.released = false })
}

func (t turn) visit(ctx context.Context, f fleet) error {
	f.guest().spec.Release = f[0].spec.Release
	if err := f.guest().start(); err != nil {
		return err
	}
	t.linger(ctx, time.Second, 4*time.Second)
	return f.guest().stop(ctx)
}

func (t turn) visitProducers(ctx context.Context) error { return t.visit(ctx, t.producers) }

func (t turn) visitConsumers(ctx context.Context) error { return t.visit(ctx, t.consumers) }

// deploy upgrades one consumer, lets the new types flow while the other still runs
// the old release, and then upgrades that one.
func (t turn) deploy(ctx context.Context) error {
	release := min(t.consumers[0].spec.Release+1, bank.LastRelease)
	upgrade := func(r *replica) error { return r.restart(ctx, func() { r.spec.Release = release }) }
	if err := upgrade(t.consumers[0]); err != nil {
		return err
	}
	// Order is promised only among the types that a group has registered.
	if err := untilTrue(ctx, t.consumerDB, "both groups have registered the new types",
		"SELECT count(*) = $1 FROM eventkit.handlers", len(bank.Groups)*len(bank.Types(release))); err != nil {
		return err
	}
	if err := execute(ctx, t.producerDB, "UPDATE orders SET release = $1", release); err != nil {
		return err
	}
	t.linger(ctx, 5*time.Second, 8*time.Second)
	return upgrade(t.consumers[1])
}

// rewind moves each committed offset back. Kafka allows that only for an empty group.
func (t turn) rewind(ctx context.Context) error {
	if err := errors.Join(t.consumers[0].stop(ctx), t.consumers[1].stop(ctx)); err != nil {
		return err
	}
	for _, group := range bank.Groups {
		back := 50 + t.Int64N(250)
		err := until(ctx, "the offsets of "+group+" are rewound", func(ctx context.Context) error {
			committed, err := t.admin.FetchOffsets(ctx, group)
			if err = errors.Join(err, committed.Error()); err != nil {
				return err
			}
			var rewound kadm.Offsets
			committed.Each(func(o kadm.OffsetResponse) { rewound.AddOffset(o.Topic, o.Partition, max(0, o.At-back), -1) })
			return t.admin.CommitAllOffsets(ctx, group, rewound)
		})
		if err != nil {
			return err
		}
	}
	return errors.Join(t.consumers[0].start(), t.consumers[1].start())
}
