package reconcile

import (
	"context"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// lookupSize is how many ids one statement looks up.
const lookupSize = 2000

// sighting is what the first reading keeps of a record until its id is looked up.
type sighting struct {
	partition transport.Partition
	offset    int64
	time      time.Time
	unclaimed class
}

// classify is the first reading.
func (r *run) classify(ctx context.Context, spans admin.Spans) error {
	var (
		ids  []admin.Identity
		seen []sighting
	)
	total := spans.Size()
	flush := func() error {
		if len(ids) == 0 {
			return nil
		}
		known, err := r.store.KnowEither(ctx, r.Group, ids)
		if err != nil {
			return err
		}
		for i, s := range seen {
			c := withStatus(s.unclaimed, known.Statuses[i], known.Forgotten(s.time))
			id := digestOf(ids[i].ID)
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
	err := r.reader.Scan(ctx, spans, func(record admin.Routed) error {
		// Uncloned, an id would keep all the record's headers in memory.
		ids = append(ids, admin.Identity{ID: strings.Clone(record.Route.Envelope.ID), FormerID: strings.Clone(record.Route.FormerID)})
		seen = append(seen, sighting{partitionOf(record.Record), record.Offset, earliest(record), r.unclaimed(record)})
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
	span, known := r.suspects[s.partition]
	if !known {
		span.From = s.offset
	}
	span.To = s.offset + 1
	r.suspects[s.partition] = span
}

// revisit is the second reading, which reports and repairs the missing events.
func (r *run) revisit(ctx context.Context) error {
	var page []admin.Missed
	err := r.reader.Scan(ctx, r.suspects, func(record admin.Routed) error {
		id := digestOf(record.Route.Envelope.ID)
		// Of an event in several versions, the consumer would have run the highest.
		c := r.classes[id]
		if c != missing && c != missingLesser || r.unclaimed(record) != c {
			return nil
		}
		r.classes[id] = reported
		m := admin.Missed{Event: r.file(record), FormerID: record.Route.FormerID, Time: earliest(record)}
		if page = append(page, m); len(page) < park.MaxLocks {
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
		known, err = r.store.KnowEither(ctx, r.Group, admin.Identities(page))
	}
	if err != nil {
		return err
	}
	for i, m := range page {
		c := max(reported, withStatus(missing, known.Statuses[i], known.Forgotten(m.Time)))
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

// file finds a record's aggregate as the consumer would, so that a repair keeps its order.
func (r *run) file(record admin.Routed) park.Event {
	rt, aggregate := record.Route, ""
	if rt.Err == nil && rt.Envelope.AggregateID == "" {
		aggregate = r.Catalog.Aggregate(rt.Handler, record.Record)
	}
	e := park.File(r.Group, record.Record, rt, aggregate)
	if aggregate == "" && rt.Handler.Type != route.AnyType {
		e.Undecoded(r.Group)
	}
	return e
}
