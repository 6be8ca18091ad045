package relay

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/timetable"
)

const (
	// recurPoll is the longest between two passes, which also say that the timetables are still wanted.
	recurPoll = time.Second
	// downtime is how long a gap between two passes may be for no time in it to count as missed.
	downtime = 5 * time.Second
)

// Recurring makes the events of Outbox.Every. Every relay of a process that has any runs it, with or
// without the lease, since the active relay may be in a process that has none.
// It is safe for concurrent use.
type Recurring struct {
	db     *outboxdb.Service
	logger *slog.Logger
	// made wakes the mover, if it is in this process.
	made retry.Signal

	mu  sync.Mutex
	all []*series
	// passedAt is when the last pass ended well.
	passedAt time.Time
	// ahead is added to the database's clock. Only tests set it.
	ahead time.Duration
}

// series is one call of Every.
type series struct {
	name      string
	timetable timetable.Timetable
	build     func(at time.Time) (outboxdb.Event, error)
	building  *retry.Outage

	// stored says that this timetable has been the stored one since the process began.
	stored bool
	// watchedSince is when this process began to make every time's event; zero while it cannot.
	watchedSince time.Time
}

// NewRecurring returns a Recurring with no events.
func NewRecurring(db *outboxdb.Service, logger *slog.Logger) *Recurring {
	return &Recurring{db: db, logger: logger, made: retry.NewSignal()}
}

// Add has build make an event for each time of a timetable.
func (r *Recurring) Add(name string, times timetable.Timetable, build func(at time.Time) (outboxdb.Event, error)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.all, func(s *series) bool { return s.name == name }) {
		return errors.New("the name was given before")
	}
	building := retry.NewOutage(r.logger.With("name", name), "making a recurring event")
	r.all = append(r.all, &series{name: name, timetable: times, build: build, building: building})
	return nil
}

// Advance makes the timetables behave as if d had passed.
func (r *Recurring) Advance(d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ahead += d
}

// Err says why an event cannot be made, if one is due that cannot.
func (r *Recurring) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var errs []error
	for _, s := range r.all {
		errs = append(errs, s.building.Err())
	}
	return errors.Join(errs...)
}

// Pass makes an event for each series that is due, and returns how long it is until one is due again.
func (r *Recurring) Pass(ctx context.Context) (next time.Duration, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	next = math.MaxInt64
	if len(r.all) == 0 {
		return next, nil
	}
	var names, timetables []string
	for _, s := range r.all {
		names = append(names, s.name)
		timetables = append(timetables, s.timetable.String())
	}
	stored, err := r.db.KeepRecurring(ctx, names, timetables)
	if err != nil {
		return 0, err
	}
	wasDown := time.Since(r.passedAt) > downtime
	for i, s := range r.all {
		now := stored[i].Now.Add(r.ahead)
		if wasDown || s.watchedSince.IsZero() {
			s.watchedSince = now
		}
		wait, err := r.step(ctx, s, stored[i], now)
		if err != nil {
			return 0, err
		}
		next = min(next, wait)
	}
	r.passedAt = time.Now()
	return next, nil
}

// step does the next thing for one series, and returns how long it is until there is more to do.
func (r *Recurring) step(ctx context.Context, s *series, stored outboxdb.Recurring, now time.Time) (time.Duration, error) {
	if stored.Timetable != s.timetable.String() {
		return r.declare(ctx, s, stored, now)
	}
	s.stored = true
	if stored.DueAt.After(now) {
		return stored.DueAt.Sub(now), nil
	}

	// A pass that is merely slow leaves out no time. Of those that were missed, the latest comes.
	at := stored.DueAt
	if at.Before(s.watchedSince) {
		at = s.timetable.Latest(at, now)
	}
	e, buildErr := s.build(at)
	s.building.Observe(ctx, buildErr)
	if buildErr != nil {
		// The time stays due, which "eventctl status" reports.
		s.watchedSince = time.Time{}
		return recurPoll, nil //nolint:nilerr // the other series go on
	}
	if err := r.db.Recur(ctx, stored, e, s.timetable.Next(at)); err != nil {
		return 0, err
	}
	r.made.Wake()
	return 0, nil
}

// declare stores the series' timetable in the place of another, or of none.
func (r *Recurring) declare(ctx context.Context, s *series, stored outboxdb.Recurring, now time.Time) (time.Duration, error) {
	// In a deploy the process that started last decides. The others take the name back only if it goes away.
	if s.stored && stored.Timetable != "" && !stored.Abandoned {
		return recurPoll, nil
	}
	// If the old timetable has missed a time, the service has been down since before it. What
	// the new one has from then on was missed too.
	from := now
	if stored.Timetable != "" && stored.DueAt.Before(now) {
		from = stored.DueAt.Add(-time.Microsecond)
	}
	return 0, r.db.DeclareRecurring(ctx, stored, s.timetable.String(), s.timetable.Next(from))
}

// recur runs the passes of a relay.
func (r *Relay) recur(ctx, work context.Context) {
	for ctx.Err() == nil {
		// While Postgres is away, the lease's loop alone asks whether it is back.
		if r.lease.Err() != nil {
			retry.Sleep(ctx, standbyInterval)
			continue
		}
		next, err := r.config.Recurring.Pass(work)
		if r.recurring.report(ctx, err) {
			retry.Sleep(ctx, min(next, recurPoll))
		}
	}
}

// RecurringHolder gives a public type that embeds it a Recurring, and no exported method.
type RecurringHolder struct{ held *Recurring }

// Hold returns the RecurringHolder of r.
func Hold(r *Recurring) RecurringHolder { return RecurringHolder{r} }

func (h RecurringHolder) recurring() *Recurring { return h.held }

// RecurringOf returns what a holder holds.
func RecurringOf(holder interface{ recurring() *Recurring }) *Recurring { return holder.recurring() }
