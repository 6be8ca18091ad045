package admin

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/outboxdb"
	statement "github.com/kazmaps/eventkit/internal/schema/query"
)

// Claim says that a group has finished with an event.
type Claim struct {
	Group      string    `json:"group"`
	ID         string    `json:"event_id"`
	Outcome    string    `json:"state"`
	FinishedAt time.Time `json:"finished_at"`
}

// Found is where an id is known, each list up to a hundred long.
type Found struct {
	Outbox    []outboxdb.Row
	Scheduled []outboxdb.Scheduled
	Parked    []Letter
	Claims    []Claim
	Audit     []AuditEntry
}

// Empty reports whether the id is known nowhere.
func (f Found) Empty() bool {
	return len(f.Scheduled)+len(f.Outbox)+len(f.Parked)+len(f.Claims)+len(f.Audit) == 0
}

const claimsSQL = `SELECT group_name, event_id, outcome, finished_at FROM {{schema}}.inbox WHERE event_id = $1 ORDER BY group_name LIMIT 100`

// Find looks for an event id everywhere, and for a correlation id among pending and parked events.
func (s *Store) Find(ctx context.Context, id string) (Found, error) {
	var f Found
	if id == "" {
		return f, errors.New("the id is empty")
	}
	if err := s.Check(ctx); err != nil {
		return f, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		if f.Scheduled, err = s.Outbox().ListScheduled(ctx, outboxdb.ScheduledFilter{Match: id}); err != nil {
			return err
		}
		f.Outbox, err = s.Outbox().Find(ctx, id)
		return err
	})
	group.Go(func() (err error) {
		// Parked before claims, the way events move, so that none is missed in between.
		if f.Parked, err = s.List(ctx, Filter{State: AnyState, Match: id}); err != nil {
			return err
		}
		if f.Claims, err = query(ctx, s, pgx.RowToStructByPos[Claim], claimsSQL, statement.Sendable(id)); err != nil {
			return err
		}
		for i := range f.Claims {
			f.Claims[i].FinishedAt = f.Claims[i].FinishedAt.UTC()
		}
		f.Audit, err = s.Audit(ctx, AuditFilter{EventID: id})
		return err
	})
	err := group.Wait()
	return f, err
}
