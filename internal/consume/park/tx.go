package park

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/order"
	"github.com/kazmaps/eventkit/internal/schema"
)

const (
	admitSQL      = `SELECT {{schema}}.inbox_admit($1, $2, $3, $4, $5)`
	lookSQL       = `SELECT * FROM {{schema}}.inbox_look($1, $2, $3, $4, $5)`
	neighboursSQL = `SELECT * FROM {{schema}}.inbox_neighbours($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)`
	cycleSQL      = `SELECT {{schema}}.inbox_cycle($1, $2, $3, $4, $5)`
)

// txStatements are the per-event statements with the schema filled in.
type txStatements struct {
	admit, look, neighbours, cycle        string
	claim, claimAll, finish, forget, wake string
	absent, hold, replayFailed            string
}

func newTxStatements(n schema.Name) txStatements {
	return txStatements{
		admit: n.SQL(admitSQL), look: n.SQL(lookSQL), neighbours: n.SQL(neighboursSQL), cycle: n.SQL(cycleSQL),
		claim: n.SQL(claimSQL), claimAll: n.SQL(claimAllSQL), finish: n.SQL(finishSQL), forget: n.SQL(forgetSQL),
		wake: n.SQL(wakeSQL), absent: n.SQL(absentSQL), hold: n.SQL(holdSQL), replayFailed: n.SQL(replayFailedSQL),
	}
}

// Tx is a transaction that holds the locks of some lanes. It costs two round
// trips: Look locks and looks, and Commit sends every write.
type Tx struct {
	store     *Store
	conn      *pgx.Conn
	inner     pgx.Tx
	savepoint bool
	writes    pgx.Batch
	claims    []string
	woken     []Woken
}

// Question is what Look is to lock and look up.
type Question struct {
	Lanes []int64
	Probe []bool // for each lane, whether to find out if it is crowded
	IDs   []string
	// Surveys are answered too, after the look.
	Surveys []*Survey
	// Savepoint allows a later Retreat.
	Savepoint bool
	// IdleLimit is how long the server lets the transaction sit idle, which frees
	// the locks of a replica that is frozen.
	IdleLimit time.Duration
}

// Answer is parallel to a Question. It says nothing of use about a lane that is not Locked.
type Answer struct {
	Generation int64
	Locked     []bool
	Crowded    []bool // the lane has parked events
	Statuses   []Status
}

// Open returns a transaction on conn, which begins with its first Admit or Look.
// Whatever fails, the caller ends it with Commit or Rollback.
func (s *Store) Open(conn *pgx.Conn) *Tx { return &Tx{store: s, conn: conn} }

// Admit claims an event as handled if nothing is in its way and the group's handlers
// are of the given generation, unless that is 0. If it reports false, Look finds out more.
func (t *Tx) Admit(ctx context.Context, e *Event, generation int64, idleLimit time.Duration) (admitted bool, err error) {
	batch := t.newBatch()
	batch.Queue(t.store.sql.admit, t.store.group, generation, e.Lane, e.ID, millis(idleLimit)).
		QueryRow(func(row pgx.Row) error { return row.Scan(&admitted) })
	err = t.send(ctx, batch, Timeout)
	return admitted, err
}

// Look locks the lanes that are free, and then answers the question.
func (t *Tx) Look(ctx context.Context, q Question) (Answer, error) {
	var (
		a        Answer
		statuses []string
	)
	batch := t.newBatch()
	batch.Queue(t.store.sql.look, t.store.group, q.Lanes, q.Probe, q.IDs, millis(q.IdleLimit)).
		QueryRow(func(row pgx.Row) error { return row.Scan(&a.Generation, &a.Locked, &a.Crowded, &statuses) })
	t.store.queueSurveys(batch, q.Surveys)
	if t.savepoint = q.Savepoint; t.savepoint {
		batch.Queue("SAVEPOINT eventkit_handler")
	}
	err := t.send(ctx, batch, Timeout)
	a.Statuses = make([]Status, len(statuses))
	for i, status := range statuses {
		a.Statuses[i] = Status(status)
	}
	return a, err
}

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

