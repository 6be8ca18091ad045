package consume

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	lookInterval = 5 * time.Second
	// firstLookTimeout is short, since one offline partition must not keep the others waiting.
	firstLookTimeout = 3 * time.Second
)

// watchPositions keeps the group's positions in Postgres, until stop. It returns the context
// to subscribe with, whose gaps are recorded as losses.
func (s *session) watchPositions(ctx, subscribeCtx context.Context) (_ context.Context, stop func()) {
	log, ok := transport.LogOf(s.broker).(transport.History)
	if !ok {
		return subscribeCtx, func() {}
	}
	watching := retry.NewOutage(s.telemetry.logger, "inbox: looking for lost records")
	mode := position.Starting
	look := func(ctx context.Context, timeout time.Duration) {
		limited, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		_, err := s.positions.Look(limited, log, s.topics(), mode)
		if watching.Observe(ctx, err); err == nil {
			mode = position.Running
		}
	}
	look(ctx, firstLookTimeout)
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for retry.Sleep(ctx, lookInterval) {
			look(ctx, brokerTimeout)
		}
	}()
	onGap := func(ctx context.Context, gap transport.Gap) error { return s.positions.RecordGap(ctx, log, gap) }
	return transport.WithGapHandler(subscribeCtx, onGap), func() {
		cancel()
		<-done
		// The last commits may be gone with their topic before the group runs again.
		lastCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
		defer cancel()
		_, _ = s.positions.Look(lastCtx, log, s.topics(), position.Running) // the look before stands if this one fails
	}
}

func arrival(topic string, msg *message.Message) position.Arrival {
	return position.Arrival{Record: transport.Record(topic, msg), TopicID: transport.TopicID(msg.Context())}
}

// Record returns the record of a Router's message, with the id under which the group claims
// it. If that is not the one that the message came with, it gets it too.
func (g *Guard) Record(topic string, msg *message.Message) (envelope.Record, error) {
	ctx, a := msg.Context(), arrival(topic, msg)
	if to, ok := transport.Rewound(ctx); ok {
		a.CutTo = &to
	}
	err := g.maintain(ctx)
	if err == nil {
		err = g.engine.positions.Identify(ctx, a)
	}
	if id := a.Headers[envelope.HeaderEventID]; id != msg.Metadata[envelope.HeaderEventID] {
		transport.SetEventID(msg, id)
	}
	return a.Record, retry.Blameless(err)
}
