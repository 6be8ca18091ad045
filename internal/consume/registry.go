package consume

import (
	"context"
	"fmt"
	"slices"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// current returns the group's handlers as last seen, registering ours if need be.
func (e *Engine) current(ctx context.Context) (*route.Set, error) {
	if set := e.set.Load(); set != nil {
		return set, nil
	}
	checkCtx, cancel := context.WithTimeout(ctx, park.Timeout)
	defer cancel()
	if err := schema.Check(checkCtx, e.pool, e.config.Schema); err != nil {
		return nil, err
	}
	return e.reload(ctx)
}

// fresh is current, checked against the database just now.
func (e *Engine) fresh(ctx context.Context) (*route.Set, error) {
	set, err := e.current(ctx)
	if err != nil {
		return nil, err
	}
	generation, err := e.store.Generation(ctx)
	if err != nil || generation == set.Generation {
		return set, err
	}
	return e.reload(ctx)
}

// reload reads the group's handlers. Ours are registered if they are not among
// them, so a running replica undoes an unregistration or a restore.
func (e *Engine) reload(ctx context.Context) (*route.Set, error) {
	for {
		registered, generation, err := e.store.Registered(ctx)
		if err != nil {
			return nil, err
		}
		handlers := make([]route.Handler, len(registered))
		for i, r := range registered {
			handlers[i] = r.Handler
		}
		var missing []park.Registration
		for _, h := range e.Handlers() {
			if !slices.ContainsFunc(handlers, func(r route.Handler) bool { return r.Key == h.Key && (r.External || !h.External) }) {
				missing = append(missing, park.Registration{Handler: h.Handler})
			}
		}
		if len(missing) == 0 {
			set := route.NewSet(e.config.Group, generation, handlers)
			e.set.Store(set)
			return set, nil
		}
		if err := e.store.Register(ctx, e.config.Service, missing); err != nil {
			return nil, err
		}
	}
}

// recordBeginnings notes, for each of our handlers that is new, where the group
// begins with it. On a topic that the group has not read through this library,
// that is its committed offsets. On one that it has, other replicas may have
// skipped the type past those, so it is the topic's end.
func (e *Engine) recordBeginnings(ctx context.Context, progress transport.Progress) error {
	registered, _, err := e.store.Registered(ctx)
	if err != nil {
		return err
	}
	var begun []park.Registration
	for _, r := range registered {
		if r.Began != nil || (*e.handlers.Load())[r.Key] == nil {
			continue
		}
		known := slices.ContainsFunc(registered, func(o park.Registration) bool { return o.Topic == r.Topic && o.Began != nil })
		if r.Began, err = e.beginning(ctx, progress, r.Topic, known); err != nil {
			return fmt.Errorf("offsets of %s: %w", r.Topic, err)
		}
		begun = append(begun, r)
	}
	if len(begun) == 0 {
		return nil
	}
	return e.store.Register(ctx, e.config.Service, begun)
}

func (e *Engine) beginning(ctx context.Context, progress transport.Progress, topic string, known bool) (map[int32]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	var (
		offsets transport.Offsets
		err     error
	)
	if known {
		offsets, err = progress.EndOffsets(ctx, []string{topic})
	} else {
		offsets, err = progress.CommittedOffsets(ctx, e.config.Group, []string{topic})
	}
	if offsets[topic] == nil {
		return map[int32]int64{}, err
	}
	return offsets[topic], err
}

// elsewhere lists the group's handlers that only other replicas have.
func (e *Engine) elsewhere(set *route.Set) []string {
	var keys []string
	for _, h := range set.Handlers() {
		if (*e.handlers.Load())[h.Key] == nil {
			keys = append(keys, h.String())
		}
	}
	return keys
}
