package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/singleflight"

	"github.com/kazmaps/eventkit/internal/admin"
)

const (
	// A page waits this long for a database to answer at all, and briefly for one that last did not.
	reachTimeout = 5 * time.Second
	reachAgain   = 300 * time.Millisecond
	// partTimeout bounds what one of several databases may cost the others' page.
	partTimeout = 20 * time.Second
)

// database is a Database in use. Name is "" for that of New.
type database struct {
	Name     string
	pool     *pgxpool.Pool
	store    *admin.Store
	activity admin.Activity

	probes singleflight.Group
	down   atomic.Pointer[error] // the result of the last probe, if it failed
}

// reach fails soon for a database that is away, where a query could wait for a minute.
func (d *database) reach(ctx context.Context) error {
	// The probe outlasts a page that gives up on it, so that the next page has its answer.
	probe := d.probes.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reachTimeout)
		defer cancel()
		err := d.pool.Ping(ctx)
		if err == nil {
			d.down.Store(nil)
			return nil, nil
		}
		if ctx.Err() != nil {
			err = fmt.Errorf("no answer within %s", reachTimeout)
		}
		err = refusef(http.StatusServiceUnavailable, "cannot reach Postgres: %w", err)
		d.down.Store(&err)
		return nil, err
	})
	var giveUp <-chan time.Time
	down := d.down.Load()
	if down != nil {
		giveUp = time.After(reachAgain)
	}
	select {
	case result := <-probe:
		return result.Err
	case <-giveUp:
		return *down
	case <-ctx.Done():
		return ctx.Err()
	}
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
	if len(p.scope) > 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, partTimeout)
		defer cancel()
	}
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
