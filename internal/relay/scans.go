package relay

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/kazmaps/eventkit/internal/outboxdb"
)

var (
	// A scan advances, by up to readLimit, while it holds less than scanLimit.
	readLimit = usage{rows: 2000, bytes: 2 << 20}
	scanLimit = usage{rows: 6000, bytes: 6 << 20}
	// windowLimit is what both scans and the retries may hold together.
	windowLimit = scanLimit.times(3)
	// An aggregate that holds busySize of a full main scan moves to the busy scan.
	busySize = usage{rows: 128, bytes: 1 << 20}
)

const (
	maxBusy = 64
	// maxSpan bounds the ids that one read passes over, however many of them it skips.
	maxSpan = 20_000
)

// scans splits the aggregates between two readings of the outbox. An aggregate may move at
// one event a round trip, so a long backlog of it would fill the window and starve the
// rest; with a scan of its own it does not.
//
// Each scan has a low-water mark: every row of its aggregates up to that id has been
// loaded or is blocked. A cursor would lose late commits, and reading from the start is slow
// while an old snapshot keeps deleted rows in the index. So a mark never passes the horizon,
// and a read leaves out the ids above it that are in the window.
type scans struct {
	mainMark, busyMark int64
	busy               map[string]bool
}

// room says what may be read.
type room struct{ main, busy, retries bool }

// balance moves aggregates to the busy scan if they take much of a full main one.
func (s *scans) balance(w *window) room {
	var main, busy usage
	large := map[string]usage{}
	sent := w.measure(func(aggregate string, size usage) {
		if s.busy[aggregate] {
			busy = busy.plus(size)
			return
		}
		main = main.plus(size)
		if !size.below(busySize) {
			large[aggregate] = size
		}
	})
	if !main.below(scanLimit) {
		for aggregate, size := range large {
			if len(s.busy) == maxBusy {
				break
			}
			if len(s.busy) == 0 || s.mainMark < s.busyMark {
				s.busyMark = s.mainMark
			}
			s.busy[aggregate] = true
			main, busy = main.plus(size.times(-1)), busy.plus(size)
		}
	}
	if !main.plus(busy).plus(usage{rows: sent}).below(windowLimit) {
		return room{}
	}
	return room{main: main.below(scanLimit), busy: busy.below(scanLimit), retries: true}
}

// rewind makes the next reads take rows from id on.
func (s *scans) rewind(id int64) {
	s.mainMark, s.busyMark = min(s.mainMark, id-1), min(s.busyMark, id-1)
}

func (r *reader) readScans(ctx context.Context, room room) (progress, error) {
	s := &r.scans
	p := progress{full: !room.main || len(s.busy) > 0 && !room.busy}
	if room.main {
		found, more, err := r.scan(ctx, &s.mainMark, false)
		if err != nil {
			return p, err
		}
		p.found, p.more = found, more
	}
	if room.busy && len(s.busy) > 0 {
		found, more, err := r.scan(ctx, &s.busyMark, true)
		if err != nil {
			return p, err
		}
		if !more {
			clear(s.busy) // all their rows are loaded, so the main mark holds for them too
		}
		p.found, p.more = p.found || found, p.more || more
	}
	return p, nil
}

// scan loads rows above *mark and moves it on.
func (r *reader) scan(ctx context.Context, mark *int64, wantBusy bool) (found, more bool, err error) {
	// Above the horizon a read must take everything in one snapshot: in two, it could miss
	// a row that commits between them and yet take that row's successor.
	final := r.horizon.final
	upto := int64(math.MaxInt64)
	if final-*mark > maxSpan {
		upto = *mark + maxSpan
	}
	var (
		loaded []*row
		size   usage
	)
	wanted := outboxdb.Range{
		After: *mark, Upto: upto, Loaded: r.window.idsAbove(*mark),
		Busy: slices.AppendSeq([]string{}, maps.Keys(r.scans.busy)), WantBusy: wantBusy,
		MaxRows: readLimit.rows, MaxBytes: readLimit.bytes,
	}
	if err := r.db.Read(ctx, wanted, func(record outboxdb.Record) {
		loaded = append(loaded, &row{Record: record})
		size = size.plus(usage{1, record.Size()})
	}); err != nil {
		return false, false, err
	}
	r.window.load(loaded)

	reached := upto
	switch {
	case !size.below(readLimit):
		reached = loaded[len(loaded)-1].ID
	case len(loaded) == 0 && upto != math.MaxInt64:
		// Jump over ids that were sent long ago.
		next, err := r.db.NextID(ctx, upto, final+1)
		if err != nil {
			return false, false, err
		}
		reached = next - 1
	}
	*mark = max(*mark, min(reached, final))
	return len(loaded) > 0, reached != math.MaxInt64, nil
}
