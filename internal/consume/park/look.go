package park

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/wire/order"
)

const (
	factsSQL      = `SELECT {{schema}}.inbox_facts($1, $2, $3, $4, $5)`
	neighboursSQL = `SELECT * FROM {{schema}}.inbox_neighbours($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)`
	cycleSQL      = `SELECT {{schema}}.inbox_cycle($1, $2, $3, $4, $5)`
	historySQL    = `SELECT * FROM {{schema}}.inbox_history($1, $2, $3)`
)

// Question is what Look is to lock and look up.
type Question struct {
	LockIDs []int64
	Probed  []int64 // those of which to find out whether they have parked events
	IDs     []string
	// Blockers are loaded too, after the look.
	Blockers []*Blockers
	// Histories are the ids whose History is wanted, as Replica sees it.
	Histories []string
	Replica   string
	// Savepoint allows a later Retreat.
	Savepoint bool
	// IdleLimit is how long the server lets the transaction sit idle, which frees
	// the locks of a replica that is frozen.
	IdleLimit time.Duration
}

// Answer is what Look has found. It says nothing of use about an aggregate that is Busy.
type Answer struct {
	Generation int64
	Busy       []int64 // those of LockIDs that another transaction has
	WithParked []int64
	Statuses   map[string]Status // leaves out Unknown
	Histories  map[string]History
}

// History is what an event's earlier calls have left.
type History struct {
	Queued      bool // it waits only for its handler's turn
	Failures    int  // how many errors are stored
	Unavailable bool // the last one is a dlq.Unavailable
	Crashes     int  // starts of other replicas that have no end
	// Starting: one of those is so new that it may be no crash. Committing a start frees
	// the lock, which its replica is about to take again.
	Starting bool
	// Lease is the token of the lease that holds, if one does.
	Lease string
	// MayRunFor is how long the owner of some lease, even a broken one, may still be running it.
	MayRunFor time.Duration
}

// Look begins the transaction, unless the connection is in it already. It locks the
// aggregates that are free, and then answers the question.
func (t *Tx) Look(ctx context.Context, q Question) (Answer, error) {
	if !t.looked {
		var batch pgx.Batch
		if t.conn.PgConn().TxStatus() == 'I' {
			batch.BeginTx(pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
		}
		t.queueLook(&batch, q)
		if err := t.send(ctx, &batch, Timeout); err != nil {
			return Answer{}, err
		}
	}
	return t.answer, nil
}

func (t *Tx) queueLook(batch *pgx.Batch, q Question) {
	batch.Queue(t.store.sql.facts, t.store.group, q.LockIDs, q.Probed, q.IDs, strconv.FormatInt(q.IdleLimit.Milliseconds(), 10)).QueryRow(t.scanFacts)
	t.store.queueBlockers(batch, q.Blockers)
	if len(q.Histories) > 0 {
		batch.Queue(t.store.sql.history, t.store.group, q.Histories, q.Replica).Query(t.answer.scanHistories)
	}
	if t.savepoint = q.Savepoint; t.savepoint {
		batch.Queue("SAVEPOINT eventkit_handler")
	}
}

func (t *Tx) scanFacts(row pgx.Row) error {
	var facts []string
	if err := row.Scan(&facts); err != nil {
		return err
	}
	a := &t.answer
	a.Statuses = map[string]Status{}
	for _, fact := range facts {
		word, value, _ := strings.Cut(fact, " ")
		number := func() int64 {
			n, _ := strconv.ParseInt(value, 10, 64) // Postgres has printed it
			return n
		}
		switch word {
		case "transaction":
			t.id = value
		case "generation":
			a.Generation = number()
		case "busy":
			a.Busy = append(a.Busy, number())
		case "crowded":
			a.WithParked = append(a.WithParked, number())
		case string(Parked):
			a.Statuses[value] = cmp.Or(a.Statuses[value], Parked) // a claim counts for more
		default:
			a.Statuses[value] = Status(word)
		}
	}
	return nil
}

func (a *Answer) scanHistories(rows pgx.Rows) error {
	a.Histories = map[string]History{}
	var (
		h                       History
		id, awaited, errorStart string
		micros                  int64
	)
	_, err := pgx.ForEachRow(rows, []any{&id, &awaited, &h.Failures, &errorStart, &h.Crashes, &h.Lease, &micros, &h.Starting}, func() error {
		h.Queued = strings.HasPrefix(awaited, QueuePrefix)
		h.Unavailable = strings.HasPrefix(errorStart, UnavailablePrefix)
		h.MayRunFor = time.Duration(max(micros, 0)) * time.Microsecond
		a.Histories[id] = h
		return nil
	})
	return err
}

// Neighbour is a parked event without its record.
type Neighbour struct {
	order.Parked
	Seq, LockID     int64
	Major, Attempts int
	State           State
	Due, Tried      bool
	WaitsFor        string
	ReplayID        int64
}

// Blockers asks for the parked events that decide whether Event may run, itself among them.
type Blockers struct {
	Event        *Event
	Predecessors []string // at least those that are unfinished
	// Nothing of the aggregate is parked at or below these, in the event's outbox and
	// partition. They spare a walk over the dead index entries of a long chain.
	FromRow, FromOffset int64

	Found []Neighbour
}

// LoadBlockers answers them all in one round trip.
func (t *Tx) LoadBlockers(ctx context.Context, blockers []*Blockers) error {
	var batch pgx.Batch
	t.store.queueBlockers(&batch, blockers)
	return t.send(ctx, &batch, Timeout)
}

func (s *Store) queueBlockers(batch *pgx.Batch, blockers []*Blockers) {
	for _, b := range blockers {
		e := b.Event
		batch.Queue(s.sql.neighbours, s.group, e.ID, e.LockID, e.Position.Outbox, e.Position.Row, b.FromRow,
			e.Record.Topic, e.Record.Partition, e.Record.Offset, b.FromOffset, append([]string{}, b.Predecessors...),
		).Query(func(rows pgx.Rows) (err error) {
			b.Found, err = pgx.CollectRows(rows, scanNeighbour)
			return err
		})
	}
}

func scanNeighbour(row pgx.CollectableRow) (Neighbour, error) {
	var n Neighbour
	err := row.Scan(&n.Seq, &n.ID, &n.LockID, &n.Major, &n.Position.Outbox, &n.Position.Row, &n.Topic, &n.Partition, &n.Offset,
		&n.State, &n.Due, &n.WaitsFor, &n.Tried, &n.Attempts, &n.ReplayID)
	n.Failed = n.Tried || n.State == Dead
	return n, err
}

// ClosesCycle reports whether blocker waits, through any chain, for e.
func (t *Tx) ClosesCycle(ctx context.Context, e *Event, blocker Neighbour) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	outbox := ""
	if blocker.LockID == e.LockID && blocker.Below(e.Place()) {
		outbox = e.Position.Outbox
	}
	var cyclic bool
	err := t.conn.QueryRow(ctx, t.store.sql.cycle, t.store.group, e.ID, blocker.ID, e.LockID, outbox).Scan(&cyclic)
	return cyclic, err
}
