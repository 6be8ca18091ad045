package consume

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const absenceInterval = 500 * time.Millisecond

// sample is a topic's end, taken after the events that its stamp covers were parked.
type sample struct {
	stamp park.Stamp
	ends  transport.Offsets
	at    time.Time
}

// neededMarks has the topics that this replica has made parked events wait on. Marks are each
// replica's own, and a peer may release such an event before this replica sees it waiting. Two
// replicas that each held one of its two marks would then pass it back and forth for ever.
type neededMarks struct {
	mu     sync.Mutex
	stamps map[string]park.Stamp
}

func (n *neededMarks) note(topic string, stamp park.Stamp) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stamps[topic] = stamp
}

func (n *neededMarks) take() map[string]park.Stamp {
	n.mu.Lock()
	defer n.mu.Unlock()
	defer clear(n.stamps)
	return maps.Clone(n.stamps)
}

// watchAbsences releases the events whose predecessors will never come.
func (s *session) watchAbsences(ctx context.Context) {
	if s.broker == nil {
		return
	}
	samples := map[string]sample{}
	s.every(ctx, absenceInterval, nil, func() {
		awaiting, err := s.store.Awaiting(ctx)
		needed := s.needed.take()
		for _, a := range awaiting {
			needed[a.Topic] = a.Stamp
		}
		if err == nil && len(needed) == 0 {
			clear(samples)
		}
		for topic, stamp := range needed {
			drained, brokerErr := s.drained(ctx, samples, topic, stamp)
			s.kafka.Observe(ctx, brokerErr)
			if drained {
				err = cmp.Or(s.setMark(ctx, topic, samples[topic].stamp), err)
				delete(samples, topic)
			}
		}
		s.releasing.Observe(ctx, err)
	})
}

// drained reports whether the group has read up to the topic's sample, which it
// takes if there is none.
func (s *session) drained(ctx context.Context, samples map[string]sample, topic string, stamp park.Stamp) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	taken, ok := samples[topic]
	if !ok {
		taken = sample{stamp: stamp, at: time.Now()}
		if s.progress != nil {
			var err error
			if taken.ends, err = s.progress.EndOffsets(ctx, []string{topic}); err != nil {
				return false, err
			}
		}
		samples[topic] = taken
	}
	if s.progress == nil {
		return time.Since(taken.at) >= s.config.AbsentAfter, nil
	}
	drained, err := s.progress.Drained(ctx, s.config.Group, taken.ends)
	return drained && err == nil, err
}

func (s *session) setMark(ctx context.Context, topic string, stamp park.Stamp) error {
	next := maps.Clone(*s.marks.Load())
	next[topic] = stamp
	s.marks.Store(&next)
	defer s.pollNow.Wake()
	return s.store.Release(ctx, topic, stamp.Seq)
}
