package inboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
)

// maxLeaseBytes bounds the records that one statement leases.
const maxLeaseBytes = 8 << 20

// Lease is a replica's right to run the events at the front of a queue.
type Lease struct {
	// Number is unique in the replica.
	Number  int64
	QueueID int64
	Handler string
	// DueAt is where the queue stood in its handler's line.
	DueAt time.Time
	// Suspect means that its one event has met so many crashes that it must run apart.
	Suspect bool
	// More means that the queue has further events.
	More bool
	// Events are in their order. There are none if the leases before it have too many bytes.
	Events []Event
	// Size is that of their payloads and headers, in bytes.
	Size int

	lastPlace  int64
	jobTimeout time.Duration
}

// Event is a stored event under a lease.
type Event struct {
	ID, CorrelationID string
	Place             int64
	Record            envelope.Record

	// HasFailure means that it has a row in failures, which the other fields are from.
	HasFailure        bool
	Attempts, Crashes int
	// Failures counts its stored errors, also those that spent no attempt.
	Failures int
	// UnavailableFor is how long ago its last call returned dlq.Unavailable; nil if it did not.
	UnavailableFor *time.Duration
}

// Want asks for a handler's due queues.
type Want struct {
	Handler string
	// Since is a time before which none of them is due.
	Since time.Time
	// Events is about how many to lease in all, and Run the most from one queue.
	Events, Run int
	// FirstNumber is that of the first lease. There are at most Events.
	FirstNumber int64
	// JobTimeout is 0 unless the handler is a job.
	JobTimeout time.Duration
	// Suspect allows one of them to be a suspect.
	Suspect bool
	// Probe asks for one event, and if possible one that has not failed.
	Probe bool
}

// Watch asks when a handler's next queue is due.
type Watch struct {
	Handler string
	Since   time.Time
}

// Due is the answer to a Watch. Its times are the database's.
type Due struct {
	Now time.Time
	// At is nil if the handler has no queue that is due, or will be.
	At *time.Time
	// Suspect means that it has a suspect that is due.
	Suspect bool
	// Took is how long this answer and those before it took to find.
	Took time.Duration
}

// Exchange gives back the queues that a replica is done with, and leases more.
type Exchange struct {
	Replica string
	Returns []Return
	Wants   []Want
	Watches []Watch
}

// Exchanged is the result of an Exchange.
type Exchanged struct {
	// Recorded has the ids of the events whose failures were recorded. Any other had lost its lease.
	Recorded map[string]bool
	Leases   []*Lease
	// Due answers each Watch.
	Due []Due
}

const (
	leaseSQL = `SELECT * FROM {{schema}}.inbox_lease(
		me => $1::text, wanted => $2::text, most => $3::integer, run => $4::integer, first_lease => $5::bigint,
		timeout => nullif($6::interval, '0'), candidates => `
	leaseDueSQL   = leaseSQL + `{{schema}}.inbox_due($7::text, $2::text, $8::timestamptz, $3::integer, $4::integer, $9::boolean))`
	leaseProbeSQL = leaseSQL + `ARRAY(
		SELECT ctid FROM {{schema}}.queues
		WHERE group_name = $7::text AND handler = $2::text AND state = 'ready' AND NOT suspect AND due_at <= now() ORDER BY due_at LIMIT 1)
		|| {{schema}}.inbox_due($7::text, $2::text, 'epoch', 1, 1, $8::boolean))`
	leaseEventSQL = leaseSQL + `ARRAY(
		SELECT q.ctid FROM ` + queueOfEvent + ` WHERE e.group_name = $7::text AND e.event_id = $8::text AND e.place = q.first_place))`
	leasedEventsSQL = `SELECT lease, plain, place, event_id, correlation_id, has_failure, attempts, crashes, failures, unavailable_for, ` + RecordColumns + `
		FROM {{schema}}.inbox_leased_events($1, $2::bigint, $3::bigint, $4::bigint)`
	nextDueSQL = `SELECT * FROM {{schema}}.inbox_next_due($1, $2::text[], $3::timestamptz[])`
)

