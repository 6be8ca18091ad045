package monitor

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Backlog is what a group has yet to read in Kafka, and what it never will.
type Backlog struct {
	// Topics is in the order of their names.
	Topics []TopicLag
	// Losses are those that no operator has accepted.
	Losses []inboxdb.Loss
}

// TopicLag is how far a group is behind in one topic.
type TopicLag struct {
	Topic   string
	Records int64
	// Age is that of the oldest unfinished record; 0 if there is none, or the broker cannot tell.
	Age time.Duration
}

// Broker tells how far a group has read. Ages, patterns and lost records need one of
// ours, for which transport.LogOf is not nil.
type Broker interface {
	EndOffsets(ctx context.Context, topics []string) (transport.Offsets, error)
	CommittedOffsets(ctx context.Context, group string, topics []string) (transport.Offsets, error)
}

const partitionsAtOnce = 8

// ReadBacklog reads a group's backlog in topics, which may be patterns. Without a broker, or with
// its error, it has only the losses that are remembered.
func ReadBacklog(ctx context.Context, db *inboxdb.Viewer, broker Broker, group string, topics []string) (Backlog, error) {
	sight, err := Look(ctx, db, broker, group, topics)
	lags, ageErr := lagsOf(ctx, transport.LogOf(broker), sight.Partitions)
	return Backlog{lags, sight.Losses}, cmp.Or(err, ageErr)
}

// Look finds where a group stands, as far as the broker can tell. With an error, it has
// only the losses that are remembered.
func Look(ctx context.Context, db *inboxdb.Viewer, broker Broker, group string, topics []string) (sight position.Sight, err error) {
	// Kafka's silence may use up the caller's time, so these are read first.
	losses, err := db.StoreOf(group).Losses(ctx)
	if err != nil {
		return sight, err
	}
	if history, ok := transport.LogOf(broker).(transport.History); ok {
		if sight, err = compare(ctx, db, history, group, topics); err == nil {
			return sight, nil
		}
	} else if broker != nil {
		sight.Partitions, err = standings(ctx, broker, group, topics)
	}
	sight.Losses = losses
	return sight, err
}

// compare remembers what it finds if the role may, since the evidence can go. A viewer
// finds the same, and writes nothing.
func compare(ctx context.Context, db *inboxdb.Viewer, log transport.History, group string, topics []string) (position.Sight, error) {
	mayRecord, err := db.MayRecordLosses(ctx)
	if err != nil {
		return position.Sight{}, err
	}
	replicas, err := db.Replicas(ctx, group)
	if err != nil {
		return position.Sight{}, err
	}
	mode := position.Stopped
	switch {
	case !mayRecord:
		mode = position.ReadOnly
	case slices.ContainsFunc(replicas, func(r inboxdb.ReplicaStatus) bool { return r.Live }):
		mode = position.Running
	}
	return position.New(db.StoreOf(group)).Look(ctx, log, topics, mode)
}

// standings is for a broker that tells offsets and no history.
func standings(ctx context.Context, broker Broker, group string, topics []string) (all []position.Standing, err error) {
	var firsts transport.Offsets
	if log := transport.LogOf(broker); log != nil {
		if topics, err = route.Resolve(ctx, log, topics); err == nil {
			firsts, err = log.FirstOffsets(ctx, topics)
		}
	}
	if err != nil {
		return nil, err
	}
	topics = route.Expand(topics, nil)
	committed, err := broker.CommittedOffsets(ctx, group, topics)
	if err != nil {
		return nil, err
	}
	ends, err := broker.EndOffsets(ctx, topics)
	for topic, partitions := range ends {
		for id, end := range partitions {
			s := position.Standing{Resume: firsts[topic][id]}
			s.Partition = transport.Partition{Topic: topic, ID: id}
			s.First = s.Resume
			s.End.Offset = end
			// A commit beyond the end is that of an older topic of the same name.
			if at := committed[topic][id]; at <= end {
				s.Resume = max(s.Resume, at)
			}
			all = append(all, s)
		}
	}
	return all, err
}

// lagsOf sums partitions by topic. The log may be nil.
func lagsOf(ctx context.Context, log transport.Log, partitions []position.Standing) (lags []TopicLag, err error) {
	slices.SortFunc(partitions, func(a, b position.Standing) int { return cmp.Compare(a.Topic, b.Topic) })
	oldest := make([]time.Time, len(partitions))
	if log != nil {
		readers, ctx := errgroup.WithContext(ctx)
		readers.SetLimit(partitionsAtOnce)
		for i, p := range partitions {
			readers.Go(func() (err error) {
				oldest[i], err = p.Oldest(ctx, log)
				return err
			})
		}
		err = readers.Wait()
	}
	for i, p := range partitions {
		if i == 0 || p.Topic != partitions[i-1].Topic {
			lags = append(lags, TopicLag{Topic: p.Topic})
		}
		lag := &lags[len(lags)-1]
		lag.Records += max(0, p.End.Offset-p.Resume)
		if !oldest[i].IsZero() {
			lag.Age = max(lag.Age, time.Since(oldest[i]))
		}
	}
	return lags, err
}
