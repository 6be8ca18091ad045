package eventtest

import (
	"context"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/inbox"
)

// Advance makes scheduled events, the events of Every and snoozes behave as if d had passed. They
// come in their order, and each takes effect before the next, so what a handler schedules or
// snoozes meanwhile comes too if d reaches it. It returns when all is quiet, as
// [Broker.DeadLetters] does.
//
// No clock moves: time.Now, and now() in SQL, go on as before. From the first call, even
// with a d of 0, [Broker.Wait] no longer cuts snoozes short.
func (b *Broker) Advance(d time.Duration) {
	b.t.Helper()
	if d < 0 {
		b.t.Fatalf("eventtest: Advance(%s): time cannot go back", d)
	}
	b.mu.Lock()
	b.timed = true
	b.mu.Unlock()

	ctx := context.Background()
	for left := d; ; {
		must(b.t, b.addDue(ctx))
		b.DeadLetters()
		if left == 0 {
			return
		}
		step, err := b.untilNext(ctx, left)
		must(b.t, err)
		must(b.t, b.shift(ctx, step))
		left -= step
	}
}

// addDue does at once what the relays would within a second.
func (b *Broker) addDue(ctx context.Context) error {
	outboxes, _ := b.parts()
	for _, box := range outboxes {
		for next := time.Duration(0); next == 0; {
			var err error
			if next, err = box.recurring.Pass(ctx); err != nil {
				return err
			}
		}
		if err := box.recurring.Err(); err != nil {
			return err
		}
		if _, err := box.store.Service(box.service).Move(ctx, nil); err != nil {
			return err
		}
	}
	return nil
}

// untilNext returns how long it is until anything falls due, or limit if that is sooner.
func (b *Broker) untilNext(ctx context.Context, limit time.Duration) (time.Duration, error) {
	outboxes, consumers := b.parts()
	waits := []time.Duration{limit}
	for _, box := range outboxes {
		recurring, err := box.recurring.Pass(ctx)
		if err != nil {
			return 0, err
		}
		scheduled, err := box.store.Service(box.service).UntilScheduled(ctx, limit)
		if err != nil {
			return 0, err
		}
		waits = append(waits, recurring, scheduled)
	}
	for _, c := range consumers {
		snoozes, err := storeOf(c).ShiftSnoozes(ctx, 0)
		if err != nil {
			return 0, err
		}
		waits = append(waits, snoozes...)
	}
	return max(slices.Min(waits), 0), nil
}

// shift brings everything forward by d.
//
// What a handler schedules in answer must not be brought forward with it. So nothing is
// published meanwhile, and snoozes, whose handlers need no broker to run, come last.
func (b *Broker) shift(ctx context.Context, d time.Duration) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, box := range b.outboxes {
		box.recurring.Advance(d)
		if slices.ContainsFunc(b.outboxes[:i], func(earlier relayed) bool { return earlier.service == box.service }) {
			continue
		}
		if err := box.store.Service(box.service).ShiftScheduled(ctx, d); err != nil {
			return err
		}
	}
	for i, c := range b.consumers {
		if slices.ContainsFunc(b.consumers[:i], func(earlier *inbox.Consumer) bool { return sameGroup(earlier, c) }) {
			continue
		}
		if _, err := storeOf(c).ShiftSnoozes(ctx, d); err != nil {
			return err
		}
	}
	return nil
}

func (b *Broker) parts() ([]relayed, []*inbox.Consumer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.outboxes, b.consumers
}
