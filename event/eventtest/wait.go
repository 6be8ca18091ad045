package eventtest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

const lookInterval = 5 * time.Millisecond

// DeadLetter is an event that a group has given up on.
type DeadLetter struct {
	Group, EventID, EventType string
	// Error is the text of its last failure.
	Error string
}

// Wait returns once all is quiet: every event that was committed or sent before the
// call has taken effect, and so has every event that their handlers added. A scheduled
// event counts once it is due. Retries come without their pauses, and so do snoozes, until the
// test first calls [Broker.Advance]. The test fails if there is a dead letter, or if all is
// not quiet within two minutes.
//
// It knows the outboxes and consumers that were given to [Broker.Outbox] and [Broker.Run].
func (b *Broker) Wait() {
	b.t.Helper()
	var lines []string
	for _, d := range b.DeadLetters() {
		lines = append(lines, fmt.Sprintf("%s %s in group %s: %s", d.EventType, d.EventID, d.Group, d.Error))
	}
	if len(lines) > 0 {
		b.t.Fatalf("eventtest: dead letters:%s", list(lines))
	}
}

// DeadLetters is [Broker.Wait] for a test that expects dead letters, and returns them.
// Events that wait behind one count as quiet.
func (b *Broker) DeadLetters() []DeadLetter {
	b.t.Helper()
	for deadline := time.Now().Add(patience); ; retry.Sleep(context.Background(), lookInterval) {
		must(b.t, b.takeFailure())
		dead, busy, err := b.look(context.Background())
		must(b.t, err)
		if busy == "" {
			return dead
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("eventtest: not quiet after %s: %s", patience, busy)
		}
	}
}

// look says what is still under way, or returns the dead letters if nothing is.
//
// Work moves from a topic to a queue to a schedule to an outbox to a topic, may skip a
// place, and always reaches the next before it leaves the last. Looking in that order
// therefore misses only what has been published meanwhile, which the count shows.
func (b *Broker) look(ctx context.Context) (dead []DeadLetter, busy string, err error) {
	b.mu.Lock()
	consumers, outboxes, published, timed, busy := b.consumers, b.outboxes, b.published, b.timed, b.unread()
	b.mu.Unlock()
	if busy != "" {
		return nil, busy, nil
	}
	for i, c := range consumers {
		if slices.ContainsFunc(consumers[:i], func(earlier *inbox.Consumer) bool { return sameGroup(earlier, c) }) {
			continue
		}
		letters, busy, err := stored(ctx, c, timed)
		if err != nil || busy != "" {
			return nil, busy, err
		}
		dead = append(dead, letters...)
	}
	for _, box := range outboxes {
		due, err := box.store.ListScheduled(ctx, outboxdb.ScheduledFilter{Service: box.service, Due: true, Limit: 1})
		if err != nil {
			return nil, "", err
		}
		if len(due) > 0 {
			return nil, fmt.Sprintf("%s %s is due in the schedule of %s", due[0].EventType, due[0].EventID, box.service), nil
		}
		rows, err := box.store.List(ctx, outboxdb.Filter{Service: box.service, Limit: 1})
		if err != nil {
			return nil, "", err
		}
		if len(rows) > 0 {
			return nil, fmt.Sprintf("%s %s is in the outbox of %s", rows[0].EventType, rows[0].EventID, box.service), nil
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.published != published {
		return nil, "events are still being published", nil
	}
	return dead, "", nil
}

// unread names a topic that a group has not read to its end. It needs mu to be held.
func (b *Broker) unread() string {
	for _, c := range b.consumers {
		group := engineOf(c).Config().Group
		for _, h := range engineOf(c).Handlers() {
			for topic, log := range b.log {
				if route.Matches(h.Topic, topic) && b.cursor(group, topic).committed < int64(len(log)) {
					return fmt.Sprintf("group %s has not finished with topic %s", group, topic)
				}
			}
		}
	}
	return ""
}

func sameGroup(a, b *inbox.Consumer) bool {
	return engineOf(a).Config().Group == engineOf(b).Config().Group
}

func stored(ctx context.Context, c *inbox.Consumer, keepSnoozes bool) (dead []DeadLetter, busy string, err error) {
	store, group := storeOf(c), engineOf(c).Config().Group
	leftovers, err := store.Leftovers(ctx, keepSnoozes)
	for _, l := range leftovers {
		switch {
		case l.Active:
			return nil, fmt.Sprintf("%s %s is %s in group %s; last error: %q", l.Type, l.ID, l.State, group, l.LastError), store.Hurry(ctx, keepSnoozes)
		case l.State == inboxdb.Dead:
			dead = append(dead, DeadLetter{Group: group, EventID: l.ID, EventType: l.Type, Error: string(l.LastError)})
		}
	}
	return dead, "", err
}
