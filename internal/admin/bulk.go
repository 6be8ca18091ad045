package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/retry"
	statement "github.com/kazmaps/eventkit/internal/schema/query"
)

const (
	// statementRows bounds the events of one statement. An aggregate may need many.
	statementRows = 1000
	// busyInterval is well below a retry's pause, in which a failing handler's lock is free.
	busyInterval = 25 * time.Millisecond

	// The job's replica finds that its lease is gone, and cancels it. Should the action
	// be interrupted, the job starts again at the new time.
	stopJobsSQL = `UPDATE {{schema}}.parked p SET due_at = s.until + interval '1 minute' FROM {{schema}}.starts s
		WHERE s.group_name = $1 AND s.event_id = ANY ($2::text[]) AND s.until > clock_timestamp()
			AND p.event_id = s.event_id AND p.group_name = s.group_name AND p.due_at < s.until + interval '1 minute'`
	// Should the action be interrupted, these too go on by themselves.
	holdBackSQL = `UPDATE {{schema}}.parked SET waits_for = NULL, awaited_topic = NULL, due_at = now() + interval '1 hour'
		WHERE event_id = ANY ($2::text[]) AND (group_name = $1 AND waits_for = ANY ($3::text[])) IS TRUE`
)

// bulk is one action on any number of events, beside running consumers.
//
// All the events of one aggregate go in one transaction: were a part committed alone, it
// would wake the next, and a consumer would run that. And no aggregate waits for another's
// handler, so that hanging handlers cost one timeout together, not one each.
type bulk struct {
	store  *Store
	verb   Verb
	action Action
	still  *statement.Where
	each   func(Result)

	// events are the ids to act on, by their aggregate's lock.
	events map[int64][]string
	// strangers are those that wait for an event of another aggregate, by that one's id.
	strangers map[string][]string
}

// manner is how far a transaction goes to get at an aggregate.
type manner int

const (
	ifIdle      manner = iota // only if its lock is free and it has no job
	stoppingJob               // and its job is told to stop
	waiting                   // and a running handler is waited for
)

func (b *bulk) run(ctx context.Context, found []row) error {
	// A job that is stopped makes room for another, so first end those that would take it.
	busy, err := b.sweep(ctx, b.index(found), ifIdle)
	for err == nil && len(busy) > 0 {
		if busy, err = b.await(ctx, busy[0], busy[1:]); err == nil && len(busy) > 0 {
			retry.Sleep(ctx, busyInterval)
		}
	}
	return err
}

// index returns the locks of the events' aggregates.
func (b *bulk) index(found []row) (locks []int64) {
	b.events = map[int64][]string{}
	b.strangers = map[string][]string{}
	lockOf := make(map[string]int64, len(found))
	for _, r := range found {
		if b.events[r.LockID] == nil {
			locks = append(locks, r.LockID)
		}
		b.events[r.LockID] = append(b.events[r.LockID], r.ID)
		lockOf[r.ID] = r.LockID
	}
	for _, r := range found {
		if lock, ok := lockOf[r.WaitsFor]; ok && lock != r.LockID {
			b.strangers[r.WaitsFor] = append(b.strangers[r.WaitsFor], r.ID)
		}
	}
	return locks
}

// await waits for one aggregate's lock, and keeps trying the others meanwhile. Trying
// alone would not do: the lock of an aggregate with a backlog may never be seen free.
func (b *bulk) await(ctx context.Context, lock int64, others []int64) (busy []int64, err error) {
	var (
		results []Result
		left    []int64
	)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pending, finish := context.WithCancel(ctx)
	ended := make(chan error)
	go func() {
		var err error
		results, left, err = b.attempt(ctx, []int64{lock}, waiting)
		finish()
		ended <- err
	}()
	for {
		if others, err = b.sweep(ctx, others, stoppingJob); err != nil {
			cancel()
		}
		if !retry.Sleep(pending, busyInterval) {
			break
		}
	}
	err = cmp.Or(err, <-ended)
	for _, r := range results {
		b.each(r)
	}
	return append(others, left...), err
}

// sweep tries each aggregate once, and returns those that it could not have.
func (b *bulk) sweep(ctx context.Context, locks []int64, how manner) (busy []int64, err error) {
	for some := range slices.Chunk(locks, park.MaxLocks) {
		results, left, err := b.attempt(ctx, some, how)
		if err != nil {
			return nil, err
		}
		for _, r := range results {
			b.each(r)
		}
		busy = append(busy, left...)
	}
	return busy, nil
}

// attempt is one transaction, which acts on those of the aggregates that it can have.
func (b *bulk) attempt(ctx context.Context, locks []int64, how manner) (results []Result, busy []int64, err error) {
	var awaited, ready []int64
	if how == waiting {
		awaited = locks
	}
	err = b.store.locked(ctx, awaited, func(ctx context.Context, tx pgx.Tx) error {
		held, err := queryOn(ctx, b.store, tx, pgx.RowTo[int64], tryLockSQL, locks)
		if err != nil {
			return err
		}
		var rows []row
		if rows, ready, err = b.look(ctx, tx, held, how); err != nil {
			return err
		}
		results, err = b.do(ctx, tx, rows)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	return results, slices.DeleteFunc(slices.Clone(locks), func(lock int64) bool { return slices.Contains(ready, lock) }), nil
}

// look reads the locked aggregates' events afresh, and returns those to act on now.
func (b *bulk) look(ctx context.Context, tx pgx.Tx, held []int64, how manner) (rows []row, ready []int64, err error) {
	var ids []string
	for _, lock := range held {
		ids = append(ids, b.events[lock]...)
	}
	for page := range slices.Chunk(ids, statementRows) {
		where := b.still.With("event_id = ANY (?::text[])", page).With("(lane = ANY (?::bigint[])) IS TRUE", held)
		more, err := queryOn(ctx, b.store, tx, pgx.RowToStructByPos[row], fmt.Sprintf(rowsSQL, where), where.Args...)
		if err != nil {
			return nil, nil, err
		}
		rows = append(rows, more...)
	}
	var jobs []string
	for _, r := range rows {
		if r.Running && b.verb.ends {
			jobs = append(jobs, r.ID)
			held = slices.DeleteFunc(held, func(lock int64) bool { return lock == r.LockID })
		}
	}
	if len(jobs) > 0 && how != ifIdle {
		err = b.store.exec(ctx, tx, stopJobsSQL, b.action.Group, jobs)
	}
	return slices.DeleteFunc(rows, func(r row) bool { return !slices.Contains(held, r.LockID) }), held, err
}

func (b *bulk) do(ctx context.Context, tx pgx.Tx, rows []row) (results []Result, err error) {
	for page := range slices.Chunk(rows, statementRows) {
		if err := b.holdBackStrangers(ctx, tx, page); err != nil {
			return nil, err
		}
		more, err := b.verb.do(ctx, b.store, tx, b.action, page)
		if err != nil {
			return nil, err
		}
		results = append(results, more...)
	}
	return results, nil
}

// holdBackStrangers keeps the end of these events from waking one that a later transaction is to end.
func (b *bulk) holdBackStrangers(ctx context.Context, tx pgx.Tx, rows []row) error {
	ids, _ := idsAndTypes(rows)
	var strangers []string
	for _, id := range ids {
		strangers = append(strangers, b.strangers[id]...)
	}
	if len(strangers) == 0 || !b.verb.ends {
		return nil
	}
	return b.store.exec(ctx, tx, holdBackSQL, b.action.Group, strangers, ids)
}
