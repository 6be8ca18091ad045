package admin

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/monitor"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Reader reads a group's topics as the group does: with the same ids, and the same routes.
type Reader struct {
	// Sight is where the group stood when the Reader was made.
	position.Sight
	Handlers []Handler

	log     transport.Log
	set     *route.Set
	origins position.Origins
}

// Routed is a record, and what the group does with it.
type Routed struct {
	envelope.Record
	Route route.Route
	// Rewritten says that an older record may have had its offset.
	Rewritten bool
}

// Spans maps a partition to the offsets [From, To) of it to read.
type Spans map[transport.Partition]Span

// Span is offsets [From, To).
type Span struct{ From, To int64 }

// Size counts the offsets.
func (s Spans) Size() (total int64) {
	for _, span := range s {
		total += max(0, span.To-span.From)
	}
	return total
}

// Include widens a partition's span to an offset.
func (s Spans) Include(p transport.Partition, offset int64) {
	span, known := s[p]
	if !known {
		span.From = offset
	}
	s[p] = Span{min(span.From, offset), max(span.To, offset+1)}
}

// Digest stands for an event id in 12 bytes, for a reader that must remember millions.
type Digest [12]byte

// DigestOf returns an id's.
func DigestOf(id string) Digest {
	sum := sha256.Sum256([]byte(id))
	return Digest(sum[:])
}

// Identity returns what tells the record's event from others. It keeps none of the record in memory.
func (r Routed) Identity() inboxdb.Identity {
	e := admit.File("", r.Record, r.Route, "")
	return inboxdb.Identity{ID: strings.Clone(e.ID), FormerID: strings.Clone(e.FormerID), Fingerprint: e.Fingerprint}
}

// Reader returns a Reader of a group that has handlers.
func (s *Store) Reader(ctx context.Context, log transport.Log, group string) (*Reader, error) {
	handlers, err := s.Handlers(ctx, group)
	if err != nil {
		return nil, err
	}
	if len(handlers) == 0 {
		return nil, fmt.Errorf("group %s has no handlers", group)
	}
	r := &Reader{Handlers: handlers, log: log, set: setOf(group, handlers)}
	if r.Sight, err = monitor.Look(ctx, s.Viewer, log, group, r.set.Topics()); err != nil {
		return nil, fmt.Errorf("reading the group's offsets: %w", err)
	}
	r.origins, err = s.StoreOf(group).Origins(ctx)
	return r, err
}

func setOf(group string, handlers []Handler) *route.Set {
	routes := make([]route.Handler, len(handlers))
	for i, h := range handlers {
		routes[i] = h.Handler
	}
	return route.NewSet(group, 0, routes)
}

// Since returns each partition from its first record stamped at or after t, or all of it
// for the zero time.
func (r *Reader) Since(ctx context.Context, t time.Time) (Spans, error) {
	var starts transport.Offsets
	if !t.IsZero() {
		names := make([]string, len(r.Partitions))
		for i, p := range r.Partitions {
			names[i] = p.Topic
		}
		var err error
		if starts, err = r.log.OffsetsAt(ctx, route.Expand(names, nil), t); err != nil {
			return nil, fmt.Errorf("finding the offsets at %s: %w", t.Format(time.RFC3339), err)
		}
	}
	spans := Spans{}
	for _, p := range r.Partitions {
		spans[p.Partition] = Span{min(max(p.First, starts[p.Topic][p.ID]), p.End.Offset), p.End.Offset}
	}
	return spans, nil
}

// Scan passes on the records of the spans, a topic at a time.
func (r *Reader) Scan(ctx context.Context, spans Spans, each func(Routed) error) error {
	from, to := transport.Offsets{}, transport.Offsets{}
	for p, span := range spans {
		if to[p.Topic] == nil {
			from[p.Topic], to[p.Topic] = map[int32]int64{}, map[int32]int64{}
		}
		from[p.Topic][p.ID], to[p.Topic][p.ID] = span.From, span.To
	}
	for _, topic := range slices.Sorted(maps.Keys(to)) {
		err := r.log.Scan(ctx, topic, from[topic], to[topic], func(msg *message.Message) error {
			record := transport.Record(topic, msg)
			rewritten := r.origins.Identify(record, transport.TopicID(msg.Context()))
			return each(Routed{record, r.set.Route(record), rewritten})
		})
		if err != nil {
			return err
		}
	}
	return nil
}
