package admin

import (
	"context"

	"github.com/kazmaps/eventkit/internal/consume/admit"
)

const recordsAPage = 2000

// forgetting finds the claims that a reset forgets: those of the events whose first record is in its spans.
type forgetting struct {
	*reset
	// seen has the fingerprint of the first record with each id.
	seen        map[Digest]admit.Fingerprint
	read, total int64
	page        []string
}

// forgetClaims forgets the claims, or in a dry run only counts them. The spans reach to the ends,
// since a claim is written before its offset is committed.
func (r *reset) forgetClaims(ctx context.Context) error {
	earlier := Spans{}
	for _, p := range r.reader.Partitions {
		earlier[p.Partition] = Span{p.First, r.spans[p.Partition].From}
	}
	f := &forgetting{reset: r, seen: map[Digest]admit.Fingerprint{}, total: earlier.Size() + r.spans.Size()}
	err := r.reader.Scan(ctx, earlier, func(record Routed) error {
		f.see(record)
		return nil
	})
	if err != nil {
		return err
	}
	err = r.reader.Scan(ctx, r.spans, func(record Routed) error {
		r.result.Records++
		f.page = append(f.page, f.see(record)...)
		if r.result.Records%recordsAPage != 0 {
			return nil
		}
		return f.flush(ctx)
	})
	if err != nil {
		return err
	}
	return f.flush(ctx)
}

// see returns the ids under which a record's event may have a claim, unless the record is a repeat.
func (f *forgetting) see(record Routed) (ids []string) {
	if f.read++; f.read%recordsAPage == 0 && f.Progress != nil {
		f.Progress(f.read, f.total)
	}
	// A record that the group skips would not bring its claim back, and may be a copy for another group.
	if record.Route.Skip {
		return nil
	}
	e := record.Identity()
	first, taken := f.seen[DigestOf(e.ID)]
	if !taken {
		f.seen[DigestOf(e.ID)] = e.Fingerprint
		return nonEmpty(e.ID, e.FormerID)
	}
	if !first.Differs(e.Fingerprint) {
		return nil
	}
	// Two events have this id, and the group may have read either one first.
	for _, fingerprint := range []admit.Fingerprint{first, e.Fingerprint} {
		id := admit.ClashID(e.ID, fingerprint)
		if _, repeat := f.seen[DigestOf(id)]; !repeat {
			f.seen[DigestOf(id)] = fingerprint
			ids = append(ids, id)
		}
	}
	return ids
}

func nonEmpty(id, formerID string) []string {
	if formerID == "" {
		return []string{id}
	}
	return []string{id, formerID}
}

func (f *forgetting) flush(ctx context.Context) error {
	ids := f.page
	f.page = nil
	if len(ids) == 0 {
		return nil
	}
	counts, err := f.store.CountClaims(ctx, f.Group, ids, f.To)
	if err == nil && !f.DryRun {
		err = f.store.operator.ForgetClaims(ctx, f.Group, ids, f.To)
	}
	if err != nil {
		return err
	}
	f.result.Forgotten += counts.Forgotten
	f.result.Discarded += counts.Discarded
	return nil
}
