package console

import (
	"context"
	"slices"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/outboxdb"
)

// found is where an id or a key is known.
type found struct {
	ID string
	// Parts are the databases that know it.
	Parts []part[finds]
}

// finds is one database's share of found.
type finds struct {
	admin.Found
	Rows []outboxRow
}

// Full is the length of a list that may go on.
func (*found) Full() int { return fullList }

// Traceable is false for an aggregate's id or a schedule's key, which is of no one request.
func (f *found) Traceable() bool {
	return len(f.Parts) == 0 || slices.ContainsFunc(f.Parts, func(in part[finds]) bool { return in.Value.nameARequest(f.ID) })
}

func (f finds) nameARequest(id string) bool {
	return len(f.Claims) > 0 ||
		slices.ContainsFunc(f.Outbox, func(r outboxdb.Row) bool { return id == r.EventID || id == r.CorrelationID }) ||
		slices.ContainsFunc(f.Scheduled, func(s outboxdb.Scheduled) bool { return id == s.EventID || id == s.CorrelationID }) ||
		slices.ContainsFunc(f.Parked, func(l admin.Letter) bool { return id == l.ID || id == l.CorrelationID }) ||
		slices.ContainsFunc(f.Audit, func(e admin.AuditEntry) bool { return id == e.EventID || id == e.CorrelationID })
}

func (p *page) search(ctx context.Context) error {
	id := p.Query.text("q")
	if id == "" {
		return nil
	}
	return p.find(ctx, id)
}

func (p *page) find(ctx context.Context, id string) error {
	p.Title = id
	p.template = "found.html"
	p.Notices = nil
	parts, err := gather(ctx, p, func(ctx context.Context, d *database) (f finds, err error) {
		if f.Found, err = d.store.Find(ctx, id); err != nil {
			return f, err
		}
		f.Rows, err = p.explainRows(ctx, d, f.Outbox)
		return f, err
	})
	p.Found = &found{id, slices.DeleteFunc(parts, func(in part[finds]) bool { return in.Value.Empty() })}
	return err
}
