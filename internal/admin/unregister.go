package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
	statement "github.com/kazmaps/eventkit/internal/schema/query"
)

// Selection picks a group's handlers: those of a Type, in one version if Major is
// set; the raw handler of RawTopic; or, with neither, all.
type Selection struct {
	Type     string
	Major    *int
	RawTopic string
}

func (sel Selection) picks(h Handler) bool {
	switch {
	case sel.RawTopic != "":
		return h.Key == route.Raw(sel.RawTopic)
	case sel.Type != "":
		return h.Type == sel.Type && (sel.Major == nil || h.Major == *sel.Major)
	}
	return true
}

// Unregistered is what Unregister did, or would do.
type Unregistered struct {
	Handlers []Handler
	// Discarded counts parked events that nothing can run any more, and Kept those of
	// them whose records are in discarded_records.
	Discarded, Kept int64
	// Rerouted counts parked events made due for a consumer to decide, since the group
	// still handles their type in another version, or their topic raw.
	Rerouted int64
	// Released counts events that waited for a predecessor that had not arrived.
	Released int64
}

const (
	nextGenerationSQL = `UPDATE {{schema}}.groups
		SET generation = greatest(generation + 1, (extract(epoch FROM clock_timestamp()) * 1e6)::bigint) WHERE group_name = $1`
	removeSQL = `DELETE FROM {{schema}}.handlers h WHERE group_name = $1 AND ` + handlerKey + ` = ANY ($2::text[])`

	// A consumer's transaction holds an advisory lock, and has read groups.
	passesSQL = `SELECT virtualtransaction FROM pg_locks
		WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND granted
		GROUP BY virtualtransaction
		HAVING bool_or(locktype = 'advisory') AND bool_or(relation = '{{schema}}.groups'::regclass)`
	passesInterval = 50 * time.Millisecond
	passesTimeout  = 2 * time.Minute
)

// Unregister removes handlers, and then leaves no parked event waiting for them. It
// refuses while a live replica has one, since that would register it again. If it is
// interrupted, the same call finishes the work. Claims stay.
func (s *Store) Unregister(ctx context.Context, a Action, sel Selection, dryRun bool) (Unregistered, error) {
	if err := a.Validate(); err != nil {
		return Unregistered{}, err
	}
	handlers, err := s.Handlers(ctx, a.Group)
	if err != nil {
		return Unregistered{}, err
	}
	var u Unregistered
	for _, h := range handlers {
		if !sel.picks(h) {
			continue
		}
		if len(h.Hosts) > 0 {
			return Unregistered{}, fmt.Errorf("a live replica on %s handles %s, and would register it again: stop it first, and allow %s after a kill",
				strings.Join(slices.Compact(h.Hosts), ", "), h.Name(), park.LiveWindow)
		}
		u.Handlers = append(u.Handlers, h)
	}
	doomed, rerouted, awaiting := strandedBy(a.Group, sel, keysOf(u.Handlers))
	if dryRun {
		err = errors.Join(s.countInto(ctx, doomed, &u.Discarded), s.countInto(ctx, rerouted, &u.Rerouted), s.countInto(ctx, awaiting, &u.Released))
	} else {
		err = s.unregister(ctx, a, sel, &u)
	}
	if err == nil && len(u.Handlers) == 0 && u.Discarded+u.Rerouted == 0 {
		err = errorOf(ErrNotFound, "group %s has no such handler", a.Group)
	}
	return u, err
}

func (s *Store) unregister(ctx context.Context, a Action, sel Selection, u *Unregistered) error {
	if err := s.remove(ctx, a, u.Handlers); err != nil {
		return err
	}
	// From here on the table decides what is registered, in case a replica has just started.
	doomed, rerouted, awaiting := strandedBy(a.Group, sel, []string{})
	err := s.awaitPasses(ctx)
	if err == nil {
		err = s.actOnAll(ctx, Discard, a, doomed, func(r Result) {
			if u.Discarded++; r.Kept {
				u.Kept++
			}
		})
	}
	if err == nil {
		err = s.actOnAll(ctx, lookAgain, a, rerouted, func(Result) { u.Rerouted++ })
	}
	if err == nil {
		err = s.actOnAll(ctx, lookAgain, a, awaiting, func(Result) { u.Released++ })
	}
	if err != nil {
		return fmt.Errorf("the handlers are removed, but not all their parked events; run this again: %w", err)
	}
	return nil
}

func (s *Store) remove(ctx context.Context, a Action, handlers []Handler) error {
	if len(handlers) == 0 {
		return nil
	}
	names := make([]string, len(handlers))
	for i, h := range handlers {
		names[i] = h.Name()
	}
	return s.locked(ctx, nil, func(ctx context.Context, tx pgx.Tx) error {
		if _, err := s.record(ctx, tx, a, "unregister", "unregistered", make([]string, len(names)), names); err != nil {
			return err
		}
		if err := s.exec(ctx, tx, removeSQL, a.Group, keysOf(handlers)); err != nil {
			return err
		}
		return s.exec(ctx, tx, nextGenerationSQL, a.Group)
	})
}

func keysOf(handlers []Handler) []string {
	keys := make([]string, len(handlers))
	for i, h := range handlers {
		keys[i] = h.String()
	}
	return keys
}

// strandedBy selects the parked events that need attention once the selection is
// unregistered. The handlers with the keys in gone count as unregistered already.
func strandedBy(group string, sel Selection, gone []string) (doomed, rerouted, awaiting *statement.Where) {
	const (
		remaining = `SELECT FROM {{schema}}.handlers h WHERE h.group_name = $1 AND ` + handlerKey + ` <> ALL ($2::text[])`
		routed    = `EXISTS (` + remaining + ` AND (h.event_type = parked.event_type OR h.event_type = '*' AND h.topic = parked.topic))`
	)
	orphans := statement.NewWhere(`group_name = $1 AND NOT EXISTS (`+remaining+` AND `+handlerKey+` = parked.handler)`, group, gone)
	orphans.AddText("event_type = ?", sel.Type)
	if sel.RawTopic != "" {
		orphans.AddText("handler = ?", route.Raw(sel.RawTopic).String())
	}
	// A queue is not waited on in vain while its handler stays, and one whose handler goes is among the orphans.
	awaiting = statement.NewWhere("group_name = $1 AND awaited_topic IS NOT NULL AND NOT "+queuedSQL, group)
	// What is dead is in plain sight already.
	return orphans.With(routed+" = ?", false), orphans.With(routed+" AND handler <> '' AND state <> ?", string(park.Dead)), awaiting
}

func (s *Store) countInto(ctx context.Context, where *statement.Where, into *int64) (err error) {
	*into, err = s.count(ctx, where)
	return err
}

// awaitPasses waits for the consumers' transactions that are open now. They may have
// read the old handlers, and be about to park an event that waits for a removed one.
func (s *Store) awaitPasses(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, passesTimeout)
	defer cancel()
	open, err := query(ctx, s, pgx.RowTo[string], passesSQL)
	for err == nil && len(open) > 0 {
		if !retry.Sleep(ctx, passesInterval) {
			return fmt.Errorf("waiting for running handlers: %w", ctx.Err())
		}
		var still []string
		still, err = query(ctx, s, pgx.RowTo[string], passesSQL)
		open = slices.DeleteFunc(open, func(id string) bool { return !slices.Contains(still, id) })
	}
	return err
}
