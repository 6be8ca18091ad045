package console

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// audit is one database's audit, or the entries of one request with their totals.
type audit struct {
	listing[admin.AuditEntry]
	Totals []admin.Total
}

func (v audit) has(outcome string) bool {
	return slices.ContainsFunc(v.Totals, func(t admin.Total) bool { return t.Outcome == outcome })
}

// Summary gives the totals as a sentence: 70 handled, 10 died again.
func (v audit) Summary() string {
	words := map[string]string{string(inboxdb.Dead): "died again", inboxdb.Pending: "under way"}
	var parts []string
	for _, t := range v.Totals {
		parts = append(parts, display.Number(t.Events)+" "+cmp.Or(words[t.Outcome], display.Line(t.Outcome)))
	}
	return strings.Join(parts, ", ")
}

// Tone is green only once every event has ended well.
func (v audit) Tone() string {
	switch {
	case v.has(string(inboxdb.Dead)):
		return "bad"
	case v.has(inboxdb.Pending):
		return "warn"
	}
	return "good"
}

func (p *page) audit(ctx context.Context) error {
	q := p.Query
	period, err := q.period()
	before, beforeErr := q.number("before")
	first, firstErr := q.number("first")
	last, lastErr := q.number("last")
	if err := cmp.Or(err, beforeErr, firstErr, lastErr); err != nil {
		return err
	}
	p.Audit, err = gather(ctx, p, func(ctx context.Context, d *database) (v audit, err error) {
		var rows []admin.AuditEntry
		if batch := (admin.Batch{First: first, Last: last}); first > 0 {
			if v.Totals, err = d.store.BatchTotals(ctx, batch); err == nil {
				rows, err = d.store.BatchEntries(ctx, batch, q.Get("outcome"), before, p.listSize()+1)
			}
		} else {
			f := admin.AuditFilter{Group: q.text("group"), EventID: q.text("event"), BeforeID: before, Limit: p.listSize() + 1}
			if f.Since, f.Until, err = period.resolve(ctx, d); err == nil {
				rows, err = d.store.Audit(ctx, f)
			}
		}
		v.listing = cut(rows, p.listSize(), func(last admin.AuditEntry) string { return decimal(last.ID) })
		return v, err
	})
	for _, part := range p.Audit {
		// An event that is retried for hours is not worth a look every two seconds.
		if v := part.Value; v.has(inboxdb.Pending) && (len(v.Rows) == 0 || time.Since(v.Rows[0].At) < 5*time.Minute) {
			p.Refresh = pendingRefresh
		}
	}
	return err
}
