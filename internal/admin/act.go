package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/park"
)

// Result is what an action did with one event.
type Result struct {
	ID, Type string
	// Refused says why nothing was done. It matches ErrNotFound or ErrNotDead.
	Refused error
	// AuditID is the entry of what was done or, with ErrNotDead, of the replay under way.
	AuditID int64
	// Kept says that a discarded event's record is in the table discarded_records.
	Kept bool
}

// Verb is Replay or Discard: it acts on rows whose lanes are locked.
type Verb func(ctx context.Context, s *Store, tx pgx.Tx, a Action, rows []row) ([]Result, error)

// row is a parked event as an action sees it.
type row struct {
	Seq, Lane int64
	ID, Type  string
	State     park.State
	WaitsFor  string
	ReplayID  int64
}

const (
	rowsSQL = `SELECT seq, lane, event_id, event_type, state, coalesce(waits_for, ''), coalesce(replay_id, 0)
		FROM {{schema}}.parked WHERE %s ORDER BY seq LIMIT %d`
	// scanPage is how many keys one scan of the table finds for a bulk action.
	scanPage = 10_000
)

// Apply does verb to the events with these ids, and returns one Result for each
// distinct id. With an error, the results are what was done before it.
func (s *Store) Apply(ctx context.Context, verb Verb, a Action, ids []string) ([]Result, error) {
	if err := a.Validate(); err != nil {
		return nil, err
	}
	if err := s.checkGroup(ctx, a.Group); err != nil {
		return nil, err
	}
	var results []Result
	for chunk := range slices.Chunk(distinct(ids), MaxLocks) {
		where := &conditions{}
		where.add("group_name = ?", a.Group)
		where.add("event_id = ANY (?::text[])", chunk)
		found, err := query(ctx, s, pgx.RowToStructByPos[row], fmt.Sprintf(rowsSQL, where, MaxLocks), where.args...)
		if err != nil {
			return results, err
		}
		done, err := s.act(ctx, verb, a, where, found)
		if err != nil {
			return results, err
		}
		for _, id := range chunk {
			if at := slices.IndexFunc(done, func(r Result) bool { return r.ID == id }); at >= 0 {
				results = append(results, done[at])
				continue
			}
			why := s.notParked(ctx, a.Group, id)
			if !errors.Is(why, ErrNotFound) {
				why = errorOf(ErrNotFound, "event %s is not parked in group %s", id, a.Group)
			}
			results = append(results, Result{ID: id, Refused: why})
		}
	}
	return results, nil
}

func distinct(ids []string) []string {
	var kept []string
	seen := map[string]bool{}
	for _, id := range ids {
		if id = sendable(id); !seen[id] {
			kept, seen[id] = append(kept, id), true
		}
	}
	return kept
}

// ApplyAll does verb to each of the group's events that f selects now, and passes on
// the results as they commit. An event that another operator or a consumer moves out
// of the selection meanwhile is left alone; none is acted on twice.
func (s *Store) ApplyAll(ctx context.Context, verb Verb, a Action, f Filter, each func(Result)) error {
	if err := a.Validate(); err != nil {
		return err
	}
	if err := s.checkGroup(ctx, a.Group); err != nil {
		return err
	}
	f, err := s.Freeze(ctx, f)
	if err != nil {
		return err
	}
	f.Group = a.Group
	where, err := f.where()
	if err != nil {
		return err
	}
	return s.actOnAll(ctx, verb, a, where, each)
}

func (s *Store) actOnAll(ctx context.Context, verb Verb, a Action, where *conditions, each func(Result)) error {
	for after := int64(0); ; {
		rest := where.with("seq > ?", after)
		found, err := query(ctx, s, pgx.RowToStructByPos[row], fmt.Sprintf(rowsSQL, rest, scanPage), rest.args...)
		if err != nil {
			return err
		}
		for chunk := range slices.Chunk(found, MaxLocks) {
			results, err := s.act(ctx, verb, a, where, chunk)
			if err != nil {
				return err
			}
			for _, r := range results {
				each(r)
			}
		}
		if len(found) < scanPage {
			return nil
		}
		after = found[len(found)-1].Seq
	}
}

// act locks the lanes of the rows, looks again, and does verb to those that where still selects.
func (s *Store) act(ctx context.Context, verb Verb, a Action, where *conditions, found []row) (results []Result, err error) {
	if len(found) == 0 {
		return nil, nil
	}
	lanes := make([]int64, len(found))
	for i, r := range found {
		lanes[i] = r.Lane
	}
	ids, _ := idsAndTypes(found)
	// IS TRUE leaves the planner only the primary key: one lane may hold the whole table.
	again := &conditions{terms: []string{"(" + where.String() + ") IS TRUE"}, args: where.args}
	again = again.with("group_name = ?", a.Group).with("event_id = ANY (?::text[])", ids).with("(lane = ANY (?::bigint[])) IS TRUE", lanes)
	err = s.locked(ctx, lanes, func(ctx context.Context, tx pgx.Tx) error {
		rows, err := queryOn(ctx, s, tx, pgx.RowToStructByPos[row], fmt.Sprintf(rowsSQL, again, MaxLocks), again.args...)
		if results = nil; err == nil && len(rows) > 0 {
			results, err = verb(ctx, s, tx, a, rows)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}

// with returns a copy that has one more condition.
func (c *conditions) with(condition string, arg any) *conditions {
	more := &conditions{slices.Clone(c.terms), slices.Clone(c.args)}
	more.add(condition, arg)
	return more
}

func idsAndTypes(rows []row) (ids, types []string) {
	for _, r := range rows {
		ids, types = append(ids, r.ID), append(types, r.Type)
	}
	return ids, types
}
