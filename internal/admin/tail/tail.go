// Package tail reads topics as they grow, in no group.
package tail

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const pollInterval = 250 * time.Millisecond

// Options says what to read.
type Options struct {
	// Topics are names or patterns.
	Topics []string
	// Since is where to begin; zero for the present ends.
	Since time.Time
	// Follow goes on with new records until the context ends.
	Follow bool
	// Began, if set, is called once no later record can be missed.
	Began func(topics []string)
}

// Records yields each partition's records in order, merged by their timestamps. An
// error is the last thing that it yields.
func Records(ctx context.Context, log transport.Log, o Options) iter.Seq2[envelope.Record, error] {
	return func(yield func(envelope.Record, error) bool) {
		r := reader{log: log, Options: o}
		if err := r.run(ctx, func(record envelope.Record) bool { return yield(record, nil) }); err != nil && !errors.Is(err, errEnough) {
			yield(envelope.Record{}, err)
		}
	}
}

var errEnough = errors.New("the caller wants no more")

type reader struct {
	Options
	log  transport.Log
	next transport.Offsets
}

func (r *reader) run(ctx context.Context, each func(envelope.Record) bool) error {
	if err := r.begin(ctx); err != nil {
		return err
	}
	for {
		names, err := route.Resolve(ctx, r.log, r.Topics)
		if err != nil {
			return err
		}
		ends, err := r.log.EndOffsets(ctx, names)
		if err != nil {
			return err
		}
		if err := r.merge(ctx, ends, each); err != nil || !r.Follow {
			return err
		}
		if !retry.Sleep(ctx, pollInterval) {
			return ctx.Err()
		}
	}
}

func (r *reader) begin(ctx context.Context) error {
	names, err := route.Resolve(ctx, r.log, r.Topics)
	switch {
	case err != nil:
	case r.Since.IsZero():
		r.next, err = r.log.EndOffsets(ctx, names)
	default:
		r.next, err = r.log.OffsetsAt(ctx, names, r.Since)
	}
	if err != nil {
		return err
	}
	for _, name := range r.Topics {
		if !slices.ContainsFunc(names, func(topic string) bool { return route.Matches(name, topic) && r.next[topic] != nil }) {
			return fmt.Errorf("topic %s does not exist", name)
		}
	}
	if r.Began != nil {
		r.Began(names)
	}
	return nil
}

// cursor is a partition's next record, and the way to the one after.
type cursor struct {
	head envelope.Record
	pull func() (envelope.Record, error, bool)
}

// merge passes on the records below ends.
func (r *reader) merge(ctx context.Context, ends transport.Offsets, each func(envelope.Record) bool) error {
	var open []cursor
	advance := func(c cursor) (err error) {
		var more bool
		if c.head, err, more = c.pull(); more && err == nil {
			at, _ := slices.BinarySearchFunc(open, c.head.Time, func(o cursor, t time.Time) int { return o.head.Time.Compare(t) })
			open = slices.Insert(open, at, c)
		}
		return err
	}
	for topic, partitions := range ends {
		if r.next[topic] == nil {
			r.next[topic] = map[int32]int64{}
		}
		for id, end := range partitions {
			if end < r.next[topic][id] {
				r.next[topic][id] = 0 // the topic was recreated
			}
			if end == r.next[topic][id] {
				continue
			}
			pull, stop := iter.Pull2(r.partition(ctx, topic, id, r.next[topic][id], end))
			defer stop()
			if err := advance(cursor{pull: pull}); err != nil {
				return err
			}
		}
	}
	for len(open) > 0 {
		first := open[0]
		open = open[1:]
		r.next[first.head.Topic][first.head.Partition] = first.head.Offset + 1
		if !each(first.head) {
			return errEnough
		}
		if err := advance(first); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) partition(ctx context.Context, topic string, id int32, from, to int64) iter.Seq2[envelope.Record, error] {
	return func(yield func(envelope.Record, error) bool) {
		err := r.log.Scan(ctx, topic, map[int32]int64{id: from}, map[int32]int64{id: to}, func(msg *message.Message) error {
			if !yield(transport.Record(topic, msg), nil) {
				return errEnough
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			yield(envelope.Record{}, err)
		}
	}
}
