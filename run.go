package eventkit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/consume"
	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	// topicsWait is how long the relay and the consumers wait at the start for the topics to be
	// made. It spares a first start the errors of a topic that is missing.
	topicsWait = 3 * time.Second
	// flushTimeout is how long a stop waits for the outbox to be sent.
	flushTimeout = 3 * time.Second
)

// Run runs the servers, the consumers and the relay until ctx ends, and rides out outages of
// Postgres and Kafka. Register every handler first. A server that has a TLSConfig serves HTTPS.
//
// It then stops them in the order in which they feed each other. Requests get Config.DrainTimeout
// to finish, handlers get Config.Inbox.StopTimeout, and the relay gets 3 s to send what they
// added. By default that takes at most 28 s, even if no server answers. What is left over stays
// in Postgres, for another replica or the next start.
//
// Run returns nil after such a stop. It also stops, and returns the error, on what waiting cannot
// mend, such as a port in use or a mistake in a call of inbox.Handle. It may be called once.
func (s *Service) Run(ctx context.Context, servers ...*http.Server) error {
	if s.started.Swap(true) {
		return errors.New("eventkit: Run was called twice")
	}
	groups, err := s.groupsWithHandlers()
	if err != nil {
		return fmt.Errorf("eventkit: %w", err)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	requests, handlers, relay := newStage(ctx, stop), newStage(ctx, stop), newStage(ctx, stop)

	for _, server := range servers {
		requests.run(func(ctx context.Context) error { return s.serve(ctx, server) })
	}
	relay.run(s.watchKafka)
	retry.Signal(s.kafkaAsked).Wait(ctx, topicsWait)
	relay.run(func(ctx context.Context) error { return s.Outbox.Relay(ctx, s.Broker) })
	for _, c := range groups {
		handlers.run(func(ctx context.Context) error { return c.Run(ctx, s.Broker) })
	}
	handlers.run(func(ctx context.Context) error { return s.refuseLateHandlers(ctx, groups) })

	<-ctx.Done()
	s.stopping.Store(true)
	requestsErr := requests.stop()
	handlersErr := handlers.stop()
	s.flush(ctx)
	return errors.Join(requestsErr, handlersErr, relay.stop())
}

// stage is the loops that stop together. They outlast the context of Run until their turn.
type stage struct {
	ctx    context.Context
	cancel context.CancelFunc
	// failed begins the stop of the whole service.
	failed func()

	loops sync.WaitGroup
	mu    sync.Mutex
	err   error
}

func newStage(ctx context.Context, failed func()) *stage {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	return &stage{ctx: ctx, cancel: cancel, failed: failed}
}

func (s *stage) run(loop func(context.Context) error) {
	s.loops.Go(func() {
		if err := loop(s.ctx); err != nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.err = errors.Join(s.err, err)
			s.failed()
		}
	})
}

// stop ends the loops, and returns their errors once all have returned.
func (s *stage) stop() error {
	s.cancel()
	s.loops.Wait()
	return s.err
}

// serve runs a server until ctx ends, and then lets its requests finish.
func (s *Service) serve(ctx context.Context, server *http.Server) error {
	ended := make(chan error, 1)
	go func() {
		if server.TLSConfig != nil {
			ended <- server.ListenAndServeTLS("", "")
		} else {
			ended <- server.ListenAndServe()
		}
	}()
	select {
	case err := <-ended:
		return fmt.Errorf("eventkit: serving HTTP: %w", err)
	case <-ctx.Done():
	}
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.config.DrainTimeout)
	defer cancel()
	if err := server.Shutdown(draining); err != nil {
		s.logger.WarnContext(ctx, "requests outlast the stop, and are cancelled", "after", s.config.DrainTimeout)
		_ = server.Close() // its listeners are closed already
	}
	return nil
}

// flush waits for what has been added to be sent, by this replica's relay or by the active one.
func (s *Service) flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
	defer cancel()
	if err := s.pending.AwaitSent(ctx); err != nil {
		s.logger.WarnContext(ctx, "events may be left in the outbox, for another replica or the next start", "error", err)
	}
}

// groupsWithHandlers returns the consumers to run, by their groups, and the mistakes in calls of Group.
func (s *Service) groupsWithHandlers() (map[string]*inbox.Consumer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	groups := maps.Clone(s.groups)
	maps.DeleteFunc(groups, func(_ string, c *inbox.Consumer) bool { return !(*consume.Engine)(c).Registered() })
	return groups, errors.Join(s.mistakes...)
}

// refuseLateHandlers fails when a group that is not running gets a handler, which would never be
// called. A running Consumer refuses a further handler by itself.
func (s *Service) refuseLateHandlers(ctx context.Context, running map[string]*inbox.Consumer) error {
	for retry.Sleep(ctx, time.Second) {
		groups, err := s.groupsWithHandlers()
		if err != nil {
			return fmt.Errorf("eventkit: %w", err)
		}
		for name := range groups {
			if running[name] == nil {
				return fmt.Errorf("eventkit: group %s got a handler after Run began: register every handler first", name)
			}
		}
	}
	return nil
}
