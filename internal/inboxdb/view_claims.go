package inboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

// Claim says that a group has finished with an event.
type Claim struct {
	Group      string    `json:"group"`
	ID         string    `json:"event_id"`
	Outcome    string    `json:"state"`
	FinishedAt time.Time `json:"finished_at"`
}

const claimsSQL = `SELECT group_name, event_id, CASE outcome WHEN 'rediscard' THEN 'discarded' ELSE outcome END, finished_at
	FROM {{schema}}.inbox WHERE event_id = ANY ($1::text[]) ORDER BY 1, 2`

// Claims returns every group's claims of the events.
func (v *Viewer) Claims(ctx context.Context, ids []string) ([]Claim, error) {
	claims, err := read(ctx, v, pgx.RowToStructByPos[Claim], claimsSQL, column(ids, query.Sendable))
	for i := range claims {
		claims[i].FinishedAt = claims[i].FinishedAt.UTC()
	}
	return claims, err
}

// Identity is what tells a record's event from others.
type Identity struct {
	ID, FormerID string
	admit.Fingerprint
}

// IdentityOf returns that of a filed record.
func IdentityOf(e admit.Event) Identity { return Identity{e.ID, e.FormerID, e.Fingerprint} }

// Knowledge is what a group knows of some events, from one snapshot: an event
// that is moving from stored to finished is seen as one or the other.
type Knowledge struct {
	Events []KnownAs
	// PrunedThrough is a little after the newest pruned claim was made; zero if none was pruned.
	PrunedThrough time.Time
}

// KnownAs is the id that a group has for an event, or would give it, and the event's status.
type KnownAs struct {
	ID string
	admit.Status
}

// Forgotten reports whether the claim of an event from time t may have been pruned.
func (k Knowledge) Forgotten(t time.Time) bool {
	return !k.PrunedThrough.IsZero() && t.Before(k.PrunedThrough)
}

const prunedSQL = `SELECT (SELECT through FROM {{schema}}.inbox_pruned WHERE group_name = $1)`

// Know looks events up in a group as intake would: also under a former id, and under an id of
// its own if the group has another event by that one.
func (v *Viewer) Know(ctx context.Context, group string, events []Identity) (k Knowledge, err error) {
	if err := v.Check(ctx); err != nil {
		return k, err
	}
	err = v.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		k, err = know(ctx, operation{conn.Conn(), v.schema}, group, events)
		return err
	})
	return k, err
}

func know(ctx context.Context, op operation, group string, events []Identity) (k Knowledge, err error) {
	var ids, clashIDs []string
	for _, e := range events {
		ids = append(ids, e.ID)
		if e.FormerID != "" {
			ids = append(ids, e.FormerID)
		}
	}
	known := map[string]admit.Known{}
	if err := lookUp(ctx, op, group, ids, known); err != nil {
		return k, err
	}

	for _, e := range events {
		id := e.ID
		switch {
		case known[e.FormerID].Has():
			id = e.FormerID
		case known[id].Has() && known[id].Differs(e.Fingerprint):
			id = admit.ClashID(id, e.Fingerprint)
			clashIDs = append(clashIDs, id)
		}
		k.Events = append(k.Events, KnownAs{ID: id})
	}
	if err := lookUp(ctx, op, group, clashIDs, known); err != nil {
		return k, err
	}
	for i, e := range k.Events {
		k.Events[i].Status = known[e.ID].Status
	}

	// This is read last, so that it covers any claim that was found missing.
	through, err := only(readIn(ctx, op, pgx.RowTo[*time.Time], prunedSQL, group))
	k.PrunedThrough = utc(through)
	return k, err
}

func lookUp(ctx context.Context, op operation, group string, ids []string, known map[string]admit.Known) error {
	if len(ids) == 0 {
		return nil
	}
	scan := func(row pgx.CollectableRow) (struct{}, error) { return struct{}{}, scanKnown(row, known) }
	_, err := readIn(ctx, op, scan, knownSQL, group, ids)
	return err
}
