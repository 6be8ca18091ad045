package consume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// brokerTimeout bounds each question to the broker.
const brokerTimeout = 10 * time.Second

// outageBackoff spaces the tries of an activity whose server is in trouble.
var outageBackoff = retry.Policy{Initial: 20 * time.Millisecond, Max: time.Second}

// Broker is inbox.Broker.
type Broker interface {
	message.Publisher
	Subscriber(group string) (message.Subscriber, error)
}

// session is one call of Run.
type session struct {
	*Engine
	broker   Broker             // nil when only webhooks feed the group
	progress transport.Progress // nil when the broker cannot report it
	queue    *queue
	marks    atomic.Pointer[marks]
	pulse    pulse

	pollNow, copyNow bell
	receiving        atomic.Bool
	subscriber       message.Subscriber // set before receiving
	database, kafka  *retry.Outage

	cancel context.CancelFunc
	fatal  atomic.Pointer[error]
}

// Run consumes until ctx ends. It returns an error only for what waiting cannot mend.
func (e *Engine) Run(ctx context.Context, broker Broker) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &session{
		Engine: e, broker: broker, queue: newQueue(), pollNow: newBell(), copyNow: newBell(), cancel: cancel,
		database: retry.NewOutage(e.telemetry.logger, "inbox: using Postgres"),
		kafka:    retry.NewOutage(e.telemetry.logger, "inbox: using the broker"),
	}
	s.marks.Store(&marks{})
	s.progress, _ = broker.(transport.Progress)
	if broker != nil && s.progress == nil && e.config.AbsentAfter == 0 {
		return fmt.Errorf("broker %T cannot report a group's progress, which tells that an event will never come: set Config.AbsentAfter", broker)
	}
	if err := e.begin(s); err != nil {
		return err
	}
	defer e.session.Store(nil)
	s.run(ctx)
	if err := s.fatal.Load(); err != nil {
		return *err
	}
	return nil
}

func (e *Engine) begin(s *session) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.usable(); err != nil {
		return err
	}
	if !e.session.CompareAndSwap(nil, s) {
		return errors.New("the consumer is already running")
	}
	e.set.Store(nil)
	return nil
}

func (s *session) run(ctx context.Context) {
	registered := s.persist(ctx, s.database, func() error {
		_, err := s.current(ctx)
		if errors.Is(err, schema.ErrNotMigrated) || errors.Is(err, schema.ErrTooNew) {
			s.fail(err)
		}
		return err
	})
	if !registered {
		return
	}
	defer s.telemetry.observe(ctx, s.Engine)()
	s.pulse.beat()

	var wg sync.WaitGroup
	for range s.config.Concurrency {
		wg.Go(func() { s.work(ctx) })
	}
	for _, loop := range []func(context.Context){s.poll, s.copyDeadLetters, s.watchAbsences, s.announce, s.prune, s.subscribe} {
		wg.Go(func() { loop(ctx) })
	}
	<-ctx.Done()
	s.queue.close()
	wg.Wait()
}

// fail ends the session with an error.
func (s *session) fail(err error) {
	s.fatal.CompareAndSwap(nil, &err)
	s.cancel()
}

// persist repeats try until it works, and reports false if ctx ends first.
func (s *session) persist(ctx context.Context, tracker *retry.Outage, try func() error) bool {
	for failures := 1; ; failures++ {
		err := try()
		tracker.Observe(ctx, err)
		if err == nil {
			return true
		}
		if !retry.Sleep(ctx, outageBackoff.Delay(failures)) {
			return false
		}
	}
}

// work is one worker's life.
func (s *session) work(ctx context.Context) {
	for failures, waited := 0, 0; ; {
		shares := s.queue.take(triageWidth(waited))
		if shares == nil {
			return
		}
		var lanes [][]*item
		for _, sh := range shares {
			if live := dropRevoked(sh.items); len(live) > 0 {
				lanes = append(lanes, live)
			}
		}
		if len(lanes) > 0 {
			woken, err := s.advance(ctx, lanes)
			s.database.Observe(ctx, err)
			acknowledge(lanes)
			waited = waitingStreak(waited, lanes)
			s.queue.push(woken...)
			if failures++; err == nil {
				failures = 0
			} else {
				retry.Sleep(ctx, outageBackoff.Delay(failures))
			}
		}
		s.queue.giveBack(shares)
	}
}

// When a topic is ahead of another, event after event must wait. Parking them one to
// a transaction would cost as much as handling them, so a worker that has seen a few
// in a row triages about as many more at once. A wrong guess wastes no more than that.
func triageWidth(waited int) int { return max(1, waited-2) }

// waitingStreak counts how many events in a row were parked to wait.
func waitingStreak(before int, lanes [][]*item) int {
	if slices.ContainsFunc(lanes, func(items []*item) bool { return items[0].outcome != Waiting }) {
		return 0
	}
	return min(before+len(lanes), 2*maxLanes)
}

// dropRevoked settles the items that now belong to another replica, and returns the rest.
func dropRevoked(items []*item) []*item {
	live := make([]*item, 0, len(items))
	for _, it := range items {
		if it.revoked() {
			it.outcome = stale
			it.msg.Nack()
		} else {
			live = append(live, it)
		}
	}
	return live
}

func acknowledge(lanes [][]*item) {
	for _, items := range lanes {
		for _, it := range items {
			if it.msg != nil && it.outcome != unsettled {
				it.msg.Ack()
			}
		}
	}
}

// follow starts the work that a committed pass has left, sooner than polling would.
func (s *session) follow(settled []settlement) {
	for _, st := range settled {
		switch {
		case st.outcome == Dead:
			s.copyNow.ring()
		case st.outcome == Retrying && st.hold.Delay < 4*pollInterval:
			time.AfterFunc(st.hold.Delay, s.pollNow.ring)
		}
	}
}

// Health returns nil if the consumer is running and can reach Postgres and the broker.
func (e *Engine) Health(ctx context.Context) error {
	s := e.session.Load()
	if s == nil {
		return errors.New("the consumer is not running")
	}
	if err := s.database.Err(); err != nil {
		return err
	}
	if !s.receiving.Load() {
		return errors.Join(errors.New("the consumer has not subscribed yet"), s.kafka.Err())
	}
	ctx, cancel := context.WithTimeout(ctx, park.Timeout)
	defer cancel()
	if _, err := e.store.Generation(ctx); err != nil {
		return fmt.Errorf("using Postgres: %w", err)
	}
	if checker, ok := s.subscriber.(interface{ Health(context.Context) error }); ok {
		if err := checker.Health(ctx); err != nil {
			return err
		}
	}
	if s.progress != nil {
		if _, err := s.progress.CommittedOffsets(ctx, e.config.Group, e.topics()); err != nil {
			return fmt.Errorf("using the broker: %w", err)
		}
	}
	return nil
}
