package relay

import (
	"context"
	"errors"
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	outagePause = 250 * time.Millisecond
	// patientAttempts is how often a row may fail in the window while others get through.
	patientAttempts = 3
)

// errBehind is the result of a row of a run after one that failed. It just stays in its chain.
var errBehind = errors.New("an earlier event of its aggregate was not sent")

// remedy is what to do with a row that was not acknowledged.
type remedy int

const (
	// sendAgain keeps the row in the window: the broker is down.
	sendAgain remedy = iota
	// setAside blocks the row's aggregate, without blaming the row.
	setAside
	// reject blocks the row's aggregate, and tells operators.
	reject
)

// chooseRemedy decides on a failure. classifies says that the publisher marks its rejections, and
// othersPassed that the broker has taken some record since this row last failed. An error
// of any other publisher may be the row's fault, so the row must get out of the way at once.
func chooseRemedy(r *row, err error, classifies, othersPassed bool) remedy {
	switch {
	case transport.Rejected(err):
		return reject
	case errors.Is(err, transport.ErrNoLeader):
		// At once: kept in the window, such rows would fill it and hold up the other partitions.
		return setAside
	case classifies && (r.blocked || othersPassed && r.Attempts >= patientAttempts):
		return setAside
	case classifies:
		return sendAgain
	case r.Rejected || othersPassed && r.Attempts > 0:
		return reject
	default:
		return setAside
	}
}

// send is the loop of one sender.
func (t *term) send(ctx, work context.Context) {
	for ctx.Err() == nil {
		rows := t.window.take(t.sender.batchRows)
		if len(rows) == 0 {
			select {
			case <-ctx.Done():
			case <-t.window.hasReady:
			}
			continue
		}
		// After a freeze this goroutine may run before the timer that ends the term.
		if time.Now().After(*t.sendUntil.Load()) {
			t.end(errLeaseExpired)
			return
		}
		results := t.publish(work, t.db.Identity, rows)
		acknowledged := make([]*row, 0, len(rows))
		for i, r := range rows {
			if results[i] == nil {
				acknowledged = append(acknowledged, r)
			}
		}
		lastSuccess := t.window.acknowledge(acknowledged)
		if len(acknowledged) > 0 {
			t.publishing.Observe(ctx, nil)
		}
		if len(acknowledged) < len(rows) && ctx.Err() == nil {
			t.handleFailures(ctx, rows, results, lastSuccess)
		}
	}
}

func (t *term) handleFailures(ctx context.Context, rows []*row, results []error, lastSuccess time.Time) {
	var (
		again         []*row
		answered      bool // the broker took something, or named a record or a partition as the trouble
		down, offline error
	)
	// All of them before any is handed on, since another sender may take it at once.
	var refused bool // the broker said no to this row, or to the one that it was behind
	for i, r := range rows {
		if results[i] == nil {
			continue
		}
		if !errors.Is(results[i], errBehind) {
			refused = transport.Rejected(results[i])
		}
		r.follows = false
		r.MayHaveArrived = r.MayHaveArrived || !refused
	}
	for i, r := range rows {
		err := results[i]
		if errors.Is(err, transport.ErrNoLeader) {
			offline = err
		}
		answered = answered || err == nil || offline != nil || transport.Rejected(err)
		if err == nil || errors.Is(err, errBehind) {
			continue
		}
		v := chooseRemedy(r, err, t.sender.batch != nil, lastSuccess.After(r.FailedAt))
		r.Attempts++
		r.FailedAt = time.Now()
		r.cause = err
		r.Rejected = v == reject
		if v != reject {
			down = err
		}
		if v == sendAgain {
			again = append(again, r)
		} else {
			t.window.fail(r)
		}
	}
	if offline != nil {
		t.offline.Observe(ctx, offline)
	}
	switch {
	case answered:
		t.publishing.Observe(ctx, nil)
	case down != nil:
		t.publishing.Observe(ctx, down)
	}
	if !answered && len(again) > 0 {
		retry.Sleep(ctx, outagePause)
	}
	t.window.putBack(again)
}
