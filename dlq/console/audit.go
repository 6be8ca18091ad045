package console

import (
	"cmp"
	"context"

	"github.com/kazmaps/eventkit/internal/admin"
)

func (p *page) audit(ctx context.Context) error {
	q := p.Query
	period, err := q.period()
	before, beforeErr := q.number("before")
	if err := cmp.Or(err, beforeErr); err != nil {
		return err
	}
	p.Audit, err = gather(ctx, p, func(ctx context.Context, d *database) (none listing[admin.AuditEntry], err error) {
		f := admin.AuditFilter{Group: q.text("group"), EventID: q.text("event"), BeforeID: before, Limit: p.listSize() + 1}
		if f.Since, f.Until, err = period.resolve(ctx, d); err != nil {
			return none, err
		}
		rows, err := d.store.Audit(ctx, f)
		return cut(rows, p.listSize(), func(last admin.AuditEntry) string { return decimal(last.ID) }), err
	})
	return err
}
