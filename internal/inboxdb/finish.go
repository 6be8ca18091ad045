package inboxdb

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/kazmaps/eventkit/internal/consume/admit"
)

// ErrLeaseLost is the error of a write for an event that is no longer the replica's.
var ErrLeaseLost = errors.New("the event has lost its lease: that expired, or an operator took the event")

// Leased names an event and the lease that it runs under.
type Leased struct {
	Lease, QueueID, Place int64
	EventID               string
	// Tidy means that it may have a failure, steps or a spare, which end with it.
	Tidy bool
}

const (
	finishSQL = `SELECT {{schema}}.inbox_require($9,
		{{schema}}.inbox_finish($1, $2, $3::bigint[], $4::bigint[], $5::bigint[], $6, $7::text[]) = $8::integer)`
	finishOneSQL = `SELECT {{schema}}.inbox_require($5, {{schema}}.inbox_finish_one($1, $2, $3::bigint, $4::bigint))`
)

// leaseLost reports whether finishing has failed since an event was not the replica's to finish.
// The functions inbox_finish and inbox_finish_one say what each error stands for.
func leaseLost(err error) bool {
	const tooManyRows, notNullViolation, uniqueViolation = "P0003", "23502", "23505"
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	return refused && slices.Contains([]string{notFinished, tooManyRows, notNullViolation, uniqueViolation}, refusal.Code)
}

// Finishing returns the Ending that finishes handled events. Those of a lease must follow each other in its queue.
func (s *Store) Finishing(replica string, events []Leased) Ending {
	if e := events[0]; len(events) == 1 && !e.Tidy {
		return Ending{sql: s.finishOneSQL, args: []any{s.group, replica, e.Lease, e.Place}}
	}
	return s.finishing(replica, events, admit.Handled)
}

func (s *Store) finishing(replica string, events []Leased, outcome admit.Status) Ending {
	sorted := slices.SortedFunc(slices.Values(events), func(a, b Leased) int {
		return cmp.Or(cmp.Compare(a.QueueID, b.QueueID), cmp.Compare(a.Lease, b.Lease), cmp.Compare(a.Place, b.Place))
	})
	var (
		leases, firsts, lasts []int64
		tidy                  []string
	)
	for i, e := range sorted {
		if i == 0 || sorted[i-1].Lease != e.Lease {
			leases = append(leases, e.Lease)
			firsts = append(firsts, e.Place)
		}
		if i == len(sorted)-1 || sorted[i+1].Lease != e.Lease {
			lasts = append(lasts, e.Place)
		}
		if e.Tidy {
			tidy = append(tidy, e.EventID)
		}
	}
	return Ending{sql: s.schema.SQL(finishSQL), args: []any{s.group, replica, leases, firsts, lasts, string(outcome), tidy, len(events)}}
}

// Finish ends events with claims outside any handler's transaction, and returns the ids of those
// that were still the replica's to end.
func (s *Store) Finish(ctx context.Context, replica string, events []Leased, outcome admit.Status) ([]string, error) {
	b := s.begin()
	s.finishing(replica, events, outcome).addTo(&b.Batch, nil)
	switch err := s.commit(ctx, b); {
	case err == nil:
		return column(events, func(e Leased) string { return e.EventID }), nil
	case !leaseLost(err):
		return nil, err
	case len(events) == 1:
		return nil, nil
	}
	var finished []string
	for half := range slices.Chunk(events, (len(events)+1)/2) {
		ids, err := s.Finish(ctx, replica, half, outcome)
		finished = append(finished, ids...)
		if err != nil {
			return finished, err
		}
	}
	return finished, nil
}

const (
	leasedSeq   = `FROM {{schema}}.inbox_leased($2, $3::bigint, $4) leased (seq) WHERE leased.seq IS NOT NULL`
	loadStepSQL = `SELECT (SELECT result FROM {{schema}}.steps s
		WHERE s.event_id = $4 AND s.group_name = $1 AND s.seq = leased.seq AND s.name = $5::bytea) ` + leasedSeq
	storeStepSQL = `INSERT INTO {{schema}}.steps AS s SELECT $4::text, $1::text, leased.seq, $5::bytea, $6::bytea ` + leasedSeq + `
		ON CONFLICT (event_id, group_name, seq, name) DO UPDATE SET result = s.result RETURNING result`
)

// LoadStep returns the stored result of a job's step, or nil if it has none.
func (s *Store) LoadStep(ctx context.Context, replica string, e Leased, name string) ([]byte, error) {
	return step(collect(ctx, s, pgx.RowTo[[]byte], loadStepSQL, replica, e.Lease, e.EventID, []byte(name)))
}

// StoreStep stores a step's result unless it has one, and returns the one that counts.
func (s *Store) StoreStep(ctx context.Context, replica string, e Leased, name string, result []byte) ([]byte, error) {
	return step(collect(ctx, s, pgx.RowTo[[]byte], storeStepSQL, replica, e.Lease, e.EventID, []byte(name), result))
}

func step(results [][]byte, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	if len(results) == 0 {
		return nil, ErrLeaseLost
	}
	return results[0], nil
}
