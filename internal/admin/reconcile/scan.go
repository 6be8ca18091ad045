package reconcile

import (
	"context"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// lookupSize is how many ids one statement looks up.
const lookupSize = 2000

// scan passes on the records of the spans, each with its route.
func (r *run) scan(ctx context.Context, spans map[string]span, each func(envelope.Record, route.Route) error) error {
	for _, topic := range r.judge.set.Topics() {
		s, ok := spans[topic]
		if !ok {
			continue
		}
		err := r.client.Scan(ctx, topic, s.from, s.to, func(msg *message.Message) error {
			record := transport.Record(topic, msg)
			return each(record, r.judge.set.Route(record))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// sighting is what the first reading keeps of a record until its id is looked up.
type sighting struct {
	partition
	offset    int64
	time      time.Time
	unclaimed class
}

// classify is the first reading.
func (r *run) classify(ctx context.Context, spans map[string]span, total int64) error {
	var (
		ids  []string
		seen []sighting
	)
	flush := func() error {
		if len(ids) == 0 {
			return nil
		}
		known, err := r.store.Know(ctx, r.Group, ids)
		if err != nil {
			return err
		}
		for i, s := range seen {
			c := settle(s.unclaimed, known.Statuses[i], known.Forgotten(s.time))
			id := digestOf(ids[i])
			if r.classes[id] = max(r.classes[id], c); c == missing || c == missingLesser {
				r.suspect(s)
			}
		}
		r.report.Records += int64(len(ids))
		if ids, seen = ids[:0], seen[:0]; r.Progress != nil {
			r.Progress(r.report.Records, total)
		}
		return nil
	}
	err := r.scan(ctx, spans, func(record envelope.Record, rt route.Route) error {
		ids = append(ids, strings.Clone(rt.Envelope.ID)) // or it would keep all the record's headers in memory
		seen = append(seen, sighting{partition{record.Topic, record.Partition}, record.Offset, earliest(record, rt.Envelope), r.judge.unclaimed(record, rt)})
		if len(ids) < lookupSize {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

func (r *run) suspect(s sighting) {
	if _, ok := r.suspects[s.topic]; !ok {
		r.suspects[s.topic] = newSpan()
	}
	in := r.suspects[s.topic]
	if _, ok := in.from[s.id]; !ok {
		in.from[s.id] = s.offset
	}
	in.to[s.id] = s.offset + 1
}

// revisit is the second reading, which reports and repairs the missing events.
func (r *run) revisit(ctx context.Context) error {
	var page []admin.Missed
	err := r.scan(ctx, r.suspects, func(record envelope.Record, rt route.Route) error {
		id := digestOf(rt.Envelope.ID)
		// Of an event in several versions, the consumer would have run the highest.
		c := r.classes[id]
		if c != missing && c != missingLesser || r.judge.unclaimed(record, rt) != c {
			return nil
		}
		r.classes[id] = reported
		m := admin.Missed{Event: file(r.Group, record, rt), Time: earliest(record, rt.Envelope)}
		if page = append(page, m); len(page) < admin.MaxLocks {
			return nil
		}
		full := page
		page = nil
		return r.confirm(ctx, full)
	})
	if err != nil || len(page) == 0 {
		return err
	}
	return r.confirm(ctx, page)
}

// confirm looks at missing events again, under their locks if it is to repair them.
func (r *run) confirm(ctx context.Context, page []admin.Missed) (err error) {
	var known admin.Knowledge
	if r.Repair {
		known, err = r.store.Repair(ctx, r.action(), page)
	} else {
		ids := make([]string, len(page))
		for i, m := range page {
			ids[i] = m.ID
		}
		known, err = r.store.Know(ctx, r.Group, ids)
	}
	if err != nil {
		return err
	}
	for i, m := range page {
		c := max(reported, settle(missing, known.Statuses[i], known.Forgotten(m.Time)))
		if r.classes[digestOf(m.ID)] = c; c != reported {
			continue
		}
		if r.Repair {
			r.report.Repaired++
		}
		if r.Missing != nil {
			r.Missing(Missing{m.ID, m.Type, m.Record.Topic, m.Record.Partition, m.Record.Offset, m.Record.Time, r.Repair})
		}
	}
	return nil
}
