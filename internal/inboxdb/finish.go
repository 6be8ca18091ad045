package inboxdb

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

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
	finishSQL    = `SELECT {{schema}}.inbox_finish($1, $2, $3::bigint[], $4::bigint[], $5::text[], $6)`
	finishAllSQL = `SELECT {{schema}}.inbox_require($8,
		{{schema}}.inbox_finish_all($1, $2, $3::bigint[], $4::bigint[], $5::bigint[], $6::text[]) = $7::integer)`
)

// stretches returns the events' leases in the order in which their queues are locked, and the first
// and last place under each.
func stretches(events []Leased) (leases, firsts, lasts []int64) {
	sorted := slices.SortedFunc(slices.Values(events), func(a, b Leased) int {
		return cmp.Or(cmp.Compare(a.QueueID, b.QueueID), cmp.Compare(a.Lease, b.Lease), cmp.Compare(a.Place, b.Place))
	})
	for i, e := range sorted {
		if i == 0 || sorted[i-1].Lease != e.Lease {
			leases = append(leases, e.Lease)
			firsts = append(firsts, e.Place)
		}
		if i == len(sorted)-1 || sorted[i+1].Lease != e.Lease {
			lasts = append(lasts, e.Place)
		}
	}
	return leases, firsts, lasts
}

// Finish ends events with claims, in a transaction of its own, and returns the ids of those that
// were still the replica's to end.
func (s *Store) Finish(ctx context.Context, replica string, events []Leased, outcome admit.Status) ([]string, error) {
	leases, firsts, _ := stretches(events)
	ids := column(events, func(e Leased) string { return e.EventID })
	return one(ctx, s, pgx.RowTo[[]string], finishSQL, replica, leases, firsts, ids, string(outcome))
}

// Finishing returns the Ending that finishes leased events. Those of a lease must follow each other in its queue.
func (s *Store) Finishing(replica string, events []Leased) Ending {
	var tidy []string
	for _, e := range events {
		if e.Tidy {
			tidy = append(tidy, e.EventID)
		}
	}
	leases, firsts, lasts := stretches(events)
	return Ending{sql: s.finishAllSQL, args: []any{s.group, replica, leases, firsts, lasts, tidy, len(events)}}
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
