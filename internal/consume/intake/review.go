package intake

import (
	"context"
	"errors"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	// ReviewInterval is how often blocked events are looked at again, besides when a record of their aggregate comes.
	ReviewInterval = 500 * time.Millisecond
	// reviewQueues is the most queues in one transaction.
	reviewQueues = 500
)

// Review looks again at the blocked events that an operator or a migration has changed.
func (in *Intake) Review(ctx context.Context) error {
	// An idle replica too must register its handlers again, if a restore has lost them.
	if _, err := in.handlers.Current(ctx); err != nil {
		return err
	}
	for {
		queues, err := in.store.ToReview(ctx, reviewQueues)
		if err != nil || len(queues) == 0 {
			return err
		}
		if err := in.review(ctx, queues, admit.Drained{}); err != nil {
			return err
		}
	}
}

// reviewAwaiters reviews the queues that wait on a topic which is drained.
func (in *Intake) reviewAwaiters(ctx context.Context, drained admit.Drained) error {
	for {
		queues, err := in.store.Awaiters(ctx, drained, reviewQueues)
		if err != nil || len(queues) == 0 {
			return err
		}
		if err := in.review(ctx, queues, drained); err != nil || len(queues) < reviewQueues {
			return err
		}
	}
}

func (in *Intake) review(ctx context.Context, queues []int64, drained admit.Drained) error {
	return in.withHandlers(ctx, func(set *route.Set) error {
		_, _, err := in.do(ctx, work{set: set, review: queues, drained: drained, Commitment: inboxdb.Commitment{Review: true}})
		return err
	})
}

// sample is a topic's end, taken after some events that await it were stored.
type sample struct {
	admit.Drained
	ends    transport.Offsets
	takenAt time.Time
}

// watchAbsences admits the events whose predecessors will never come. No timer decides that,
// unless the broker leaves no choice: the group has read past where they would be.
func (r *Reader) watchAbsences(ctx context.Context) {
	samples := map[string]sample{}
	for retry.Sleep(ctx, ReviewInterval) {
		if m := r.member.Load(); m != nil {
			r.releasing.Observe(ctx, r.releaseAbsent(ctx, m, samples))
		}
	}
}

func (r *Reader) releaseAbsent(ctx context.Context, m *member, samples map[string]sample) error {
	awaiting, err := r.intake.store.Awaiting(ctx)
	if err != nil || len(awaiting) == 0 {
		clear(samples)
		return err
	}
	set, err := r.intake.handlers.Current(ctx)
	if err != nil {
		return err
	}
	var errs []error
	for _, a := range awaiting {
		if _, sampled := samples[a.Topic]; !sampled {
			s, err := r.takeSample(ctx, a)
			r.usingBroker.Observe(ctx, err)
			if err != nil {
				continue
			}
			samples[a.Topic] = s
		}
		// Nothing comes from a topic whose handlers have been unregistered.
		if s := samples[a.Topic]; !set.Reads(a.Topic) || r.drained(ctx, m, s) {
			delete(samples, a.Topic)
			errs = append(errs, r.intake.reviewAwaiters(ctx, s.Drained))
		}
	}
	return errors.Join(errs...)
}

func (r *Reader) takeSample(ctx context.Context, awaiting admit.Drained) (s sample, err error) {
	s = sample{Drained: awaiting, takenAt: time.Now()}
	if r.progress == nil {
		return s, nil
	}
	ctx, cancel := context.WithTimeout(ctx, BrokerTimeout)
	defer cancel()
	s.ends, err = r.progress.EndOffsets(ctx, []string{awaiting.Topic})
	return s, err
}

func (r *Reader) drained(ctx context.Context, m *member, s sample) bool {
	limited, cancel := context.WithTimeout(ctx, BrokerTimeout)
	defer cancel()
	drained, err := m.drained(limited, s.ends, s.takenAt)
	r.usingBroker.Observe(ctx, err)
	return drained && err == nil
}
