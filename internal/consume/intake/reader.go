package intake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	// BrokerTimeout bounds each question to the broker.
	BrokerTimeout = 10 * time.Second

	// fetchRecords is about how many records share a transaction.
	fetchRecords = 1000
	// fetchTime is how long the reader waits for records before it sees to its other duties.
	fetchTime = 250 * time.Millisecond
	// discoveryInterval is how often the broker is asked for topics that fit a pattern.
	discoveryInterval = 2 * time.Second
)

var errCutOff = errors.New("this replica cannot reach Postgres")

// Broker is inbox.Broker.
type Broker interface {
	message.Publisher
	Subscriber(group string) (message.Subscriber, error)
}

// Replica is what a Reader needs to know of the replica that it runs in.
type Replica struct {
	// CutOff reports whether Postgres has been out of reach for so long that another should read.
	CutOff func() bool
	// Held reports whether a handler is paused, or held by an outage.
	Held func(route.Key) bool
	// Accept is offered the events that could run as soon as they are stored.
	Accept Accept
	// AbsentAfter is inbox.Config's.
	AbsentAfter time.Duration
}

// Reader feeds an Intake from a broker, for one call of Run.
type Reader struct {
	intake   *Intake
	tracker  *position.Tracker
	replica  Replica
	broker   Broker
	progress transport.Progress // nil if the broker cannot report it
	log      transport.History  // nil if the broker keeps none

	// member is nil while the reader is not in its group.
	member atomic.Pointer[member]
	// Each activity has its own, so that one's success does not hide another's failure.
	storing, releasing, usingBroker, looking *retry.Outage
}

// member is one stay in the consumer group.
type member struct {
	message.Subscriber
	source
}

// source is a subscriber, as the reader uses it.
type source interface {
	follow(topic string) error
	// fetch waits for records of some topics until ctx ends. Any other error is for good.
	fetch(ctx context.Context, topics []string) ([]transport.Batch, error)
	// store stores the batches of the last fetch, and acknowledges them.
	store(ctx context.Context, batches []transport.Batch) error
	// check returns inboxdb.ErrWentBack if what was stored no longer is.
	check(ctx context.Context) error
	// drained reports whether the group has stored all that lies before ends, which were read at since.
	drained(ctx context.Context, ends transport.Offsets, since time.Time) (bool, error)
	// close comes after the subscriber's.
	close()
}

// NewReader returns an error for a broker that cannot do what the handlers need.
func (in *Intake) NewReader(broker Broker, tracker *position.Tracker, replica Replica) (*Reader, error) {
	r := &Reader{
		intake: in, tracker: tracker, replica: replica, broker: broker,
		storing: in.telemetry.Outage("storing records"), releasing: in.telemetry.Outage("releasing events whose predecessors never came"),
		usingBroker: in.telemetry.Outage("using the broker"), looking: in.telemetry.Outage("looking for lost records"),
	}
	r.progress, _ = broker.(transport.Progress)
	r.log, _ = transport.LogOf(broker).(transport.History)
	if r.progress == nil && replica.AbsentAfter == 0 {
		return nil, fmt.Errorf("broker %T cannot report a group's progress, which tells that an event will never come: set Config.AbsentAfter", broker)
	}
	if _, lists := broker.(transport.TopicLister); !lists && slices.ContainsFunc(in.handlers.Topics(), route.IsPattern) {
		return nil, fmt.Errorf("broker %T cannot list its topics, which a pattern needs: name each topic", broker)
	}
	return r, nil
}

// Run reads until ctx ends. It returns an error only for what waiting cannot mend.
func (r *Reader) Run(ctx context.Context) error {
	// A batch that is being stored at a stop gets a moment more, which spares reading it again.
	workCtx, cancel := retry.Outlasting(ctx, time.Second)
	defer cancel()
	if r.progress != nil && !retry.Persist(ctx, r.usingBroker, func() error { return r.recordBeginnings(ctx) }) {
		return nil
	}
	// The first look comes before the first commit, which would hide what has expired in a partition that had none.
	looked := r.look(ctx, position.Starting)
	watchCtx, stopWatching := context.WithCancel(ctx)
	var watchers sync.WaitGroup
	watchers.Go(func() { r.watchLog(watchCtx, looked) })
	watchers.Go(func() { r.watchAbsences(watchCtx) })
	defer watchers.Wait()
	defer stopWatching()

	for ctx.Err() == nil {
		err := r.stay(ctx, workCtx)
		switch {
		case errors.Is(err, errCutOff):
			r.intake.telemetry.Logger.WarnContext(ctx, "inbox: leaving the group to other replicas until Postgres is back")
			for r.replica.CutOff() && retry.Sleep(ctx, fetchTime) {
				continue
			}
		case errors.Is(err, inboxdb.ErrWentBack):
			r.intake.telemetry.Logger.WarnContext(ctx, "inbox: Postgres has gone back in time; reading again from the positions that it has")
		case err != nil && ctx.Err() == nil:
			return err
		}
	}
	r.lookOnceMore(ctx)
	return nil
}

