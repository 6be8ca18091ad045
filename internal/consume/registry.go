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
	if err := schema.CheckFor(ctx, e.pool, e.config.Schema, schema.Consumer); err != nil {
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
	// A changed IDHeader is registered only on starting, or two versions would take turns for ever.
	for starting := e.set.Load() == nil; ; starting = false {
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
			if !slices.ContainsFunc(handlers, func(r route.Handler) bool {
				idKnown := h.IDHeader == "" || r.IDHeader == h.IDHeader || r.IDHeader != "" && !starting
				return r.Key == h.Key && (r.External || !h.External) && idKnown
			}) {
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
func (s *session) recordBeginnings(ctx context.Context) error {
	registered, _, err := s.store.Registered(ctx)
	if err != nil {
		return err
	}
	running := slices.ContainsFunc(registered, func(r park.Registration) bool { return r.Began != nil })
	var begun []park.Registration
	for _, r := range registered {
		h := (*s.handlers.Load())[r.Key]
		if r.Began != nil || h == nil {
			continue
		}
		known := slices.ContainsFunc(registered, func(o park.Registration) bool { return o.Topic == r.Topic && o.Began != nil })
		committed, ends, err := s.offsets(ctx, r.Topic)
		if err != nil {
			return fmt.Errorf("offsets of %s: %w", r.Topic, err)
		}
		if r.Began = committed[r.Topic]; known {
			r.Began = ends[r.Topic]
		}
		if r.Began == nil {
			r.Began = map[int32]int64{}
		}
		if running && !known && h.StartAt.IsZero() && unread(committed, ends) {
			s.telemetry.logger.WarnContext(ctx, "inbox: a new handler is about to run its topic's history, after later events that the group has "+
				"already handled; give it inbox.StartAt to leave the history out", "handler", h.String())
		}
		begun = append(begun, r)
	}
	if len(begun) == 0 {
		return nil
	}
	return s.store.Register(ctx, s.config.Service, begun)
}

// offsets returns the group's commits and the ends of a topic, or of those that fit a pattern.
func (s *session) offsets(ctx context.Context, name string) (committed, ends transport.Offsets, err error) {
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	topics, err := s.expand(ctx, []string{name})
	if err != nil || len(topics) == 0 {
		return nil, nil, err
	}
	if committed, err = s.progress.CommittedOffsets(ctx, s.config.Group, topics); err != nil {
		return nil, nil, err
	}
	ends, err = s.progress.EndOffsets(ctx, topics)
	return committed, ends, err
}

func unread(committed, ends transport.Offsets) bool {
	for topic, partitions := range ends {
		for id, end := range partitions {
			if end > committed[topic][id] {
				return true
			}
		}
	}
	return false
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
