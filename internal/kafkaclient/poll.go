package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	fetchBytes          = 2 << 20
	partitionFetchBytes = 512 << 10

	// Partitions with a backlog share bufferBytes, each between the least and the most.
	bufferBytes      = 6 << 20
	leastBufferBytes = 64 << 10
	mostBufferBytes  = 2 << 20
	// A pause takes effect only after a fetch, so many partitions, or records that inflate
	// greatly, overshoot. Beyond overshootBytes the excess is dropped and fetched again later.
	overshootBytes = 20 << 20
)

// poll moves fetched records to the partitions' buffers. It never waits for a reader.
func (s *Subscriber) poll() {
	for s.ctx.Err() == nil {
		// The timeout brings another try for a partition that could not be put back in range.
		ctx, cancel := context.WithTimeout(s.ctx, time.Second)
		fetches := s.kgo.PollFetches(ctx)
		cancel()
		s.inflater.spent.Store(0)
		assigned := s.assigned()
		// Failures go first: a truncation may be listed after the records that follow it.
		fetches.EachError(func(topic string, id int32, err error) { s.fetchFailed(assigned[place{topic, id}], topic, err) })
		for _, fetch := range fetches {
			for _, t := range fetch.Topics {
				id := topicID(t.TopicID).String()
				for _, got := range t.Partitions {
					switch p := assigned[place{t.Topic, got.Partition}]; {
					case p == nil || len(got.Records) == 0:
					case id != "" && id != p.topicID:
						p.sub.replaced.Wake()
					default:
						p.add(got.Records)
					}
				}
			}
		}
		s.regulate(assigned)
		s.kgo.AllowRebalance()
	}
}

func (s *Subscriber) fetchFailed(p *partition, topic string, err error) {
	loss, truncated := errors.AsType[*kgo.ErrDataLoss](err)
	_, ofGroup := errors.AsType[*kgo.ErrGroupSession](err)
	switch {
	case ofGroup || isAny(err, errInflated, context.Canceled, context.DeadlineExceeded, kgo.ErrClientClosed):
	case p != nil && truncated:
		p.jump(transport.Truncated, loss.ConsumedTo, position{Offset: loss.ResetTo, Epoch: loss.ResetToEpoch})
	case p != nil && errors.Is(err, kerr.OffsetOutOfRange):
		p.outOfRange = true
	case p != nil && errors.Is(err, kerr.UnknownTopicID):
		p.sub.replaced.Wake()
	default:
		s.fetchFailure.Store(&failure{fmt.Errorf("topic %q: %w", topic, err), time.Now()})
	}
}

// jump makes the partition go on at another position, after the gap has been reported.
func (p *partition) jump(cause transport.GapCause, from int64, to position) {
	e := entry{after: to, marker: true}
	if from >= 0 {
		e.gap = &transport.Gap{Topic: p.topic, Partition: p.id, From: from, To: to.Offset, Cause: cause, TopicID: p.topicID, NewTopicID: p.topicID}
	}
	p.append(e)
	p.outOfRange = false
	p.misplaced = true
}

// regulate keeps the buffers within their bounds, and franz-go at the place where each ends.
func (s *Subscriber) regulate(assigned map[place]*partition) {
	var total, backlogs int64
	for _, p := range assigned {
		if p.outOfRange {
			s.returnToLog(p)
		}
		if bytes, _ := p.state(); bytes > 0 {
			total += bytes
			backlogs++
		}
	}
	share := min(max(bufferBytes/max(backlogs, 1), leastBufferBytes), mostBufferBytes)
	seeks := map[string]map[int32]position{}
	for _, p := range assigned {
		p.limit(share)
		if trimmed := total > overshootBytes && p.trim(share); trimmed || p.misplaced {
			_, fetched := p.state()
			put(seeks, p.topic, p.id, fetched)
			p.misplaced = false
			p.outOfRange = false
		}
	}
	s.kgo.SetOffsets(seeks)
}

// returnToLog goes on at the oldest record, so that nothing that is left is skipped.
func (s *Subscriber) returnToLog(p *partition) {
	ctx, cancel := context.WithTimeout(s.ctx, s.client.config.RequestTimeout)
	defer cancel()
	home, err := s.client.locate(ctx, transport.Partition{Topic: p.topic, ID: p.id})
	var first int64
	if err == nil {
		first, err = s.client.firstOffset(ctx, home)
	}
	switch _, from := p.state(); {
	case err != nil:
		s.fetchFailure.Store(&failure{inPartition(p.topic, p.id, err), time.Now()})
	case home.topicID.String() != p.topicID:
		p.sub.replaced.Wake()
	case from.Offset < first:
		p.jump(transport.Expired, from.Offset, position{Offset: first, Epoch: -1})
	default:
		p.jump(transport.Truncated, from.Offset, position{Offset: first, Epoch: -1})
	}
}
