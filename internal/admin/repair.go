package admin

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/park"
	statement "github.com/kazmaps/eventkit/internal/schema/query"
)

// Knowledge is what a group knows of some event ids, from one snapshot: an event
// that is moving from parked to finished is seen as one or the other.
type Knowledge struct {
	Statuses []park.Status
	// PrunedThrough is a little after the newest pruned claim was made; zero if none was pruned.
	PrunedThrough time.Time
}

// Forgotten reports whether the claim of an event from time t may have been pruned.
func (k Knowledge) Forgotten(t time.Time) bool {
	return !k.PrunedThrough.IsZero() && t.Before(k.PrunedThrough)
}

const knowSQL = `SELECT ARRAY(SELECT coalesce(
			(SELECT 'parked' FROM {{schema}}.parked WHERE event_id = id AND (group_name = $1) IS TRUE),
			(SELECT outcome FROM {{schema}}.inbox WHERE event_id = id AND group_name = $1),
			'')
		FROM unnest($2::text[]) id),
	(SELECT through FROM {{schema}}.inbox_pruned WHERE group_name = $1)`

// Know looks up event ids in a group.
func (s *Store) Know(ctx context.Context, group string, ids []string) (Knowledge, error) {
	return one(query(ctx, s, scanKnowledge, knowSQL, group, ids))
}

// Identity is an event's id, and the FormerID of its route.
type Identity struct{ ID, FormerID string }

// KnowEither is Know for events that the group may have under either of two ids.
func (s *Store) KnowEither(ctx context.Context, group string, events []Identity) (Knowledge, error) {
	return knowEither(events, func(ids []string) (Knowledge, error) { return s.Know(ctx, group, ids) })
}

func knowEither(events []Identity, know func(ids []string) (Knowledge, error)) (Knowledge, error) {
	ids := make([]string, len(events))
	var renamed []int
	for i, e := range events {
		if ids[i] = e.ID; e.FormerID != "" {
			ids = append(ids, e.FormerID)
			renamed = append(renamed, i)
		}
	}
	k, err := know(ids)
	if err != nil {
		return k, err
	}
	for n, i := range renamed {
		if former := len(events) + n; k.Lacks(i) && !k.Lacks(former) {
			k.Statuses[i] = k.Statuses[former]
		}
	}
	k.Statuses = k.Statuses[:len(events)]
	return k, nil
}

func scanKnowledge(row pgx.CollectableRow) (Knowledge, error) {
	var (
		statuses []string
		through  *time.Time
	)
	err := row.Scan(&statuses, &through)
	k := Knowledge{Statuses: make([]park.Status, len(statuses)), PrunedThrough: utc(through)}
	for i, status := range statuses {
		k.Statuses[i] = park.Status(status)
	}
	return k, err
}

// Missed is an event to repair, and the earliest time it is known to have existed.
type Missed struct {
	park.Event
	FormerID string
	Time     time.Time
}

// Identities returns the ids of the events.
func Identities(missed []Missed) []Identity {
	events := make([]Identity, len(missed))
	for i, m := range missed {
		events[i] = Identity{m.ID, m.FormerID}
	}
	return events
}

// repairHold is when repaired events run if ReleaseRepairs is never called.
const repairHold = time.Hour

// Repair parks up to park.MaxLocks events with distinct ids, leaving out those that turn
// out, under their locks, to be known or possibly forgotten. It returns what it saw.
//
// They run after ReleaseRepairs. Were they due at once, a consumer could run one
// before its predecessor from another topic had been parked.
func (s *Store) Repair(ctx context.Context, a Action, missed []Missed) (k Knowledge, err error) {
	if err := a.Validate(); err != nil {
		return k, err
	}
	lockIDs := make([]int64, len(missed))
	for i, m := range missed {
		lockIDs[i] = m.LockID
	}
	group := park.New(s.pool, s.schema, a.Group)
	err = s.locked(ctx, lockIDs, func(ctx context.Context, tx pgx.Tx) (err error) {
		k, err = knowEither(Identities(missed), func(ids []string) (Knowledge, error) {
			return one(queryOn(ctx, s, tx, scanKnowledge, knowSQL, a.Group, ids))
		})
		if err != nil {
			return err
		}
		var (
			events     []*park.Event
			ids, types []string
		)
		for i, m := range missed {
			if k.Lacks(i) && !k.Forgotten(m.Time) {
				events = append(events, &missed[i].Event)
				ids = append(ids, m.ID)
				types = append(types, m.Type)
			}
		}
		if len(events) == 0 {
			return nil
		}
		audits, err := s.record(ctx, tx, a, "repair", "", ids, types)
		if err != nil {
			return err
		}
		var batch pgx.Batch
		for i, e := range events {
			group.QueueRepair(&batch, e, repairHold, audits[i])
		}
		return tx.SendBatch(ctx, &batch).Close()
	})
	return k, err
}

// Lacks reports whether the i-th event is neither finished nor parked. To be recorded as absent is neither.
func (k Knowledge) Lacks(i int) bool {
	return k.Statuses[i] == park.Unknown || k.Statuses[i] == park.Absent
}

// ReleaseRepairs makes the group's repaired events due now, those of an interrupted repair too.
func (s *Store) ReleaseRepairs(ctx context.Context, a Action) error {
	held := statement.NewWhere("state = 'waiting' AND replay_id IS NOT NULL AND due_at > now()")
	return s.actOnAll(ctx, lookAgain, a, held.With("group_name = ?", a.Group), func(Result) {})
}
