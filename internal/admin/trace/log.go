package trace

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/deadletter"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/topics"
)

const (
	topicsAtOnce  = 4
	progressEvery = 2000 // records
)

// readLog adds the request's events in Kafka. It stops early on learning that the id
// is an event's, whose request has another.
func (s *search) readLog(ctx context.Context) {
	if s.log == nil {
		s.gap("Kafka was not read, so only pending and parked events are found")
		return
	}
	from, to, err := s.window(ctx)
	if err != nil {
		s.gap("Kafka was not read: %v", err)
		return
	}
	var read, total int64
	sizes := map[string]int64{}
	for topic, ends := range to {
		for id, end := range ends {
			sizes[topic] += max(0, end-from[topic][id])
		}
		total += sizes[topic]
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	searched := s.correlationID
	var readers errgroup.Group
	readers.SetLimit(topicsAtOnce)
	for topic, size := range sizes {
		if size == 0 {
			continue
		}
		readers.Go(func() error {
			envelopeOf := s.readerOf(topic)
			err := s.log.Scan(ctx, topic, from[topic], to[topic], func(msg *message.Message) error {
				r := transport.Record(topic, msg)
				e := envelopeOf(r)
				s.mu.Lock()
				defer s.mu.Unlock()
				if s.addRecord(r, e); s.correlationID != searched {
					stop()
				}
				if read++; s.Progress != nil && (read%progressEvery == 0 || read == total) {
					s.Progress(read, total)
				}
				return ctx.Err()
			})
			if err != nil && ctx.Err() == nil {
				s.gap("topic %s was not read: %v", topic, err)
			}
			return nil
		})
	}
	_ = readers.Wait() // a failure is a gap, and stops no other topic
}

// window returns the offsets between which to read.
func (s *search) window(ctx context.Context) (from, to transport.Offsets, err error) {
	names, err := s.log.Topics(ctx)
	if err != nil {
		return nil, nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !s.reads(name) })
	if len(names) == 0 {
		s.gap("Kafka has no topic to read")
		return nil, nil, nil
	}
	if from, err = s.log.OffsetsAt(ctx, names, s.Since); err != nil {
		return nil, nil, err
	}
	to, err = s.log.EndOffsets(ctx, names)
	return from, to, err
}

func (s *search) reads(topic string) bool {
	source := strings.TrimSuffix(topic, topics.DLQ(""))
	if len(s.Topics) == 0 {
		return route.Matches("*", source)
	}
	return slices.ContainsFunc(s.Topics, func(name string) bool { return name == topic || route.Matches(name, source) })
}

// addRecord adds a record's event if it is the request's. The caller holds mu.
func (s *search) addRecord(r envelope.Record, e envelope.Envelope) {
	event := s.add(e, strings.TrimSuffix(r.Topic, topics.DLQ("")))
	switch group := r.Header(deadletter.HeaderGroup); {
	case event == nil:
	case !topics.IsDLQ(r.Topic):
		at := transport.Partition{Topic: r.Topic, ID: r.Partition}
		if _, seen := event.places[at]; !seen {
			event.places[at] = r.Offset
		}
	case group != "":
		died, _ := time.Parse(time.RFC3339Nano, r.Header(deadletter.HeaderTime))
		event.setOutcome(Outcome{Group: group, State: string(inboxdb.Dead), At: died, Detail: "by its copy in " + r.Topic + "; it may have been replayed since"})
	}
}

// readerOf returns what reads a topic's records as their consumers do. That ignores
// errors, since an unreadable record has an identity too.
func (s *search) readerOf(topic string) func(envelope.Record) envelope.Envelope {
	registered := route.NewSet("", 0, s.handlers)
	byCatalog := s.Read != nil && !slices.Contains(registered.Topics(), topic)
	return func(r envelope.Record) envelope.Envelope {
		if byCatalog {
			e, _ := s.Read(r)
			return e
		}
		read, _ := registered.Read(r)
		return read.Envelope
	}
}
