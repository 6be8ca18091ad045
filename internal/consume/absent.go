package consume

import (
	"context"
	"maps"
	"time"

	"github.com/kazmaps/eventkit/internal/outage"
	"github.com/kazmaps/eventkit/internal/transport"
)

const absenceInterval = 500 * time.Millisecond

// marks holds, for each topic, a sequence number of the parked table: the group
// has consumed all that the topic held when that event was parked. Since an event
// reaches the broker only after its predecessors, one of theirs that is still
// unseen will never come from that topic. A marks is replaced, never changed.
type marks map[string]int64

// passed reports whether the topic's mark covers a parked event; seq 0 is not parked.
func (m marks) passed(topic string, seq int64) bool { return seq != 0 && seq <= m[topic] }

// awaited returns the first of the topics that may still deliver. With none, it
// returns any of them and false.
func (m marks) awaited(topics []string, seq int64) (topic string, open bool) {
	for _, topic := range topics {
		if !m.passed(topic, seq) {
			return topic, true
		}
	}
	return topics[0], false
}

// sample is a topic's end, taken after the event seq was parked.
type sample struct {
	seq  int64
	ends transport.Offsets
	at   time.Time
}

// watchAbsences releases the events whose predecessors will never come.
func (s *session) watchAbsences(ctx context.Context) {
	if s.broker == nil {
		return
	}
	samples := map[string]sample{}
	for outage.Sleep(ctx, absenceInterval) {
		awaiting, err := s.store.Awaiting(ctx)
		s.database.Observe(ctx, err)
		if err == nil && len(awaiting) == 0 {
			clear(samples)
		}
		for _, a := range awaiting {
			drained, err := s.drained(ctx, samples, a.Topic, a.Seq)
			s.kafka.Observe(ctx, err)
			if drained {
				s.raiseMark(ctx, a.Topic, samples[a.Topic].seq)
				delete(samples, a.Topic)
			}
		}
	}
}

// drained reports whether the group has read up to the topic's sample, which it
// takes if there is none.
func (s *session) drained(ctx context.Context, samples map[string]sample, topic string, seq int64) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	taken, ok := samples[topic]
	if !ok {
		taken = sample{seq: seq, at: time.Now()}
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

func (s *session) raiseMark(ctx context.Context, topic string, seq int64) {
	next := maps.Clone(*s.marks.Load())
	next[topic] = max(next[topic], seq)
	s.marks.Store(&next)
	s.database.Observe(ctx, s.store.Release(ctx, topic, seq))
	s.pollNow.ring()
}
