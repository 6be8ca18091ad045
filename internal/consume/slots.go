package consume

import (
	"runtime"
	"sync"
	"time"
	"weak"

	"github.com/jackc/pgx/v5/pgxpool"
)

// slots are things that handlers take in turn: a consumer's workers, or a pool's connections.
type slots struct{ size, taken int }

// freeFor returns how many a handler may take. One that has some already leaves one for each
// idle handler, up to a quarter, so that calls which hang can never hold them all.
func (s slots) freeFor(sh *share, idleRivals func() int) int {
	free, most := s.size-s.taken, max(1, (s.size+1)/4)
	if sh.running == 0 || sh.Concurrency > 0 || free > most {
		return free
	}
	return free - min(most, idleRivals())
}

// poolSlots is what the consumers on one pool share. Its lock guards their schedulers too.
type poolSlots struct {
	mu sync.Mutex
	// connections leaves one free, so that handlers which use the pool besides their
	// transaction cannot deadlock, and our own statements and the relay keep running.
	connections slots
	schedulers  []*scheduler // those in use
	// clock is the busy time of the share that had the last turn. A share that has been idle
	// catches up to it, so it cannot save up a claim to the workers.
	clock time.Duration
}

// pools maps a weak pointer to a pool to its poolSlots.
var pools sync.Map

func sharedBy(pool *pgxpool.Pool) *poolSlots {
	key := weak.Make(pool)
	found, existed := pools.LoadOrStore(key, &poolSlots{connections: slots{size: max(1, int(pool.Stat().MaxConns())-1)}})
	if !existed {
		runtime.AddCleanup(pool, func(key weak.Pointer[pgxpool.Pool]) { pools.Delete(key) }, key)
	}
	shared, _ := found.(*poolSlots)
	return shared
}

// serve notes that the share gets a turn.
func (p *poolSlots) serve(sh *share) {
	p.clock = max(p.clock, sh.busy)
	sh.busy = p.clock
}

// idleRivals counts the pool's handlers that may need a connection, and have none.
func (p *poolSlots) idleRivals() (n int) {
	for _, s := range p.schedulers {
		n += s.idleRivals()
		if s.hasJobs && s.guests.running == 0 {
			n++ // for Complete
		}
	}
	return n
}

// shareKind says what the turns of a share occupy.
type shareKind int

const (
	// inTransaction takes a worker and a connection for the whole turn.
	inTransaction shareKind = iota
	// asGuest takes a connection, on its caller's goroutine.
	asGuest
	// asClerk makes a short pass on the connection that is left free, one at a time.
	asClerk
	// asJob is asClerk, and the jobs that it starts go on after it.
	asJob
)

// share is the permits of one registration. The scheduler's lock guards it.
type share struct {
	Limits
	kind      shareKind
	queues    []*readyQueue
	borrowers []chan struct{}

	running int
	busy    time.Duration // how long its turns have taken
	slow    bool          // the last took longer than an event may wait in memory

	// Postgres grants a rate's and a probe's permits. These spare asking in vain.
	asking    bool
	notBefore time.Time
	lateness  time.Duration // from asking to calling, lately

	held        bool // by an outage
	heldChanged time.Time
	probeAt     time.Time
	probing     bool
	// unavailableFor is the event of the last call, if that said that the dependency is down.
	unavailableFor string
}

// before reports whether sh has a better claim than other to the next turn.
func (sh *share) before(other *share) bool {
	if a, b := sh.slotsTaken(), other.slotsTaken(); a != b {
		return a < b
	}
	return sh.busy < other.busy
}

func (sh *share) slotsTaken() int {
	if sh.kind == asJob {
		return 0
	}
	return sh.running
}

// opensAt is when it is next worth asking for a permit.
func (sh *share) opensAt() time.Time {
	if sh.held && sh.probeAt.After(sh.notBefore) {
		return sh.probeAt
	}
	return sh.notBefore
}
