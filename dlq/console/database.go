package console

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/kazmaps/eventkit/internal/admin"
)

// database is a Database in use. Name is "" for that of New.
type database struct {
	Name string
	*probe
	store, readOnly *admin.Store
	activity        admin.Activity
}

// watcher is the store to read a status from. For an operator it remembers the losses that it finds.
func (p *page) watcher(d *database) *admin.Store {
	if p.Operator == "" {
		return d.readOnly
	}
	return d.store
}

// part is what one database has for a page.
type part[T any] struct {
	DB string
	// Query is the page's, for this database alone.
	Query query
	Value T
}

// gather reads the databases that the page is about, all at once. One that fails becomes a
// notice on the page, so gather fails only if all do.
func gather[T any](ctx context.Context, p *page, read func(context.Context, *database) (T, error)) ([]part[T], error) {
	values, errs := make([]T, len(p.scope)), make([]error, len(p.scope))
	var wg sync.WaitGroup
	for i, d := range p.scope {
		wg.Go(func() {
			if errs[i] = d.reach(ctx); errs[i] == nil {
				values[i], errs[i] = read(ctx, d)
			}
		})
	}
	wg.Wait()
	// A group or an event is in one database, and the others need not say that they lack it.
	found := slices.Contains(errs, nil)
	var parts []part[T]
	for i, d := range p.scope {
		switch err := errs[i]; {
		case err == nil:
			parts = append(parts, part[T]{d.Name, p.Query.set("db", d.Name), values[i]})
		case !found || !errors.Is(err, admin.ErrNotFound):
			p.report(ctx, d.Name, err)
		}
	}
	if !found {
		return nil, reported{errs[0]}
	}
	return parts, nil
}

// single is gather for a page about one group or event. An address need name the database
// only if several have such a thing.
func single[T any](ctx context.Context, p *page, read func(context.Context, *database) (T, error)) (value T, err error) {
	parts, err := gather(ctx, p, read)
	if err != nil {
		return value, err
	}
	if len(parts) > 1 {
		p.Choice = true
		return value, refusef(http.StatusBadRequest, "several databases have it: choose one")
	}
	p.Query = parts[0].Query
	return parts[0].Value, nil
}

// target is the database of an action, which is never guessed.
func (p *page) target(ctx context.Context) (*database, error) {
	if len(p.scope) > 1 {
		return nil, refusef(http.StatusBadRequest, "an action needs a database")
	}
	return p.scope[0], p.scope[0].reach(ctx)
}
