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

	"github.com/kazmaps/eventkit/internal/consume/decide"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// brokerTimeout bounds each question to the broker.
const brokerTimeout = 10 * time.Second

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
	marks    atomic.Pointer[decide.Marks]
	needed   neededMarks

	// A stop has three stages. When startCtx, which is Run's, ends, nothing new starts.
	// StopTimeout later, callCtx cancels the handlers. Then workCtx ends our last writes.
	startCtx, callCtx, workCtx context.Context

	pollNow, copyNow retry.Signal
	receiving        atomic.Bool
	subscriber       message.Subscriber // set before receiving
	// Each activity has its own, so that one's success does not hide another's failure.
	database, reading, identifying, recording, releasing, jobs, copying, kafka *retry.Outage

	cancel context.CancelFunc
	fatal  atomic.Pointer[error]
}

// Run consumes until ctx ends. It returns an error only for what waiting cannot mend.
func (e *Engine) Run(ctx context.Context, broker Broker) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outage := func(activity string) *retry.Outage { return retry.NewOutage(e.telemetry.logger, "inbox: "+activity) }
	s := &session{
		Engine: e, broker: broker, pollNow: retry.NewSignal(), copyNow: retry.NewSignal(), startCtx: ctx, cancel: cancel,
		database: outage("using Postgres"), reading: outage("reading parked events"), recording: outage("recording what became of events"),
		identifying: outage("noting where records come from"), releasing: outage("releasing events whose predecessors never came"),
		jobs: outage("recording the progress of jobs"), copying: outage("copying dead letters to the broker"), kafka: outage("using the broker"),
	}
	s.marks.Store(&decide.Marks{})
	s.needed.stamps = map[string]park.Stamp{}
	s.progress, _ = broker.(transport.Progress)
	if broker != nil && s.progress == nil && e.config.AbsentAfter == 0 {
		return fmt.Errorf("broker %T cannot report a group's progress, which tells that an event will never come: set Config.AbsentAfter", broker)
	}
	if _, lists := broker.(transport.TopicLister); broker != nil && !lists && slices.ContainsFunc(e.topics(), route.IsPattern) {
		return fmt.Errorf("broker %T cannot list its topics, which a pattern needs: name each topic", broker)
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
	var cancelCalls, cancelWork context.CancelFunc
	s.callCtx, cancelCalls = retry.Outlasting(ctx, s.config.StopTimeout)
	defer cancelCalls()
	s.workCtx, cancelWork = retry.Outlasting(s.callCtx, 3*grace)
	defer cancelWork()

	heart := s.newHeart()
	// The first beat comes before any call, since it tells of pauses and of crashes.
	registered := s.persist(ctx, s.database, func() error {
		_, err := s.current(ctx)
		if schema.Unusable(err) {
			s.fail(err)
		}
		if err != nil {
			return err
		}
		return heart.beat(ctx)
	})
	defer heart.leave()
	if !registered {
		return
	}
	defer s.telemetry.observe(ctx, s.Engine)()

	// These two last until the calls are over: the group must know that we live, and the
	// broker must take the last acknowledgements.
	drainCtx, drained := context.WithCancel(s.workCtx)
	var wg sync.WaitGroup
	s.scheduler.open(s.work, s.pollNow)
	wg.Go(func() { heart.run(drainCtx) })
	wg.Go(func() { s.subscribe(ctx, drainCtx) })
	for _, loop := range []func(context.Context){s.poll, s.copyDeadLetters, s.watchAbsences, s.prune, s.exportStatus} {
		wg.Go(func() { loop(ctx) })
	}
	<-ctx.Done()
	s.scheduler.close()
	drained()
	wg.Wait()
	listenCtx, cancel := context.WithTimeout(s.workCtx, grace)
	defer cancel()
	s.hooks.await(listenCtx)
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
		if !retry.Sleep(ctx, retry.Server.Delay(failures)) {
			return false
		}
	}
}

// every runs a chore at once, and then after each interval or wake-up. While Postgres is
// away it leaves the tries to the heartbeat, which backs off for them all.
func (s *session) every(ctx context.Context, interval time.Duration, wake retry.Signal, chore func()) {
	for alive := true; alive; alive = wake.Wait(ctx, interval) {
		if s.database.Err() == nil {
			chore()
		}
	}
}

// work takes a turn, and then those that the scheduler gives the same goroutine.
func (s *session) work(t *turn) {
	for t != nil {
		t.ctx, t.callCtx, t.startCtx = s.workCtx, s.callCtx, s.startCtx
		all := t.parts
		var err error
		if t.begun == nil {
			t.parts = dropRevoked(all)
		}
		if len(t.parts) > 0 {
			err = s.perform(t)
			acknowledge(t.parts)
		}
		t.parts = all
		t = s.scheduler.finish(t, err)
		if err != nil {
			s.recording.Observe(s.startCtx, err)
		}
	}
}

// dropRevoked gives up the items that now belong to another replica, and returns the rest.
func dropRevoked(parts [][]*item) [][]*item {
	if !anyRevoked(parts) {
		return parts
	}
	var live [][]*item
	for _, items := range parts {
		items = slices.DeleteFunc(slices.Clone(items), func(it *item) bool {
			if it.revoked() {
				it.outcome = stale
				it.msg.Nack()
			}
			return it.outcome == stale
		})
		if len(items) > 0 {
			live = append(live, items)
		}
	}
	return live
}

func anyRevoked(parts [][]*item) bool {
	return slices.ContainsFunc(parts, func(items []*item) bool { return slices.ContainsFunc(items, (*item).revoked) })
}

func acknowledge(parts [][]*item) {
	for _, items := range parts {
		for _, it := range items {
			if it.msg != nil && it.outcome != pending {
				it.msg.Ack()
			}
		}
	}
}

// follow starts the work that a committed step has left, sooner than polling would.
func (s *session) follow(st *step) {
	switch {
	case st.outcome == Dead:
		s.copyNow.Wake()
	case st.outcome == Queued:
		s.pollNow.Wake()
	case st.outcome == Waiting && st.Hold.AwaitedTopic != "" && st.item.Stored():
		s.needed.note(st.Hold.AwaitedTopic, st.item.Stamp)
	case st.outcome == Retrying && st.Hold.Delay < 4*pollInterval:
		time.AfterFunc(st.Hold.Delay, s.pollNow.Wake)
	}
}
