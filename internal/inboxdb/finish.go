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
	finishCall       = `{{schema}}.inbox_finish($1, $2, $3::bigint[], $4::bigint[], $5::text[], $6, $7::boolean)`
	finishSQL        = `SELECT ` + finishCall
	requireFinishSQL = `SELECT {{schema}}.inbox_require($8, pg_catalog.cardinality(` + finishCall + `) = pg_catalog.cardinality($5::text[]))`
)

// finishArgs are those of finishCall. The events of one lease must be in their order.
func (s *Store) finishArgs(replica string, events []Leased, outcome admit.Status) []any {
	firsts := slices.Clone(events)
	slices.SortStableFunc(firsts, func(a, b Leased) int { return cmp.Compare(a.QueueID, b.QueueID) })
	firsts = slices.CompactFunc(firsts, func(a, b Leased) bool { return a.Lease == b.Lease })
	return []any{
		s.group, replica,
		column(firsts, func(e Leased) int64 { return e.Lease }),
		column(firsts, func(e Leased) int64 { return e.Place }),
		column(events, func(e Leased) string { return e.EventID }),
		string(outcome),
		slices.ContainsFunc(events, func(e Leased) bool { return e.Tidy }),
	}
}

// Finish ends events with claims, in a transaction of its own, and returns the ids of those that
// were still the replica's to end.
func (s *Store) Finish(ctx context.Context, replica string, events []Leased, outcome admit.Status) ([]string, error) {
	return one(ctx, s, pgx.RowTo[[]string], finishSQL, s.finishArgs(replica, events, outcome)[1:]...)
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
