package outbox_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
)

// counting counts the calls of a batching broker.
type counting struct {
	batching
	calls *atomic.Int64
}

func (c counting) PublishBatch(ctx context.Context, topics []string, messages []*message.Message) []error {
	c.calls.Add(1)
	return c.batching.PublishBatch(ctx, topics, messages)
}

func TestARunOfOneTopicSharesACallAndStopsAtAFailure(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]error{"rejection": rejection("no"), "outage": errDown} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, b := setup(t), &broker{}
			f.add(series("a", 1, 300)...)
			var calls, failures atomic.Int64
			b.on(func(_ context.Context, s sent) error {
				if s.N == 120 && failures.Add(1) <= 2 {
					return failure
				}
				return nil
			})
			relay(t, f.Outbox, counting{batching{b}, &calls})
			f.awaitDepth(0)
			wantOnceInOrder(t, b.all(), 300)
			if calls.Load() > 10 || failures.Load() != 3 {
				t.Errorf("%d calls, with %d tries at the failing row; want a few, and 3", calls.Load(), failures.Load())
			}
		})
	}
}

func TestADamagedRowHoldsBackTheRestOfItsRun(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	f.add(series("a", 1, 20)...)
	f.exec(`UPDATE outbox SET headers = '\xff' WHERE id = (SELECT min(id) + 5 FROM outbox)`)
	relay(t, f.Outbox, batching{b})
	f.awaitFailed(isRejected)
	f.awaitDepth(15)
	wantOnceInOrder(t, b.all(), 5)
}
