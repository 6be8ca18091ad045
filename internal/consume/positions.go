package consume

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const lookInterval = 5 * time.Second

// positionWatch keeps a running group's positions in Postgres.
type positionWatch struct {
	*session
	log     transport.History // nil if the broker keeps none
	outage  *retry.Outage
	started atomic.Bool // a look has succeeded
	waited  sync.Once
}

func (s *session) newPositionWatch() *positionWatch {
	log, _ := transport.LogOf(s.broker).(transport.History)
	return &positionWatch{session: s, log: log, outage: retry.NewOutage(s.telemetry.logger, "inbox: looking for lost records")}
}

// withGaps returns the context to subscribe with, whose gaps are recorded as losses.
func (w *positionWatch) withGaps(ctx context.Context) context.Context {
	if w.log == nil {
		return ctx
	}
	return transport.WithGapHandler(ctx, func(ctx context.Context, gap transport.Gap) error { return w.positions.RecordGap(ctx, w.log, gap) })
}

func (w *positionWatch) run(ctx context.Context) {
	w.every(ctx, lookInterval, nil, func() { w.look(ctx) })
}

// beforeRecords has the first look come before the first commit, which would hide what expired
// in a partition that had none. It tries once, since an offline partition must not stop the others.
func (w *positionWatch) beforeRecords(ctx context.Context) {
	w.waited.Do(func() {
		if !w.started.Load() {
			w.look(ctx)
		}
	})
}

// afterCommits notes the last ones, which may be gone with their topic before the group runs again.
func (w *positionWatch) afterCommits(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	w.look(ctx)
}

func (w *positionWatch) look(ctx context.Context) {
	if w.log == nil {
		return
	}
	mode := position.Starting
	if w.started.Load() {
		mode = position.Running
	}
	limited, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	_, err := w.positions.Look(limited, w.log, w.topics(), mode)
	if w.outage.Observe(ctx, err); err == nil {
		w.started.Store(true)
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
