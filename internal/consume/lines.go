package consume

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/consume/dispatch"
	"github.com/kazmaps/eventkit/internal/consume/gate"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// dispatcher is the process's, since its consumers share pools and limits.
var dispatcher dispatch.Dispatcher[*lease]

// line is a handler with all that decides when it is called.
type line struct {
	*dispatch.Line[*lease]
	// name is the handler's key, as queues have it.
	name    string
	handler *handler.Handler
	gate    *gate.Gate
}

func (l *line) gateState() gate.State { return l.gate.State(l.handler.Key) }

// lines are those of one consumer. They are safe for concurrent use, except that calls of add must not overlap.
type lines struct {
	store *inboxdb.Store
	// A transactional call takes one of each.
	workers, poolSlots *dispatch.Slots
	// connections is borrowed from by those that hold a connection outside any line: Complete and the middleware.
	connections *dispatch.Line[*lease]
	// chains says whether one connection may serve several transactions in a row. Not if the
	// pool has a hook that expects to run between two uses.
	chains bool

	// list is replaced, never changed.
	list atomic.Pointer[[]*line]
}

func newLines(store *inboxdb.Store, pool *pgxpool.Pool, concurrency int) *lines {
	ls := &lines{store: store, workers: dispatch.Fair(concurrency), poolSlots: slotsOf(pool), chains: pool.Config().AfterRelease == nil}
	ls.connections = dispatcher.NewLine(dispatch.Config{Slots: []*dispatch.Slots{ls.poolSlots}, Yields: true})
	ls.list.Store(new([]*line))
	return ls
}

// add gives each handler a line. They have the same Limits.
func (ls *lines) add(handlers []*handler.Handler) {
	first := handlers[0]
	var slots []*dispatch.Slots
	if first.Concurrency > 0 {
		slots = append(slots, dispatch.Limit(first.Concurrency))
	}
	if first.Job == nil {
		slots = append(slots, ls.workers, ls.poolSlots)
	}
	g := ls.gateOf(first.Rate)
	next := slices.Clone(ls.all())
	for _, h := range handlers {
		next = append(next, newLine(h, g, slots))
	}
	ls.list.Store(&next)
}

func newLine(h *handler.Handler, g *gate.Gate, slots []*dispatch.Slots) *line {
	size := max(1, h.BatchSize, h.Coalesce)
	if h.Rate.Calls > 0 {
		size = max(1, h.BatchSize) // each call needs its own permit
	}
	l := &line{name: h.Key.String(), handler: h, gate: g}
	l.Line = dispatcher.NewLine(dispatch.Config{
		Slots: slots, Yields: h.Concurrency == 0,
		Size: size, Batch: h.BatchSize > 0, Linger: h.Linger,
		OpensAt: func() time.Time { return l.gateState().OpensAt },
	})
	return l
}

// gateOf returns the one gate of a limit.
func (ls *lines) gateOf(rate inboxdb.Rate) *gate.Gate {
	for _, l := range ls.all() {
		if l.handler.Rate.Limit == rate.Limit {
			return l.gate
		}
	}
	return gate.New(ls.store, rate)
}

// unrouted returns a line for the events that have no handler, as after a replay of a record that
// none could read. Its workers only route them again, so it has no function and is never held.
func (ls *lines) unrouted() *line {
	return newLine(&handler.Handler{}, gate.New(ls.store, inboxdb.Rate{}), []*dispatch.Slots{dispatch.Limit(4)})
}

func (ls *lines) all() []*line { return *ls.list.Load() }

// find returns nil for a handler that only other replicas have.
func (ls *lines) find(key route.Key) *line {
	all := ls.all()
	if at := slices.IndexFunc(all, func(l *line) bool { return l.handler.Key == key }); at >= 0 {
		return all[at]
	}
	return nil
}

// learn tells the gates of the group's holds, which were asked for at readAt.
func (ls *lines) learn(holds []inboxdb.Hold, readAt time.Time) {
	for _, l := range ls.all() {
		l.gate.Learn(holds, readAt)
	}
}

// holds says what holds one of this replica's handlers.
func (ls *lines) holds(key route.Key) (paused, outage bool) {
	l := ls.find(key)
	if l == nil {
		return false, false
	}
	state := l.gateState()
	return state.Paused, state.Outage
}

// pools maps a weak pointer to a pool to the slots of its connections.
var pools sync.Map

// slotsOf leaves one connection free, so that handlers which use the pool besides their
// transaction cannot deadlock, and our own statements and the relay keep running.
func slotsOf(pool *pgxpool.Pool) *dispatch.Slots {
	key := weak.Make(pool)
	found, existed := pools.LoadOrStore(key, dispatch.Fair(max(1, int(pool.Stat().MaxConns())-1)))
	if !existed {
		runtime.AddCleanup(pool, func(key weak.Pointer[pgxpool.Pool]) { pools.Delete(key) }, key)
	}
	slots, _ := found.(*dispatch.Slots)
	return slots
}