// newBatch begins the transaction, unless the connection is in it already.
func (t *Tx) newBatch() *pgx.Batch {
	var batch pgx.Batch
	if t.conn.PgConn().TxStatus() == 'I' {
		batch.BeginTx(pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	}
	return &batch
}

// Inner returns the transaction for a handler's statements.
func (t *Tx) Inner() pgx.Tx { return t.inner }

func (t *Tx) send(ctx context.Context, batch *pgx.Batch, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	results := t.conn.SendBatch(ctx, batch)
	if begun := results.Tx(); begun != nil {
		t.inner = begun
	}
	return results.Close()
}

// Neighbour is a parked event without its record.
type Neighbour struct {
	order.Parked
	Seq, Lane       int64
	Major, Attempts int
	State           State
	Due, Tried      bool
	WaitsFor        string
	ReplayID        int64
}

// Survey asks for the parked events that decide whether Event may run, itself among them.
type Survey struct {
	Event        *Event
	Predecessors []string // at least those that are unfinished
	// Nothing of the lane is parked at or below these, in the event's outbox and
	// partition. They spare a walk over the dead index entries of a long chain.
	RowFloor, OffsetFloor int64

	Found []Neighbour
}

// Survey answers all the surveys in one round trip.
func (t *Tx) Survey(ctx context.Context, surveys []*Survey) error {
	var batch pgx.Batch
	t.store.queueSurveys(&batch, surveys)
	return t.send(ctx, &batch, Timeout)
}

func (s *Store) queueSurveys(batch *pgx.Batch, surveys []*Survey) {
	for _, survey := range surveys {
		e := survey.Event
		batch.Queue(s.sql.neighbours, s.group, e.ID, e.Lane, e.Position.Outbox, e.Position.Row, survey.RowFloor,
			e.Record.Topic, e.Record.Partition, e.Record.Offset, survey.OffsetFloor, append([]string{}, survey.Predecessors...),
		).Query(func(rows pgx.Rows) (err error) {
			survey.Found, err = pgx.CollectRows(rows, scanNeighbour)
			return err
		})
	}
}

func scanNeighbour(row pgx.CollectableRow) (Neighbour, error) {
	var n Neighbour
	err := row.Scan(&n.Seq, &n.ID, &n.Lane, &n.Major, &n.Position.Outbox, &n.Position.Row, &n.Topic, &n.Partition, &n.Offset,
		&n.State, &n.Due, &n.WaitsFor, &n.Tried, &n.Attempts, &n.ReplayID)
	n.Failed = n.Tried || n.State == Dead
	return n, err
}

// ClosesCycle reports whether blocker waits, through any chain, for e.
func (t *Tx) ClosesCycle(ctx context.Context, e *Event, blocker Neighbour) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	outbox := ""
	if blocker.Lane == e.Lane && blocker.Below(e.Place()) {
		outbox = e.Position.Outbox
	}
	var cyclic bool
	err := t.conn.QueryRow(ctx, t.store.sql.cycle, t.store.group, e.ID, blocker.ID, e.Lane, outbox).Scan(&cyclic)
	return cyclic, err
}

// Retreat undoes the handler's work but keeps the locks, and reports whether it could.
func (t *Tx) Retreat(ctx context.Context) bool {
	if !t.savepoint || t.conn.IsClosed() || t.conn.PgConn().TxStatus() == 'I' {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	_, err := t.conn.Exec(ctx, "ROLLBACK TO eventkit_handler")
	return err == nil
}

// Rollback undoes the transaction, if it is still open. An error means that the
// connection is lost.
func (t *Tx) Rollback(ctx context.Context) error {
	switch {
	case t.conn.IsClosed():
		return errors.New("the connection to Postgres was lost")
	case t.conn.PgConn().TxStatus() == 'I':
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	_, err := t.conn.Exec(ctx, "ROLLBACK")
	return err
}
