package relay

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"
)

var (
	// A lane is read, by up to readLimit, while it holds less than laneLimit.
	readLimit = usage{rows: 2000, bytes: 2 << 20}
	laneLimit = usage{rows: 6000, bytes: 6 << 20}
	// windowLimit is what both lanes and the retries may hold together.
	windowLimit = laneLimit.times(3)
	// An aggregate that holds busySize of a full main lane moves to the busy lane.
	busySize = usage{rows: 128, bytes: 1 << 20}
)

const (
	maxBusy = 64
	// maxSpan bounds the ids that one read passes over, however many of them it skips.
	maxSpan = 20_000

	selectRows   = `SELECT * FROM {{schema}}.outbox_read($1, $2, $3, $4, $5, $6, $7, $8, $9)`
	selectNextID = `SELECT coalesce({{schema}}.outbox_next_id($1), $2)`
)

// lanes splits the aggregates between two readings of the outbox. An aggregate moves at
// one event a round trip, so a long backlog of it would fill the window and starve the
// rest; in the busy lane it does not.
//
// Each lane has a low-water mark: every row of its aggregates up to that id has been
// loaded or is blocked. A mark never passes the horizon, so it is not a cursor.
type lanes struct {
	mainMark, busyMark int64
	busy               map[string]bool
}

// room says what may be read.
type room struct{ main, busy, retries bool }

// balance moves aggregates to the busy lane if they crowd the main one.
func (l *lanes) balance(w *window) room {
	var main, busy usage
	crowding := map[string]usage{}
	sent := w.measure(func(aggregate string, size usage) {
		if l.busy[aggregate] {
			busy = busy.plus(size)
			return
		}
		main = main.plus(size)
		if !size.below(busySize) {
			crowding[aggregate] = size
		}
	})
	if !main.below(laneLimit) {
		for aggregate, size := range crowding {
			if len(l.busy) == maxBusy {
				break
			}
			if len(l.busy) == 0 || l.mainMark < l.busyMark {
				l.busyMark = l.mainMark
			}
			l.busy[aggregate] = true
			main, busy = main.plus(size.times(-1)), busy.plus(size)
		}
	}
	if !main.plus(busy).plus(usage{rows: sent}).below(windowLimit) {
		return room{}
	}
	return room{main: main.below(laneLimit), busy: busy.below(laneLimit), retries: true}
}

// rewind makes the next reads take rows from id on.
func (l *lanes) rewind(id int64) {
	l.mainMark, l.busyMark = min(l.mainMark, id-1), min(l.busyMark, id-1)
}

func (r *reader) readLanes(ctx context.Context, room room) (progress, error) {
	l := &r.lanes
	p := progress{full: !room.main || len(l.busy) > 0 && !room.busy}
	if room.main {
		found, more, err := r.readLane(ctx, &l.mainMark, false)
		if err != nil {
			return p, err
		}
		p.found, p.more = found, more
	}
	if room.busy && len(l.busy) > 0 {
		found, more, err := r.readLane(ctx, &l.busyMark, true)
		if err != nil {
			return p, err
		}
		if !more {
			clear(l.busy) // all their rows are loaded, so the main mark holds for them too
		}
		p.found, p.more = p.found || found, p.more || more
	}
	return p, nil
}

// readLane loads rows above *mark and moves it on.
func (r *reader) readLane(ctx context.Context, mark *int64, wantBusy bool) (found, more bool, err error) {
	// Above the horizon a read must take everything in one snapshot: in two, it could miss
	// a row that commits between them and yet take that row's successor.
	settled, upto := r.horizon.settled, int64(math.MaxInt64)
	if settled-*mark > maxSpan {
		upto = *mark + maxSpan
	}
	var (
		loaded []*row
		size   usage
		busy   = slices.AppendSeq([]string{}, maps.Keys(r.lanes.busy))
	)
	args := []any{r.config.Service, r.id, *mark, upto, r.window.idsAbove(*mark), busy, wantBusy, readLimit.rows, readLimit.bytes}
	var next row
	fields := next.fields()
	if err := r.query(ctx, selectRows, args, func(rows pgx.Rows) error {
		if err := rows.Scan(fields...); err != nil {
			return err
		}
		loaded, size = append(loaded, new(next)), size.plus(usage{1, next.size()})
		return nil
	}); err != nil {
		return false, false, err
	}
	r.window.load(loaded)

	reached := upto
	switch {
	case !size.below(readLimit):
		reached = loaded[len(loaded)-1].id
	case len(loaded) == 0 && upto != math.MaxInt64:
		// Jump over ids that were sent long ago.
		if err := r.query(ctx, selectNextID, []any{upto, settled + 1}, func(rows pgx.Rows) error { return rows.Scan(&reached) }); err != nil {
			return false, false, err
		}
		reached--
	}
	*mark = max(*mark, min(reached, settled))
	return len(loaded) > 0, reached != math.MaxInt64, nil
}
