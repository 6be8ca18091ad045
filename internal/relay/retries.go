package relay

import (
	"context"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	maxRetryRows = 500
	// retryCost holds retries that keep failing to 500 a second, however many are due.
	retryCost     = 2 * time.Millisecond
	maxErrorBytes = 4096
	// rejectionReminder is the least time between two log lines about rejected rows.
	rejectionReminder = 30 * time.Second
)

// rowBackoff stays short because a row may have failed in an outage, after which
// work must resume within seconds.
var rowBackoff = retry.Policy{Initial: 50 * time.Millisecond, Max: 5 * time.Second}

// retries says when to look for blocked rows that are due.
type retries struct {
	dueAt     time.Time // zero if nothing is blocked
	notBefore time.Time
	loggedAt  time.Time
}

func (r *retries) expect(at time.Time) {
	if r.dueAt.IsZero() || at.Before(r.dueAt) {
		r.dueAt = at
	}
}

func (r *retries) wait(now time.Time) time.Duration {
	if r.dueAt.IsZero() {
		return idlePoll
	}
	return max(r.dueAt.Sub(now), r.notBefore.Sub(now), 0)
}

// recordOutcomes must succeed before the next read. After an error Postgres may have
// made the change or not, and both statements can be repeated.
func (r *reader) recordOutcomes(ctx context.Context) error {
	failed, mended := r.window.outcomes()
	if err := r.block(ctx, failed); err != nil {
		return err
	}
	if err := r.unblock(ctx, mended); err != nil {
		return err
	}
	for _, row := range failed {
		delete(r.scans.busy, row.Aggregate)
	}
	for _, row := range mended {
		r.scans.rewind(row.ID)
		// More may be due, and the broker is taking them.
		r.retries.notBefore = time.Time{}
	}
	r.window.recorded(len(failed), len(mended))
	r.logRejections(ctx, failed)
	return nil
}

func (r *reader) block(ctx context.Context, rows []*row) error {
	if len(rows) == 0 {
		return nil
	}
	// A failed row must be its aggregate's first. A later term would skip a sent row
	// in front of it, and go back only as far as the failure.
	if err := r.deleteOnce(ctx); err != nil {
		return err
	}
	blocked := make([]outboxdb.Blocked, len(rows))
	for i, row := range rows {
		delay := rowBackoff.Delay(row.Attempts)
		r.retries.expect(time.Now().Add(delay + activePoll))
		blocked[i] = outboxdb.Blocked{ID: row.ID, Aggregate: row.Aggregate, Failure: row.Failure, Error: errorText(row.cause), RetryIn: delay}
	}
	return r.db.Block(ctx, blocked)
}

func (t *term) unblock(ctx context.Context, rows []*row) error {
	if len(rows) == 0 {
		return nil
	}
	records := make([]outboxdb.Record, len(rows))
	for i, r := range rows {
		records[i] = r.Record
	}
	return t.db.Unblock(ctx, records)
}

func errorText(err error) string { return retry.Clip(err.Error(), maxErrorBytes) }

// loadRetries loads blocked rows that are due. Their successors stay in Postgres until
// they are through, so a retry costs the same however many wait behind it.
func (r *reader) loadRetries(ctx context.Context) error {
	if r.retries.wait(time.Now()) > 0 {
		return nil
	}
	due, err := r.db.DueRetries(ctx, maxRetryRows, readLimit.bytes)
	if err != nil {
		return err
	}
	var fresh []*row
	for _, d := range due {
		row := &row{Record: d.Record, Failure: d.Failure, blocked: true}
		switch {
		case r.window.holds(row.Aggregate): // its last retry is still under way
		case d.Gone:
			r.window.discarded(row)
			r.publishing.Observe(ctx, nil) // it may have been the only sign of an outage
		default:
			fresh = append(fresh, row)
		}
	}
	r.window.load(fresh)
	if len(due) == 0 {
		r.retries.dueAt = time.Time{} // until the next refresh or failure
	}
	pause := time.Duration(len(fresh)) * retryCost
	if len(fresh) < len(due) {
		pause = max(pause, idlePoll)
	}
	r.retries.notBefore = time.Now().Add(pause)
	return nil
}

func (r *reader) logRejections(ctx context.Context, failed []*row) {
	for _, row := range failed {
		if !row.Rejected || time.Since(r.retries.loggedAt) < rejectionReminder {
			continue
		}
		r.retries.loggedAt = time.Now()
		headers := map[string]string{}
		_ = outboxdb.DecodeHeaders(row.Headers, headers) // if they are damaged, the cause says so
		r.config.Logger.ErrorContext(ctx, `an event is rejected and holds back its aggregate; "eventctl outbox list" shows all such`,
			"event_id", headers[envelope.HeaderEventID], "correlation_id", headers[envelope.HeaderCorrelationID],
			"event_type", headers[envelope.HeaderEventType], "topic", row.Topic, "row", row.ID,
			"attempts", row.Attempts, "error", errorText(row.cause))
	}
}
