package consume

import (
	"context"
	"maps"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const absenceInterval = 500 * time.Millisecond

// marks holds, for each topic, the stamp of a parked event: the group has
// consumed all that the topic held when that event was parked. Since an event
// reaches the broker only after its predecessors, one of theirs that is still
// unseen will never come from that topic. A marks is replaced, never changed.
type marks map[string]park.Stamp

// awaited returns the first of the topics that may still deliver. With none, it
// returns any of them and false.
func (m marks) awaited(topics []string, parked park.Stamp) (topic string, open bool) {
	for _, topic := range topics {
		if !m[topic].Covers(parked) {
			return topic, true
		}
	}
	return topics[0], false
}

// sample is a topic's end, taken after the events that its stamp covers were parked.
type sample struct {
	stamp park.Stamp
	ends  transport.Offsets
	at    time.Time
}

// watchAbsences releases the events whose predecessors will never come.
func (s *session) watchAbsences(ctx context.Context) {
	if s.broker == nil {
		return
	}
	samples := map[string]sample{}
	for retry.Sleep(ctx, absenceInterval) {
		awaiting, err := s.store.Awaiting(ctx)
		s.database.Observe(ctx, err)
		if err == nil && len(awaiting) == 0 {
			clear(samples)
		}
		for _, a := range awaiting {
			drained, err := s.drained(ctx, samples, a.Topic, a.Stamp)
			s.kafka.Observe(ctx, err)
			if drained {
				s.setMark(ctx, a.Topic, samples[a.Topic].stamp)
				delete(samples, a.Topic)
			}
		}
	}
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

func (s *session) setMark(ctx context.Context, topic string, stamp park.Stamp) {
	next := maps.Clone(*s.marks.Load())
	next[topic] = stamp
	s.marks.Store(&next)
	s.database.Observe(ctx, s.store.Release(ctx, topic, stamp.Seq))
	s.pollNow.ring()
}
