package outbox_test

import (
	"context"
	"slices"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// discard discards the first pending row of an event.
func (f *fixture) discard(eventID string) []outboxdb.Row {
	f.t.Helper()
	id := value[int64](f, "SELECT min(id) FROM outbox WHERE event_id = $1", eventID)
	gone, err := f.ops.Discard(f.t.Context(), []int64{id}, "ann", "junk")
	check(f.t, err)
	return gone
}

func ids(log []sent) []string {
	var all []string
	for _, s := range log {
		all = append(all, s.id)
	}
	return all
}

func TestARowThatIsDiscardedInAnOutageIsNeverSent(t *testing.T) {
	t.Parallel()
	// Each is how a send ends while down is open.
	for name, outage := range map[string]func(ctx context.Context, down <-chan struct{}) error{
		"sends fail": func(context.Context, <-chan struct{}) error { return errDown },
		"sends wait for the broker": func(ctx context.Context, down <-chan struct{}) error {
			select {
			case <-ctx.Done():
			case <-down:
			}
			return ctx.Err()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachPublisher(t, func(t *testing.T, b *broker, p message.Publisher, _ func(string) error) {
				f, down, tried := setup(t), make(chan struct{}), make(chan struct{}, 1)
				b.on(func(ctx context.Context, _ sent) error {
					select {
					case tried <- struct{}{}:
					default:
					}
					return outage(ctx, down)
				})
				f.activeAndStandby(p, p)
				first, second, third := place("a", 0), place("a", 1), place("a", 2)
				f.add(first, second, third)
				<-tried
				f.discard(second.ID)
				if gone := f.discard(first.ID); len(gone) != 1 || !gone[0].MayHaveArrived {
					t.Errorf("got %+v, want one row that may have arrived", gone)
				}
				b.on(nil)
				close(down)
				f.awaitDepth(0)
				if got := slices.Compact(ids(b.all())); !slices.Equal(got, []string{third.ID}) {
					t.Errorf("sent are %v, want only %s", got, third.ID)
				}
			})
		})
	}
}

func TestADiscardSaysWhetherAnEarlierSendMayHaveArrived(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		// fail is the result of each send of a topic; nil for no relay.
		fail func(topic string, try int) error
		want bool
	}{
		"no relay has run":       {},
		"every send was refused": {fail: func(string, int) error { return rejection("no") }},
		"one send had no answer": {want: true, fail: func(_ string, try int) error {
			if try == 1 {
				return errDown
			}
			return rejection("no")
		}},
		"another schema was sent": {want: true, fail: func(topic string, _ int) error {
			if topic == "order.placed.v2" {
				return nil
			}
			return rejection("no")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, b := setup(t), &broker{}
			e := place("a", 0, event.AlsoAs(placedV2{Order: "a"}))
			f.add(e)
			if c.fail != nil {
				try := 0
				b.on(func(_ context.Context, s sent) error {
					try++
					return c.fail(s.topic, try)
				})
				relay(t, f.Outbox, batching{b})
				f.awaitFailed(func(r outboxdb.Row) bool { return isRejected(r) && r.Attempts > 2 })
			}
			gone := f.discard(e.ID)
			if len(gone) == 0 || slices.ContainsFunc(gone, func(r outboxdb.Row) bool { return r.MayHaveArrived != c.want }) {
				t.Errorf("got %+v, want MayHaveArrived %t", gone, c.want)
			}
		})
	}
}

func TestARowThatIsAcknowledgedDuringItsDiscardIsNotReportedAsDiscarded(t *testing.T) {
	t.Parallel()
	f, b, sending := setup(t), &broker{}, make(chan struct{})
	b.on(func(context.Context, sent) error {
		close(sending)
		testenv.Eventually(t, "the discard", func() bool {
			return value[bool](f, `SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'
				AND objid::bigint = outbox_lease_lock('shop') & 4294967295)`)
		})
		return nil
	})
	e := place("a", 0)
	f.add(e)
	relay(t, f.Outbox, batching{b})
	<-sending
	// On a very slow machine the relay may stop before the acknowledgement.
	if gone := f.discard(e.ID); len(gone) > 0 && !gone[0].MayHaveArrived {
		t.Errorf("got %+v for a row that was sent", gone)
	}
	b.await(t, 1)
}

func TestACorrectedRequestIsAddedUnderTheKeyOfADiscardedEvent(t *testing.T) {
	t.Parallel()
	f := setup(t)
	request := func(note string) event.Event[placed] {
		return event.New(placed{Order: "a", Note: note}, event.WithIdempotencyKey("request-1"))
	}
	f.add(request("wrong"))
	f.discard(request("wrong").ID)
	f.add(request("right"))
	f.add(request("a repeat"))
	if log := f.drain(); len(log) != 1 || log[0].Note != "right" || log[0].after() != "" {
		t.Errorf("got %+v", log)
	}
}
