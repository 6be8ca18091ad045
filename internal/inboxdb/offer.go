package inboxdb

import (
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/admit"
)

// This file leases events in the transaction that stores them. While a group keeps up, that is nearly
// all of them, and it spares each a transaction, a write of its queue, and being read back.

// Offers returns the arrivals that could run as soon as the plan is committed: each is the only
// event of its queue, runs from there, and has never failed.
func (in *Intake) Offers(plan admit.Plan) (offers []*admit.Decision) {
	for _, d := range plan.Arrivals {
		first := in.empty[d.QueueID] && d.Place == in.Facts.Queues[d.QueueID].LastPlace+1
		last := d.Place == plan.Queues[d.QueueID].LastPlace
		if d.Answer == admit.Admit && first && last && d.OwnQueue == 0 && d.Dead == nil && !d.Supersedes {
			offers = append(offers, d)
		}
	}
	return offers
}

// Acceptance is the offers that a replica takes. The zero value takes none.
type Acceptance struct {
	Replica string

	leases map[int64]*Lease // by queue
	// leasedAt is nil if Postgres has refused the leases.
	leasedAt *time.Time
}

// Add returns the lease that an offer is to run under. jobTimeout is 0 unless its handler is a job.
func (a *Acceptance) Add(offer *admit.Decision, number int64, jobTimeout time.Duration) *Lease {
	record, size := asStored(offer.Record)
	e := Event{ID: offer.ID, CorrelationID: offer.CorrelationID, Place: offer.Place, Record: record}
	l := &Lease{
		Number: number, QueueID: offer.QueueID, Handler: offer.Handler,
		Events: []Event{e}, Size: size, lastPlace: e.Place, jobTimeout: jobTimeout,
	}
	if a.leases == nil {
		a.leases = map[int64]*Lease{}
	}
	a.leases[l.QueueID] = l
	return l
}

// Granted reports whether Postgres has taken the leases. That counts only if the Commit has succeeded.
func (a *Acceptance) Granted() bool { return a.leasedAt != nil }

// Has reports whether a queue's offer is taken.
func (a *Acceptance) Has(queueID int64) bool { return a.leases[queueID] != nil }

const leaseOffersSQL = `SELECT {{schema}}.inbox_lease_offers($1, $2::bigint[], $3::bigint[], $4::text[], $5::text[], $6::bigint[], $7::interval[])`

// noFlushSQL leaves alone a server with a synchronous standby: while that is away, nothing is acknowledged.
const noFlushSQL = `SELECT set_config('synchronous_commit', 'off', true) WHERE current_setting('synchronous_standby_names') = ''`

// flushedByHandlers reports whether the commit need not wait for the disk, since a handler's comes
// straight after it and takes it along. A crash before that undoes both, and the records are read
// again. A job's work would stand, so its lease must outlast a crash.
func (a *Acceptance) flushedByHandlers() bool {
	for _, l := range a.leases {
		if l.jobTimeout > 0 {
			return false
		}
	}
	return len(a.leases) > 0
}

// addAcceptance lengthens and leases the accepted queues.
func (s *Store) addAcceptance(b *batch, plan admit.Plan, a *Acceptance) {
	leases := slices.Collect(maps.Values(a.leases))
	if len(leases) == 0 {
		return
	}
	b.add(leaseOffersSQL, a.Replica,
		column(leases, func(l *Lease) int64 { return l.QueueID }),
		column(leases, func(l *Lease) int64 { return l.lastPlace }),
		column(leases, func(l *Lease) string { return admittedColumn(plan.Queues[l.QueueID]) }),
		column(leases, func(l *Lease) string { return l.Handler }),
		column(leases, func(l *Lease) int64 { return l.Number }),
		column(leases, func(l *Lease) time.Duration { return l.jobTimeout }),
	).QueryRow(func(row pgx.Row) error {
		err := row.Scan(&a.leasedAt)
		for _, l := range leases {
			l.DueAt = utc(a.leasedAt)
		}
		return err
	})
}
