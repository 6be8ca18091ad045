// Package redrive sends dead letters that exist only in Kafka back to their topic.
package redrive

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/topics"
)

// Options says which letters to send. The Action and Topic are required.
type Options struct {
	admin.Action
	// Topic is where the letters go back to, and From where they are; default <Topic>.dlq.
	Topic, From string
	// The filters, when set. The times are those of the dead letters' records.
	ID, Type, AggregateID string
	Since, Until          time.Time
	// DryRun sends and records nothing.
	DryRun bool
}

// Outcome is what a redrive did with a letter.
type Outcome string

// The outcomes.
const (
	Sent        Outcome = "sent"
	WouldSend   Outcome = "would-send"
	AlreadySent Outcome = "already-sent"
	Parked      Outcome = "parked"   // it is in Postgres, to be replayed there
	Finished    Outcome = "finished" // the group has handled, skipped or discarded it
)

// Letter is one dead letter of the group that the filters select. Its JSON is eventctl's.
type Letter struct {
	ID        string    `json:"event_id"`
	Type      string    `json:"event_type"`
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	Time      time.Time `json:"time,omitzero"`
	Outcome   Outcome   `json:"outcome"`
}

type run struct {
	Options
	store     *admin.Store
	publisher message.Publisher
	ends      []int64
	promised  map[string]bool // the ids that a dry run would have sent
}

// Run sends the letters one at a time, in each partition's order, and stops at the
// first that fails. It calls each for every letter selected, sent or not.
func Run(ctx context.Context, store *admin.Store, log transport.Log, publisher message.Publisher, o Options, each func(Letter)) error {
	o.From = cmp.Or(o.From, topics.DLQ(o.Topic))
	if err := cmp.Or(o.Validate(), store.Check(ctx)); err != nil {
		return err
	}
	ends, err := log.EndOffsets(ctx, []string{o.From, o.Topic})
	if err != nil {
		return err
	}
	for _, topic := range []string{o.Topic, o.From} {
		if ends[topic] == nil {
			return fmt.Errorf("topic %s does not exist", topic)
		}
	}
	var starts transport.Offsets
	if !o.Since.IsZero() {
		if starts, err = log.OffsetsAt(ctx, []string{o.From}, o.Since); err != nil {
			return err
		}
	}
	r := run{Options: o, store: store, publisher: publisher, ends: make([]int64, len(ends[o.From])), promised: map[string]bool{}}
	for id, end := range ends[o.From] {
		r.ends[id] = end
	}
	return log.Scan(ctx, o.From, starts[o.From], ends[o.From], func(msg *message.Message) error {
		letter := transport.Record(o.From, msg)
		if !belongs(letter, o.Group, o.Topic) {
			return nil
		}
		record, e := revive(letter, o.Group, o.Topic)
		if !o.selects(letter, e) {
			return nil
		}
		outcome, err := r.redrive(ctx, inboxdb.Stray{ID: e.ID, Type: e.Type, Topic: o.From, Partition: letter.Partition, Offset: letter.Offset, Ends: r.ends}, record)
		if err != nil {
			return fmt.Errorf("redriving event %s: %w", e.ID, err)
		}
		each(Letter{e.ID, e.Type, letter.Partition, letter.Offset, letter.Time, outcome})
		return nil
	})
}

func (o Options) selects(letter envelope.Record, e envelope.Envelope) bool {
	fits := func(filter, value string) bool { return filter == "" || filter == value }
	return fits(o.ID, e.ID) && fits(o.Type, e.Type) && fits(o.AggregateID, letter.Aggregate(e, "")) &&
		!letter.Time.Before(o.Since) && (o.Until.IsZero() || letter.Time.Before(o.Until))
}

func (r *run) redrive(ctx context.Context, stray inboxdb.Stray, record envelope.Record) (Outcome, error) {
	known, err := r.store.Know(ctx, r.Group, []inboxdb.Identity{{ID: stray.ID}})
	switch {
	case err != nil:
		return "", err
	case known.Events[0].Stored():
		return Parked, nil
	case known.Events[0].Has():
		return Finished, nil
	case r.DryRun:
		covered, err := r.store.Redriven(ctx, r.Group, stray)
		if covered || r.promised[stray.ID] {
			return AlreadySent, err
		}
		r.promised[stray.ID] = true
		return WouldSend, err
	}
	sent, err := r.store.Redrive(ctx, r.Action, stray, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, admin.SendTimeout)
		defer cancel()
		msg := transport.Message(record)
		msg.SetContext(ctx)
		return r.publisher.Publish(r.Topic, msg)
	})
	if !sent {
		return AlreadySent, err
	}
	return Sent, nil
}
