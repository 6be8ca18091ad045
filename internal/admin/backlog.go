package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Backlog is what a group has yet to read in Kafka, and what it never will.
type Backlog struct {
	// Topics is in the order of their names.
	Topics []TopicLag
	// Losses are those that no operator has accepted.
	Losses []Loss
}

// TopicLag is how far a group is behind in one topic.
type TopicLag struct {
	Topic   string
	Records int64
	// Age is that of the oldest unfinished record; 0 if there is none, or the broker cannot tell.
	Age time.Duration
}

// Loss is records that left Kafka before a group could read them.
type Loss = position.Loss

const (
	partitionsAtOnce = 8

	lookerSQL = `SELECT has_table_privilege('{{schema}}.positions', 'UPDATE') AND current_setting('transaction_read_only') = 'off',
		EXISTS (SELECT FROM {{schema}}.replicas WHERE group_name = $1 AND seen_at > now() - $2::bigint * interval '1 microsecond')`
)

// Positions returns what a group remembers of Kafka's logs.
func (s *Store) Positions(group string) *position.Store { return position.New(s.pool, s.schema, group) }

// Backlog reads a group's backlog in topics, which may be patterns. Without a broker, or with
// its error, it has only the losses that are remembered.
func (s *Store) Backlog(ctx context.Context, broker Broker, group string, topics []string) (Backlog, error) {
	sight, err := s.look(ctx, broker, group, topics)
	lags, ageErr := lagsOf(ctx, transport.LogOf(broker), sight.Partitions)
	return Backlog{lags, sight.Losses}, cmp.Or(err, ageErr)
}

// look finds where a group stands, as far as the broker can tell. With an error, it has
// only the losses that are remembered.
func (s *Store) look(ctx context.Context, broker Broker, group string, topics []string) (sight position.Sight, err error) {
	// Kafka's silence may use up the caller's time, so these are read first.
	losses, err := s.Positions(group).Losses(ctx)
	switch history, ok := transport.LogOf(broker).(transport.History); {
	case err != nil:
	case ok:
		if sight, err = s.compare(ctx, history, group, topics); err == nil {
			return sight, nil
		}
	case broker != nil:
		sight.Partitions, err = standings(ctx, broker, group, topics)
	}
	sight.Losses = losses
	return sight, err
}

// compare remembers what it finds if the role may, since the evidence can go. A viewer
// finds the same, and writes nothing.
func (s *Store) compare(ctx context.Context, log transport.History, group string, topics []string) (position.Sight, error) {
	type looker struct{ MayWrite, Live bool }
	l, err := one(query(ctx, s, pgx.RowToStructByPos[looker], lookerSQL, group, park.LiveWindow.Microseconds()))
	if err != nil {
		return position.Sight{}, err
	}
	mode := position.Stopped
	switch {
	case !l.MayWrite:
		mode = position.ReadOnly
	case l.Live:
		mode = position.Running
	}
	return s.Positions(group).Look(ctx, log, topics, mode)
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
