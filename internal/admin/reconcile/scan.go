package reconcile

import (
	"context"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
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
		ids  []inboxdb.Identity
		seen []sighting
	)
	total := spans.Size()
	flush := func() error {
		if len(ids) == 0 {
			return nil
		}
		known, err := r.store.Know(ctx, r.Group, ids)
		if err != nil {
			return err
		}
		for i, s := range seen {
			r.note(s, idOf(ids[i], known.Events[i]), withStatus(s.unclaimed, known.Events[i].Status, known.Forgotten(s.time)))
		}
		r.report.Records += int64(len(ids))
		if ids, seen = ids[:0], seen[:0]; r.Progress != nil {
			r.Progress(r.report.Records, total)
		}
		return nil
	}
	err := r.reader.Scan(ctx, spans, func(record admin.Routed) error {
		ids = append(ids, record.Identity())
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

// idOf is the id under which an event is counted. One that clashes with another has its own.
func idOf(e inboxdb.Identity, known inboxdb.KnownAs) string {
	if known.ID == e.FormerID {
		return e.ID
	}
	return known.ID
}

// key finds an event among the classes of the first reading.
func (r *run) key(e admit.Event) admin.Digest {
	own := admin.DigestOf(admit.ClashID(e.ID, e.Fingerprint))
	if _, clashes := r.classes[own]; clashes {
		return own
	}
	return admin.DigestOf(e.ID)
}

// note counts one record of an event.
func (r *run) note(s sighting, id string, c class) {
	key := admin.DigestOf(id)
	r.classes[key] = max(r.classes[key], c)
	switch c {
	case missing, missingLesser:
		r.suspects.Include(s.partition, s.offset)
	case forgotten, beforeAdoption, notReached:
		r.repairable = slices.DeleteFunc(r.repairable, func(l admin.Loss) bool {
			return l.Topic == s.partition.Topic && l.Partition == s.partition.ID && l.From <= s.offset && s.offset < l.To
		})
	default:
	}
}

// revisit is the second reading, which reports and repairs the missing events.
func (r *run) revisit(ctx context.Context) error {
	var page []inboxdb.Missed
	err := r.reader.Scan(ctx, r.suspects, func(record admin.Routed) error {
		e := r.file(record)
		id := r.key(e)
		// Of an event in several versions, the consumer would have run the highest.
		c := r.classes[id]
		if c != missing && c != missingLesser || r.unclaimed(record) != c {
			return nil
		}
		r.classes[id] = reported
		if page = append(page, inboxdb.Missed{Event: e, Time: earliest(record)}); len(page) < admin.PageAggregates {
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
func (r *run) confirm(ctx context.Context, page []inboxdb.Missed) (err error) {
	var known inboxdb.Knowledge
	if r.Repair {
		known, err = r.store.Repair(ctx, r.action(), page)
	} else {
		known, err = r.store.Know(ctx, r.Group, inboxdb.Identities(page))
	}
	if err != nil {
		return err
	}
	for i, m := range page {
		c := max(reported, withStatus(missing, known.Events[i].Status, known.Forgotten(m.Time)))
		if c != reported {
			r.classes[r.key(m.Event)] = c
			continue
		}
		if r.Repair {
			r.report.Repaired++
		}
		if r.Missing != nil {
			r.Missing(Missing{known.Events[i].ID, m.Type, m.Record.Topic, m.Record.Partition, m.Record.Offset, m.Record.Time, r.Repair})
		}
	}
	return nil
}

// file finds a record's aggregate as the consumer would, so that a repair keeps its order.
func (r *run) file(record admin.Routed) admit.Event {
	rt, aggregate := record.Route, ""
	if rt.Err == nil && rt.Envelope.AggregateID == "" {
		aggregate = r.Catalog.Aggregate(rt.Handler, record.Record)
	}
	e := admit.File(r.Group, record.Record, rt, aggregate)
	if aggregate == "" && rt.Handler.Type != route.AnyType {
		e.Undecoded(r.Group)
	}
	return e
}
