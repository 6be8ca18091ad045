// Package registry keeps a replica's handlers, registers them in Postgres, and knows those of the whole group.
package registry

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// Registry is safe for concurrent use, except that calls of Add must not overlap.
type Registry struct {
	store   *inboxdb.Store
	service string
	// checkSchema comes before the first registration.
	checkSchema func(context.Context) error

	// local is replaced, never changed.
	local atomic.Pointer[map[route.Key]*handler.Handler]
	// group is the handlers of all replicas; nil until ours are registered.
	group atomic.Pointer[route.Set]
	// stale is set once Postgres is known to have another generation of them.
	stale atomic.Bool
}

// New returns a Registry with no handlers.
func New(store *inboxdb.Store, service string, checkSchema func(context.Context) error) *Registry {
	r := &Registry{store: store, service: service, checkSchema: checkSchema}
	r.local.Store(&map[route.Key]*handler.Handler{})
	return r
}

// Add takes all the handlers, or none.
func (r *Registry) Add(handlers ...*handler.Handler) error {
	next := maps.Clone(*r.local.Load())
	for _, h := range handlers {
		switch {
		case h.Spec.Internal && h.Spec.Publisher != r.service:
			return fmt.Errorf("%s is internal to service %s: service %s may not subscribe", h, h.Spec.Publisher, r.service)
		case next[h.Key] != nil:
			return fmt.Errorf("%s has two handlers in group %s: use one, or a second group", h, r.store.Group())
		}
		next[h.Key] = h
	}
	r.local.Store(&next)
	r.Forget()
	return nil
}

// Local returns this replica's handler with a key, or nil.
func (r *Registry) Local(key route.Key) *handler.Handler { return (*r.local.Load())[key] }

// Handlers lists this replica's, sorted by key.
func (r *Registry) Handlers() []*handler.Handler {
	return slices.SortedFunc(maps.Values(*r.local.Load()), func(a, b *handler.Handler) int {
		return strings.Compare(a.Key.String(), b.Key.String())
	})
}

// Topics lists the topics and patterns of this replica's handlers.
func (r *Registry) Topics() []string {
	var names []string
	for key := range *r.local.Load() {
		names = append(names, key.Topic)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Forget has the next call of Current register this replica's handlers, as at a start.
func (r *Registry) Forget() { r.group.Store(nil) }

// Saw notes the generation that a heartbeat has read. If that is new, the next call of Current reloads.
func (r *Registry) Saw(generation int64) {
	if set := r.group.Load(); set != nil && set.Generation != generation {
		r.stale.Store(true)
	}
}

// Current returns the group's handlers as last seen, registering ours if need be.
func (r *Registry) Current(ctx context.Context) (*route.Set, error) {
	set := r.group.Load()
	if set == nil || r.stale.Load() {
		return r.Reload(ctx)
	}
	return set, nil
}

func (r *Registry) start(ctx context.Context) (*route.Set, error) {
	if err := r.checkSchema(ctx); err != nil {
		return nil, err
	}
	for _, h := range r.Handlers() {
		if h.Rate.Calls == 0 {
			continue
		}
		if err := r.store.SetRate(ctx, h.Rate); err != nil {
			return nil, err
		}
	}
	return r.load(ctx, true)
}

// Reload reads the group's handlers. Ours are registered if they are not among them, so a
// running replica undoes an unregistration or a restore.
func (r *Registry) Reload(ctx context.Context) (*route.Set, error) {
	if r.group.Load() == nil {
		return r.start(ctx)
	}
	return r.load(ctx, false)
}

func (r *Registry) load(ctx context.Context, starting bool) (*route.Set, error) {
	for ; ; starting = false {
		registered, generation, err := r.store.Registered(ctx)
		if err != nil {
			return nil, err
		}
		if missing := r.missing(registered, starting); len(missing) > 0 {
			if err := r.store.Register(ctx, r.service, missing); err != nil {
				return nil, err
			}
			continue
		}
		handlers := make([]route.Handler, len(registered))
		for i, registration := range registered {
			handlers[i] = registration.Handler
		}
		set := route.NewSet(r.store.Group(), generation, handlers)
		r.group.Store(set)
		r.stale.Store(false)
		return set, nil
	}
}

// missing lists those of our handlers that have to be registered. Changed options count only on
// starting, or two versions of a service would take turns for ever.
func (r *Registry) missing(registered []inboxdb.Registration, starting bool) (missing []inboxdb.Registration) {
	for _, h := range r.Handlers() {
		ours := inboxdb.Registration{Handler: h.Handler, Limit: h.Rate.Limit}
		at := slices.IndexFunc(registered, func(stored inboxdb.Registration) bool { return stored.Key == h.Key })
		if at < 0 || lacks(registered[at], ours) || starting && differs(registered[at], ours) {
			missing = append(missing, ours)
		}
	}
	return missing
}

func lacks(stored, ours inboxdb.Registration) bool {
	return ours.External && !stored.External || ours.IDHeader != "" && stored.IDHeader == ""
}

func differs(stored, ours inboxdb.Registration) bool {
	switch {
	case ours.IDHeader != "" && ours.IDHeader != stored.IDHeader:
		return true
	case !stored.StartAt.Equal(ours.StartAt.Truncate(time.Microsecond)):
		return true
	}
	return stored.Unordered != ours.Unordered || stored.Limit != ours.Limit
}
