package inboxdb

import (
	"context"
	"time"
)

// OwnLease asks for one event, if that is first in its queue, on behalf of a replica that exists only to run it.
type OwnLease struct {
	Replica          Replica
	EventID, Handler string
	JobTimeout       time.Duration
}

const (
	queueOfEvent = `{{schema}}.events e JOIN {{schema}}.queues q ON q.queue_id = coalesce(e.own_queue, e.queue_id)`
	// A queue that has been ready for a second has nobody who is about to take it.
	turnComesSQL = `SELECT EXISTS (SELECT FROM ` + queueOfEvent + ` WHERE e.group_name = $1 AND e.event_id = $2 AND e.place IS NOT NULL
		AND (q.state = 'running' AND q.job_timeout IS NULL OR q.state = 'ready' AND q.changed_at > now() - interval '1 second') IS TRUE)`
)

func (s *Store) addOwnLease(b *batch, own OwnLease, leases *[]*Lease) {
	s.addAnnouncement(b, own.Replica)
	w := Want{Handler: own.Handler, Events: 1, Run: 1, FirstNumber: 1, JobTimeout: own.JobTimeout}
	s.addLease(b, own.Replica.ID, w, leases, leaseEventSQL, s.group, own.EventID)
}

// LeaseOwn tries to lease the event. If it cannot, it says whether that may soon change, since
// the event's queue is busy with a transaction.
func (s *Store) LeaseOwn(ctx context.Context, own OwnLease) (lease *Lease, soon bool, err error) {
	var leases []*Lease
	b := s.begin()
	s.addOwnLease(b, own, &leases)
	b.add(turnComesSQL, s.group, own.EventID).QueryRow(into(&soon))
	if err := s.commit(ctx, b); err != nil || len(leases) == 0 || len(leases[0].Events) == 0 {
		return nil, soon, err
	}
	return leases[0], false, nil
}
