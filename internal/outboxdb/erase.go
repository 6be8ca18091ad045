package outboxdb

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/wire/match"
)

// Selection picks the events, of any service, that have one of the aggregate ids, schedule's
// keys or payload fields. The zero value picks none.
type Selection struct {
	Aggregates, Keys []string
	Fields           []match.Field
}

// batchRows is how many rows one statement looks at, or removes.
const batchRows = 1000

// Each returns the next rows after id $1, with their aggregates and keys, and their payloads if $2 asks for them.
const (
	searchOutbox = `
SELECT id, aggregate_id, NULL::text, CASE WHEN $2::boolean THEN ARRAY[value] END FROM {{schema}}.outbox WHERE id > $1 ORDER BY id LIMIT $3`
	searchScheduled = `
SELECT id, aggregate_id, key, CASE WHEN $2::boolean THEN payloads END FROM {{schema}}.outbox_scheduled WHERE id > $1 ORDER BY id LIMIT $3`
)

func (sel Selection) picks(aggregate string, key *string, payloads [][]byte) bool {
	if slices.Contains(sel.Aggregates, aggregate) {
		return true
	}
	if key != nil && slices.Contains(sel.Keys, *key) {
		return true
	}
	return slices.ContainsFunc(payloads, func(p []byte) bool { return match.Any(sel.Fields, p) })
}

// search calls found with the ids that sel picks from each batch of a table's rows.
func (s Store) search(ctx context.Context, sql string, sel Selection, found func(ids []int64) error) error {
	var last int64
	for seen := batchRows; seen == batchRows; {
		var ids []int64
		seen = 0
		err := s.run(ctx, longTimeout, sql, []any{last, len(sel.Fields) > 0, batchRows}, func(rows pgx.Rows) error {
			var (
				aggregate string
				key       *string
				payloads  [][]byte
			)
			err := rows.Scan(&last, &aggregate, &key, &payloads)
			seen++
			if sel.picks(aggregate, key, payloads) {
				ids = append(ids, last)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("searching the outbox: %w", err)
		}
		if len(ids) == 0 {
			continue
		}
		if err := found(ids); err != nil {
			return err
		}
	}
	return nil
}

// Selected is the events that a Selection picks, by what Erase does with them.
type Selected struct {
	// Scheduled events are cancelled.
	Scheduled []Scheduled
	// Rejected rows are discarded, together with the other schemas of their events.
	Rejected []Row
	// UnderWay are the other rows. They are left for the relay to send.
	UnderWay []Row
}

// Select returns all that sel picks, and changes nothing. It reads both tables whole, in batches.
func (s Store) Select(ctx context.Context, sel Selection) (Selected, error) {
	var found Selected
	// Scheduled events come first, the way that events move, so that none is missed in between.
	err := s.search(ctx, searchScheduled, sel, func(ids []int64) error {
		events, err := s.ListScheduled(ctx, ScheduledFilter{IDs: ids, Limit: len(ids)})
		found.Scheduled = append(found.Scheduled, events...)
		return err
	})
	if err != nil {
		return found, err
	}
	found.Rejected, found.UnderWay, err = s.selectRows(ctx, sel)
	return found, err
}

func (s Store) selectRows(ctx context.Context, sel Selection) (rejected, underWay []Row, err error) {
	type eventKey struct{ service, id string }
	isRejected := map[eventKey]bool{}
	err = s.search(ctx, searchOutbox, sel, func(ids []int64) error {
		rows, err := s.List(ctx, Filter{IDs: ids, Limit: len(ids)})
		for _, r := range rows {
			key := eventKey{r.Service, r.EventID}
			if r.State == Rejected || isRejected[key] {
				isRejected[key] = true
				rejected = append(rejected, r)
			} else {
				underWay = append(underWay, r)
			}
		}
		return err
	})
	return rejected, underWay, err
}

// Erase cancels the scheduled events that sel picks, and discards the rejected rows with their errors.
// The audit gets each event's id and type, and nothing else of it. Each batch commits by itself,
// so after an error the result has what was done, and Erase can be run again.
func (s Store) Erase(ctx context.Context, sel Selection, actor, reason string) (Selected, error) {
	var done Selected
	if err := checkAudit("erasing", actor, reason); err != nil {
		return done, err
	}
	err := s.search(ctx, searchScheduled, sel, func(ids []int64) error {
		events, err := s.cancel(ctx, ids, EraseAction, actor, reason)
		done.Scheduled = append(done.Scheduled, events...)
		return err
	})
	if err != nil {
		return done, err
	}
	rejected, underWay, err := s.selectRows(ctx, sel)
	if err != nil {
		return done, err
	}
	done.UnderWay = underWay
	for batch := range slices.Chunk(rejected, batchRows) {
		ids := make([]int64, len(batch))
		for i, r := range batch {
			ids[i] = r.ID
		}
		rows, err := s.discard(ctx, ids, EraseAction, actor, reason)
		if err != nil {
			return done, err
		}
		done.Rejected = append(done.Rejected, rows...)
	}
	return done, nil
}
