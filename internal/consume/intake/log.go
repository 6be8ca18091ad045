package intake

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// This file keeps what the group must remember of Kafka's logs, for status and reconcile.

const lookInterval = 5 * time.Second

// watchLog looks for lost records. Only the first look that succeeds is one of starting.
func (r *Reader) watchLog(ctx context.Context, started bool) {
	for retry.Sleep(ctx, lookInterval) {
		mode := position.Starting
		if started {
			mode = position.Running
		}
		if r.look(ctx, mode) {
			started = true
		}
	}
}

// look tries once, since an offline partition must not stop the others.
func (r *Reader) look(ctx context.Context, mode position.Mode) (worked bool) {
	if r.log == nil {
		return false
	}
	limited, cancel := context.WithTimeout(ctx, BrokerTimeout)
	defer cancel()
	_, err := r.tracker.Look(limited, r.log, r.intake.handlers.Topics(), mode)
	r.looking.Observe(ctx, err)
	return err == nil
}

// lookOnceMore notes how far the group has got, since a topic may be gone before it runs again.
func (r *Reader) lookOnceMore(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	r.look(ctx, position.Running)
}

// recordBeginnings notes, for each of our handlers that is new, where the group begins with it.
// On a topic that the group has not read through this library, that is its committed offsets. On
// one that it has, other replicas may have skipped the type past those, so it is the topic's end.
func (r *Reader) recordBeginnings(ctx context.Context) error {
	registered, _, err := r.intake.store.Registered(ctx)
	if err != nil {
		return err
	}
	for _, h := range registered {
		if h.Began != nil || r.intake.handlers.Local(h.Key) == nil {
			continue
		}
		known := slices.ContainsFunc(registered, func(other inboxdb.Registration) bool { return other.Topic == h.Topic && other.Began != nil })
		if h.Began, err = r.beginning(ctx, h.Topic, known); err != nil {
			return fmt.Errorf("offsets of %s: %w", h.Topic, err)
		}
		if err := r.intake.store.RecordBeginning(ctx, h); err != nil {
			return err
		}
	}
	return nil
}

// beginning is never nil. It is empty for a pattern, whose topics each have their own.
func (r *Reader) beginning(ctx context.Context, topic string, known bool) (map[int32]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, BrokerTimeout)
	defer cancel()
	var (
		offsets transport.Offsets
		err     error
	)
	switch {
	case route.IsPattern(topic):
	case known:
		offsets, err = r.progress.EndOffsets(ctx, []string{topic})
	default:
		offsets, err = r.progress.CommittedOffsets(ctx, r.intake.store.Group(), []string{topic})
	}
	if offsets[topic] == nil {
		return map[int32]int64{}, err
	}
	return offsets[topic], err
}
