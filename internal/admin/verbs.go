package admin

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/topics"
)

// ErrNotDead is matched by the refusal to replay an event that waits, runs, or is already being replayed.
var ErrNotDead = errors.New("not dead")

var (
	// Replay makes a dead, retrying or snoozed event due. The consumer adds the outcome to the audit.
	Replay = Verb{do: replay}
	// Discard ends an event without running it, and wakes what waits for it. It waits for a
	// running handler, and has a running job cancelled.
	Discard = Verb{do: discard, ends: true}
	// lookAgain has a consumer decide afresh what an event waits for.
	lookAgain = Verb{do: makeDue}
)

const (
	// A dead letter gets a full set of attempts; a retrying event only loses its pause.
	replaySQL = `UPDATE {{schema}}.parked p
		SET state = CASE WHEN tried THEN 'retrying' ELSE 'waiting' END, attempts = CASE WHEN state = 'dead' THEN 0 ELSE attempts END,
			due_at = now(), dead_at = NULL, replay_id = ($3::bigint[])[array_position($2::text[], event_id COLLATE "default")]
		WHERE group_name = $1 AND event_id = ANY ($2::text[])`
	// An event with no offset came from a webhook, so its source topic lacks it too.
	keepSQL = `WITH expired AS (
			DELETE FROM {{schema}}.discarded_records WHERE discarded_at < now() - $3::bigint * interval '1 microsecond')
		INSERT INTO {{schema}}.discarded_records (group_name, event_id, topic, record_key, record_value, record_headers)
		SELECT group_name, event_id, topic, record_key, record_value, record_headers FROM {{schema}}.parked
		WHERE group_name = $1 AND event_id = ANY ($2::text[]) AND (copy_at IS NOT NULL OR kafka_offset < 0)
		RETURNING event_id`
	discardSQL = `SELECT count(*) FROM unnest($2::text[]) id, {{schema}}.inbox_finish($1, id, 'discarded')`
	dueSQL     = `UPDATE {{schema}}.parked SET due_at = now(), waits_for = NULL, awaited_topic = NULL
		WHERE (group_name = $1) IS TRUE AND event_id = ANY ($2::text[])`
)

func replay(ctx context.Context, s *Store, tx pgx.Tx, a Action, rows []row) (results []Result, err error) {
	var fresh, underWay []row
	for _, r := range rows {
		switch why := refusal(r); {
		case why != nil:
			results = append(results, Result{ID: r.ID, Type: r.Type, Refused: why, AuditID: r.ReplayID})
		case r.ReplayID != 0 && r.State != park.Dead:
			underWay = append(underWay, r)
			results = append(results, Result{ID: r.ID, Type: r.Type, AuditID: r.ReplayID})
		default:
			fresh = append(fresh, r)
		}
	}
	if len(underWay) > 0 {
		// The outcome stays with the earlier replay, for which somebody may be waiting.
		ids, types := idsAndTypes(underWay)
		if _, err := s.record(ctx, tx, a, "replay", "hurried", ids, types); err != nil {
			return nil, err
		}
		if err := s.exec(ctx, tx, dueSQL, a.Group, ids); err != nil {
			return nil, err
		}
	}
	if len(fresh) == 0 {
		return results, nil
	}
	ids, types := idsAndTypes(fresh)
	audits, err := s.record(ctx, tx, a, "replay", "", ids, types)
	if err != nil {
		return nil, err
	}
	for i, r := range fresh {
		results = append(results, Result{ID: r.ID, Type: r.Type, AuditID: audits[i]})
	}
	return results, s.exec(ctx, tx, replaySQL, a.Group, ids, audits)
}

// Replayable reports whether Replay is for events in this state.
func Replayable(state park.State) bool {
	return state == park.Dead || state == park.Retrying || state == park.Snoozed
}

// refusal says why an event cannot be replayed.
func refusal(r row) error {
	switch {
	case r.State == park.Dead:
		return nil
	case r.Running:
		return errorOf(ErrNotDead, "event %s is not dead: its job is running", r.ID)
	case r.State == park.Retrying && r.Later:
		return nil
	case r.ReplayID != 0:
		return errorOf(ErrNotDead, "event %s is no longer dead: it is already being replayed (audit entry %d)", r.ID, r.ReplayID)
	case r.Queued:
		return errorOf(ErrNotDead, "event %s is not dead: it is queued for its handler", r.ID)
	case r.State == park.Retrying:
		return nil
	case r.WaitsFor != "":
		return errorOf(ErrNotDead, "event %s is not dead: it waits for %s, and runs after it", r.ID, r.WaitsFor)
	default:
		return errorOf(ErrNotDead, "event %s is not dead: it waits for its turn", r.ID)
	}
}

func discard(ctx context.Context, s *Store, tx pgx.Tx, a Action, rows []row) ([]Result, error) {
	ids, types := idsAndTypes(rows)
	audits, err := s.record(ctx, tx, a, "discard", string(park.Discarded), ids, types)
	if err != nil {
		return nil, err
	}
	kept, err := queryOn(ctx, s, tx, pgx.RowTo[string], keepSQL, a.Group, ids, topics.DeadLetters.Microseconds())
	if err != nil {
		return nil, err
	}
	results := make([]Result, len(rows))
	for i, r := range rows {
		results[i] = Result{ID: r.ID, Type: r.Type, AuditID: audits[i], Kept: slices.Contains(kept, r.ID)}
	}
	return results, s.exec(ctx, tx, discardSQL, a.Group, ids)
}

func makeDue(ctx context.Context, s *Store, tx pgx.Tx, a Action, rows []row) ([]Result, error) {
	results := make([]Result, len(rows))
	for i, r := range rows {
		results[i] = Result{ID: r.ID, Type: r.Type}
	}
	ids, _ := idsAndTypes(rows)
	return results, s.exec(ctx, tx, dueSQL, a.Group, ids)
}