// Exchange is one transaction, and one round trip.
func (s *Store) Exchange(ctx context.Context, x Exchange) (Exchanged, error) {
	var result Exchanged
	b := s.begin()
	result.Recorded = s.addReturns(b, x.Replica, x.Returns)
	for _, w := range x.Wants {
		if w.Probe {
			s.addLease(b, x.Replica, w, &result.Leases, leaseProbeSQL, s.group, w.Suspect)
		} else {
			s.addLease(b, x.Replica, w, &result.Leases, leaseDueSQL, s.group, w.Since, w.Suspect)
		}
	}
	if len(x.Watches) > 0 {
		handlers := column(x.Watches, func(w Watch) string { return w.Handler })
		since := column(x.Watches, func(w Watch) time.Time { return w.Since })
		b.add(nextDueSQL, s.group, handlers, since).Query(func(rows pgx.Rows) (err error) {
			result.Due, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Due])
			return err
		})
	}
	if err := s.commit(ctx, b); err != nil {
		return Exchanged{}, err
	}
	return result, nil
}

// addLease adds one of the statements that begin with leaseSQL, and appends what it gets to leases.
func (s *Store) addLease(b *batch, replica string, w Want, leases *[]*Lease, sql string, candidateArgs ...any) {
	byNumber := map[int64]*Lease{}
	args := append([]any{replica, w.Handler, w.Events, w.Run, w.FirstNumber, w.JobTimeout}, candidateArgs...)
	b.add(sql, args...).Query(each(func(rows pgx.Rows) error {
		l := &Lease{Handler: w.Handler, More: true}
		err := rows.Scan(&l.Number, &l.QueueID, &l.DueAt, &l.Suspect, &l.lastPlace)
		byNumber[l.Number] = l
		*leases = append(*leases, l)
		return err
	}))

	var (
		number, cutLease int64
		plain            bool
		e                Event
		record           RecordRow
	)
	targets := append([]any{
		&number, &plain, &e.Place, &e.ID, &e.CorrelationID, &e.HasFailure, &e.Attempts, &e.Crashes, &e.Failures, &e.UnavailableFor,
	}, record.Targets()...)
	b.add(leasedEventsSQL, replica, w.FirstNumber, w.FirstNumber+int64(w.Events)-1, maxLeaseBytes).Query(each(func(rows pgx.Rows) error {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		l := byNumber[number]
		if l == nil || number == cutLease {
			return nil
		}
		if len(l.Events) > 0 && !plain {
			cutLease = number
			return nil
		}
		e.Record = record.Record()
		if l.Events == nil {
			l.Events = make([]Event, 0, min(int64(w.Run), l.lastPlace-e.Place+1))
		}
		l.Events = append(l.Events, e)
		l.Size += len(e.Record.Value) + len(record.headers)
		l.More = e.Place < l.lastPlace
		return nil
	}))
}

const (
	ownLeasesSQL = `SELECT lease FROM {{schema}}.queues WHERE (group_name = $1) IS TRUE AND replica_id = $2`
	expireSQL    = `SELECT {{schema}}.inbox_expire($1, $2, $3::interval, $4::interval)`
)

// Leases lists the numbers of those that are in a replica's name.
func (s *Store) Leases(ctx context.Context, replica string) ([]int64, error) {
	return collect(ctx, s, pgx.RowTo[int64], ownLeasesSQL, replica)
}

// Expire ends the leases of one silent replica, if there is one, and returns how many. Each is a
// crash of the event that may have been running under it.
func (s *Store) Expire(ctx context.Context, replica string) (int, error) {
	return one(ctx, s, pgx.RowTo[int], expireSQL, replica, LeaseTime, JobLeaseTime)
}