// stay joins the group, and reads until it has to leave.
func (r *Reader) stay(ctx, workCtx context.Context) error {
	group := r.intake.store.Group()
	subscriber, err := r.broker.Subscriber(group)
	if err != nil {
		return fmt.Errorf("subscriber for group %s: %w", group, err)
	}
	m := &member{Subscriber: subscriber, source: r.sourceOf(ctx, subscriber)}
	defer func() {
		r.member.Store(nil)
		if err := subscriber.Close(); err != nil {
			r.intake.telemetry.Logger.WarnContext(ctx, "inbox: closing the subscriber failed", "error", err)
		}
		m.close()
	}()

	var followed []string
	discover := func() error { return r.followNew(ctx, m, &followed) }
	if !retry.Persist(ctx, r.usingBroker, discover) {
		return nil
	}
	r.member.Store(m)
	backlog := newBacklog(r.intake, r.replica.Held)
	for discovered := time.Now(); ctx.Err() == nil; {
		if time.Since(discovered) > discoveryInterval {
			r.usingBroker.Observe(ctx, discover())
			discovered = time.Now()
		}
		if err := r.readOnce(ctx, workCtx, m, backlog, followed); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) sourceOf(ctx context.Context, subscriber message.Subscriber) source {
	if batches, ok := subscriber.(transport.BatchSubscriber); ok && r.log != nil {
		return newSeekingSource(r, batches)
	}
	return newPlainSource(ctx, r, subscriber)
}

// followNew follows the handlers' topics, and those that fit their patterns, unless it does already.
func (r *Reader) followNew(ctx context.Context, m *member, followed *[]string) error {
	topics, err := r.expand(ctx, r.intake.handlers.Topics())
	if err != nil {
		return err
	}
	for _, topic := range topics {
		if slices.Contains(*followed, topic) {
			continue
		}
		if err := m.follow(topic); err != nil {
			return err
		}
		*followed = append(*followed, topic)
	}
	return nil
}

// expand replaces the patterns among names with the broker's topics that fit them.
func (r *Reader) expand(ctx context.Context, names []string) ([]string, error) {
	lister, ok := r.broker.(transport.TopicLister)
	if !ok {
		return names, nil
	}
	ctx, cancel := context.WithTimeout(ctx, BrokerTimeout)
	defer cancel()
	return route.Resolve(ctx, lister, names)
}

// readOnce fetches from the topics that have room in Postgres, and stores what comes.
func (r *Reader) readOnce(ctx, workCtx context.Context, m *member, backlog *backlog, topics []string) error {
	if err := m.check(ctx); err != nil {
		return err
	}
	open, wait := backlog.open(ctx, topics)
	fetchCtx, cancel := context.WithTimeout(ctx, min(wait, fetchTime))
	defer cancel()
	batches, err := m.fetch(fetchCtx, open)
	if err != nil && fetchCtx.Err() == nil {
		return fmt.Errorf("the subscription ended: close the broker only after Run returns: %w", err)
	}
	if len(batches) == 0 {
		return nil
	}

	for failures := 1; ; failures++ {
		err := m.store(workCtx, batches)
		if errors.Is(err, inboxdb.ErrWentBack) || errors.Is(err, errCutOff) {
			return err
		}
		r.storing.Observe(ctx, err)
		if err == nil {
			backlog.note(batches)
			return nil
		}
		if !retry.Sleep(ctx, retry.Server.Delay(failures)) {
			return nil
		}
	}
}

// identify gives an id to each record that has none, and whose offset may have named another.
func (r *Reader) identify(ctx context.Context, batches []transport.Batch) error {
	var arrivals []position.Arrival
	for _, batch := range batches {
		arrivals = slices.Grow(arrivals, len(batch.Records))
		for _, record := range batch.Records {
			arrivals = append(arrivals, position.Arrival{Record: record, TopicID: batch.TopicID})
		}
	}
	return r.tracker.Identify(ctx, arrivals...)
}

// Health returns nil if the reader is in its group, can store records, and can reach the broker.
func (r *Reader) Health(ctx context.Context) error {
	if err := errors.Join(r.storing.Err(), r.releasing.Err()); err != nil {
		return err
	}
	m := r.member.Load()
	if m == nil {
		return errors.Join(errors.New("the consumer has not subscribed yet"), r.usingBroker.Err())
	}
	if checker, ok := m.Subscriber.(interface{ Health(context.Context) error }); ok {
		if err := checker.Health(ctx); err != nil {
			return err
		}
	}
	if r.progress == nil {
		return nil
	}
	topics := slices.DeleteFunc(r.intake.handlers.Topics(), route.IsPattern)
	if _, err := r.progress.CommittedOffsets(ctx, r.intake.store.Group(), topics); err != nil {
		return fmt.Errorf("using the broker: %w", err)
	}
	return nil
}
