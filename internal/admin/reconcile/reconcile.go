// Package reconcile compares a group's topics with its claims, to show that no event
// was lost, and stores those that were. It moves no offset.
package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/catalog"
	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Options says what to reconcile. Only Group is required.
type Options struct {
	Group string
	// Since leaves out the records stamped before it.
	Since time.Time
	// Catalog finds the aggregate of a record that has it only in its payload.
	Catalog catalog.Catalog
	// Repair stores the missing events to be run, audited under Actor and Reason.
	Repair        bool
	Actor, Reason string
	// Missing is called once for each missing event, after its repair.
	Missing func(Missing)
	// Progress is called now and then with the records read, and about how many there are.
	Progress func(read, total int64)
}

func (o Options) action() admin.Action {
	return admin.Action{Group: o.Group, Actor: o.Actor, Reason: o.Reason}
}

// Missing is an event that the group has passed and has no trace of. Its JSON is eventctl's.
type Missing struct {
	ID        string    `json:"event_id"`
	Type      string    `json:"event_type"`
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	Time      time.Time `json:"time,omitzero"`
	Repaired  bool      `json:"repaired"`
}

// Report accounts for every event id once, however many copies it has. Its JSON is eventctl's.
type Report struct {
	Group   string `json:"group"`
	Records int64  `json:"records"`
	// Events is the sum of the next eight.
	Events         int64 `json:"events"`
	Handled        int64 `json:"handled"`
	Parked         int64 `json:"parked"`
	Discarded      int64 `json:"discarded"`
	Skipped        int64 `json:"skipped"`
	BeforeAdoption int64 `json:"before_adoption"`
	// Forgotten events are so old that their claims may have been pruned.
	Forgotten  int64 `json:"forgotten"`
	NotReached int64 `json:"not_reached"`
	Missing    int64 `json:"missing"`
	// Repaired is how many of the missing were stored.
	Repaired int64 `json:"repaired"`
	// Losses are the records that left Kafka unread, and that no operator has accepted.
	Losses []admin.Loss `json:"-"`
}

// run is one reconciliation. It reads the topics twice: all of them, to class every
// id, since a later copy can change an id's class; then only where events are missing.
type run struct {
	Options
	classifier
	store  *admin.Store
	reader *admin.Reader

	classes  map[admin.Digest]class
	suspects admin.Spans
	// repairable are the losses whose records are all in Kafka, and would be repaired if they are missing.
	repairable []admin.Loss
	report     Report
}

// Run reconciles one group. With an error, the report is incomplete.
func Run(ctx context.Context, store *admin.Store, log transport.Log, o Options) (Report, error) {
	r := &run{Options: o, store: store, classes: map[admin.Digest]class{}, suspects: admin.Spans{}, report: Report{Group: o.Group}}
	if o.Repair || o.Group == "" {
		if err := o.action().Validate(); err != nil {
			return r.report, err
		}
	}
	spans, err := r.begin(ctx, log)
	if err != nil {
		return r.report, err
	}
	if err := r.classify(ctx, spans); err != nil {
		return r.report, err
	}
	if err = r.revisit(ctx); err == nil && o.Repair {
		err = r.finishRepair(ctx)
	}
	if err != nil && r.report.Repaired > 0 {
		err = fmt.Errorf("the repair stopped after %d events, which wait for you to run it again: %w", r.report.Repaired, err)
	}
	r.count()
	return r.report, err
}

// begin fixes what to read and how to class it, before any claim is read: a claim is
// committed before its offset, so whatever lies below these offsets has its claim by then.
func (r *run) begin(ctx context.Context, log transport.Log) (_ admin.Spans, err error) {
	if r.reader, err = r.store.Reader(ctx, log, r.Group); err != nil {
		return nil, err
	}
	r.report.Losses = r.reader.Losses
	r.classifier = classifier{r.reader.Handlers, map[transport.Partition]position.Standing{}}
	for _, p := range r.reader.Partitions {
		r.standings[p.Partition] = p
	}
	spans, err := r.reader.Since(ctx, r.Since)
	for _, l := range r.reader.Losses {
		p := transport.Partition{Topic: l.Topic, ID: l.Partition}
		if l.Cause == inboxdb.Passed && l.TopicID == r.standings[p].TopicID && spans[p].From <= l.From && l.To <= spans[p].To {
			r.repairable = append(r.repairable, l)
		}
	}
	return spans, err
}

func (r *run) finishRepair(ctx context.Context) error {
	if err := r.store.FinishRepair(ctx, r.action(), r.repairable...); err != nil {
		return err
	}
	r.report.Losses = slices.DeleteFunc(slices.Clone(r.report.Losses), func(l admin.Loss) bool { return slices.Contains(r.repairable, l) })
	return nil
}

func (r *run) count() {
	p := &r.report
	counters := [...]*int64{
		skipped: &p.Skipped, notReached: &p.NotReached, missingLesser: &p.Missing, missing: &p.Missing, reported: &p.Missing,
		forgotten: &p.Forgotten, beforeAdoption: &p.BeforeAdoption, parked: &p.Parked,
		claimedSkipped: &p.Skipped, discarded: &p.Discarded, handled: &p.Handled,
	}
	for _, c := range r.classes {
		*counters[c]++
	}
	p.Events = int64(len(r.classes))
}
