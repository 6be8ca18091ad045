package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/park"
	statement "github.com/kazmaps/eventkit/internal/schema/query"
)

// Result is what an action did with one event.
type Result struct {
	ID, Type string
	// Refused says why nothing was done. It matches ErrNotFound or ErrNotDead.
	Refused error
	// AuditID is the entry that gets the outcome: of what was done, or of the replay under way.
	AuditID int64
	// Kept says that a discarded event's record is in the table discarded_records.
	Kept bool
}

// Verb is Replay or Discard.
type Verb struct {
	// do acts on rows whose aggregates are locked.
	do func(ctx context.Context, s *Store, tx pgx.Tx, a Action, rows []row) ([]Result, error)
	// ends says that it finishes an event, whose job must therefore have stopped.
	ends bool
}

// row is a parked event as an action sees it.
type row struct {
	ID, Type string
	LockID   int64
	State    park.State
	WaitsFor string
	ReplayID int64
	// Queued is of one that only waits for its handler's turn, and Later of one whose time has not come.
	Queued, Later bool
	// Running says that a job has it, though the job may have been told to stop.
	Running bool
}

const rowsSQL = `SELECT event_id, event_type, lane, state, coalesce(waits_for, ''), coalesce(replay_id, 0),
		` + queuedSQL + `, coalesce(due_at > clock_timestamp(), false),
		(event_id, group_name) IN (SELECT event_id, group_name FROM {{schema}}.starts WHERE until > clock_timestamp())
	FROM {{schema}}.parked WHERE %s ORDER BY seq`

// Apply does verb to the events with these ids, and returns one Result for each
// distinct id. With an error, the results are what was done before it.
func (s *Store) Apply(ctx context.Context, verb Verb, a Action, ids []string) ([]Result, error) {
	if err := s.allow(ctx, a); err != nil {
		return nil, err
	}
	ids = distinct(ids)
	done := map[string]Result{}
	named := new(statement.Where).With("event_id = ANY (?::text[])", ids)
	err := s.actOn(ctx, verb, a, named, new(statement.Where), func(r Result) { done[r.ID] = r })
	var results []Result
	for _, id := range ids {
		if r, ok := done[id]; ok {
			results = append(results, r)
		} else if err == nil {
			why := s.notParked(ctx, a.Group, id)
			if !errors.Is(why, ErrNotFound) {
				why = errorOf(ErrNotFound, "event %s is not parked in group %s", id, a.Group)
			}
			results = append(results, Result{ID: id, Refused: why})
		}
	}
	return results, err
}

func distinct(ids []string) []string {
	kept := []string{}
	seen := map[string]bool{}
	for _, id := range ids {
		if id = statement.Sendable(id); !seen[id] {
			kept = append(kept, id)
			seen[id] = true
		}
	}
	return kept
}

// ApplyChosen does verb to the group's chosen events, and passes on the results as they
// commit. It leaves out those that have finished since they were chosen, and those that an
// operator has acted on: a second call does only what an interrupted first one left.
func (s *Store) ApplyChosen(ctx context.Context, verb Verb, a Action, c Chosen, each func(Result)) error {
	if err := s.allow(ctx, a); err != nil {
		return err
	}
	chosen := &statement.Where{}
	addSeqs(chosen, c.seqs)
	return s.actOn(ctx, verb, a, chosen, new(statement.Where).With(untouchedSQL, c.at), each)
}

// actOnAll does verb to the events that where selects, both now and under their locks.
func (s *Store) actOnAll(ctx context.Context, verb Verb, a Action, where *statement.Where, each func(Result)) error {
	return s.actOn(ctx, verb, a, where, where, each)
}

// actOn does verb to the group's events that now selects, if still selects them under their locks.
func (s *Store) actOn(ctx context.Context, verb Verb, a Action, now, still *statement.Where, each func(Result)) error {
	now = now.With("group_name = ?", a.Group)
	found, err := query(ctx, s, pgx.RowToStructByPos[row], fmt.Sprintf(rowsSQL, now), now.Args...)
	if err != nil {
		return err
	}
	// IS TRUE leaves the planner only the primary key: one aggregate may hold the whole table.
	still = statement.NewWhere("("+still.String()+") IS TRUE", still.Args...)
	b := &bulk{store: s, verb: verb, action: a, still: still.With("(group_name = ?) IS TRUE", a.Group), each: each}
	return b.run(ctx, found)
}

// allow says why an action cannot be taken in its group.
func (s *Store) allow(ctx context.Context, a Action) error {
	if err := a.Validate(); err != nil {
		return err
	}
	return s.checkGroup(ctx, a.Group)
}

func idsAndTypes(rows []row) (ids, types []string) {
	for _, r := range rows {
		ids = append(ids, r.ID)
		types = append(types, r.Type)
	}
	return ids, types
}
