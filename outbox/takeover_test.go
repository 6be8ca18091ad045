package outbox_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// route is one replica's way to a broker. It fails with its error while it has one.
type route struct {
	to    *broker
	err   atomic.Pointer[error]
	tries atomic.Int64
}

func brokenRoute(to *broker, err error) *route {
	r := &route{to: to}
	r.err.Store(&err)
	return r
}

func (r *route) mend() { r.err.Store(nil) }

// publisher is of the same kind as like.
func (r *route) publisher(like message.Publisher) message.Publisher {
	near := &broker{}
	near.on(func(_ context.Context, s sent) error {
		r.tries.Add(1)
		if err := r.err.Load(); err != nil {
			return *err
		}
		r.to.mu.Lock()
		defer r.to.mu.Unlock()
		r.to.log = append(r.to.log, s)
		return nil
	})
	if _, ok := like.(batching); ok {
		return batching{near}
	}
	return near
}

// activeAndStandby runs two replicas, and returns the name of the first, which has the lease.
func (f *fixture) activeAndStandby(first, second message.Publisher) string {
	relay(f.t, f.Outbox, first)
	testenv.Eventually(f.t, "an active relay", func() bool { return f.status().Relay != "" })
	relay(f.t, f.replica(f.pool), second)
	return f.status().Relay
}

func TestAStandbyTakesOverFromARelayThatCannotReachTheBroker(t *testing.T) {
	t.Parallel()
	for name, cause := range map[string]error{"the broker": errDown, "a partition": fmt.Errorf("order.placed/0: %w", transport.ErrNoLeader)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachPublisher(t, func(t *testing.T, b *broker, p message.Publisher, _ func(string) error) {
				f := setup(t)
				first := f.activeAndStandby(brokenRoute(b, cause).publisher(p), p)
				f.add(series("a", 5, 4)...)
				f.awaitDepth(0)
				wantOnceInOrder(t, b.all(), 20)
				if holder := f.status().Relay; holder == first {
					t.Errorf("%s still has the lease", holder)
				}
			})
		})
	}
}

func TestInASharedOutageTheLeaseStaysUntilAStandbyGetsThrough(t *testing.T) {
	t.Parallel()
	eachPublisher(t, func(t *testing.T, b *broker, p message.Publisher, _ func(string) error) {
		logs := &logBook{}
		f := setup(t, logs.attach)
		standby := brokenRoute(b, errDown)
		f.activeAndStandby(brokenRoute(b, errDown).publisher(p), standby.publisher(p))
		f.add(series("a", 5, 4)...)
		testenv.Eventually(t, "the standby's tries", func() bool { return standby.tries.Load() >= 3 })
		if strings.Contains(logs.String(), "takes over") {
			t.Errorf("the lease changed hands:\n%s", logs)
		}
		standby.mend()
		f.awaitDepth(0)
		wantOnceInOrder(t, b.all(), 20)
	})
}
