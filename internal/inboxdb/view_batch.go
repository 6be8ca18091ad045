package inboxdb

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/schema/query"
)

// Batch is the audit entries of one request: those from First to Last with the action,
// the group, the actor and the reason of the first. The zero value is empty.
type Batch struct{ First, Last int64 }

// With returns b extended to an entry.
func (b Batch) With(auditID int64) Batch {
	if b.First == 0 {
		return Batch{auditID, auditID}
	}
	return Batch{min(b.First, auditID), max(b.Last, auditID)}
}

// Total is how many of a Batch's entries have one outcome.
type Total struct {
	Outcome string
	Events  int64
}

const (
	inBatch = `id BETWEEN $1 AND $2 AND (action, group_name, actor, reason) = (SELECT action, group_name, actor, reason FROM {{schema}}.audit WHERE id = $1)`
	// The order is that of the sentence "70 handled, 10 died again, 2 under way".
	batchTotalsSQL = `SELECT outcome, count(*) FROM {{schema}}.audit_trail WHERE ` + inBatch + ` GROUP BY 1
		ORDER BY array_position(ARRAY['handled', 'skipped', 'discarded', 'dead'], outcome), 1`

	sameRequest   = `action = $1 AND group_name = $2 AND actor = $3 AND reason = $4`
	batchAfterSQL = `SELECT coalesce(min(id), 0), coalesce(max(id), 0), count(*) FROM {{schema}}.audit WHERE ` + sameRequest + ` AND id > $5`
	repeatSQL     = `SELECT coalesce(max(id), 0) FROM {{schema}}.audit WHERE ` + sameRequest + ` AND event_id = $5 AND at > now() - interval '10 minutes'`
)

// BatchTotals counts a batch's entries by outcome.
func (v *Viewer) BatchTotals(ctx context.Context, b Batch) ([]Total, error) {
	return read(ctx, v, pgx.RowToStructByPos[Total], batchTotalsSQL, b.First, b.Last)
}

// BatchEntries returns a page of a batch's entries, newest first: those with an outcome, or all for "".
func (v *Viewer) BatchEntries(ctx context.Context, b Batch, outcome string, beforeID int64, limit int) ([]AuditEntry, error) {
	where := query.NewWhere(inBatch, b.First, b.Last)
	where.AddText("outcome = ?", outcome)
	if beforeID > 0 {
		where.Add("id < ?", beforeID)
	}
	return v.auditEntries(ctx, where, limit)
}

// LastAuditID is the id of the newest entry, or 0.
func (v *Viewer) LastAuditID(ctx context.Context) (int64, error) {
	return only(read(ctx, v, pgx.RowTo[int64], `SELECT coalesce(max(id), 0) FROM {{schema}}.audit`))
}

// BatchAfter returns what a request has done since an entry, however often it was sent,
// and to how many events.
func (v *Viewer) BatchAfter(ctx context.Context, action string, a Action, auditID int64) (b Batch, events int64, err error) {
	err = readEach(ctx, v, func(row pgx.CollectableRow) error {
		return row.Scan(&b.First, &b.Last, &events)
	}, batchAfterSQL, action, a.Group, a.Actor, a.Reason, auditID)
	return b, events, err
}

// Repeat returns the entry of the same request for one event, if it was just carried out, and otherwise 0.
func (v *Viewer) Repeat(ctx context.Context, action string, a Action, eventID string) (auditID int64, err error) {
	return only(read(ctx, v, pgx.RowTo[int64], repeatSQL, action, a.Group, a.Actor, a.Reason, query.Sendable(eventID)))
}
