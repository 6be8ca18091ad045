package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin/display"
	"github.com/kazmaps/eventkit/internal/consume/park"
	statement "github.com/kazmaps/eventkit/internal/schema/query"
	"github.com/kazmaps/eventkit/internal/wire/tokens"
)

// MaxBehind is how many of the events behind one Show lists.
const MaxBehind = 50

// Detail is a parked event in full.
type Detail struct {
	Letter
	// Record is as it arrived, tokens included.
	Record envelope.Record
	// Failures are the latest, oldest first.
	Failures []Failure
	// Behind are the first events that wait for it, directly or not, nearest first.
	Behind []Letter
	// Uncopied says that its copy is not yet in the dead-letter topic.
	Uncopied bool
	// History is the latest of what operators did with it, newest first.
	History []AuditEntry

	secrets tokens.Set
}

// Failure is one failed attempt, without the payload's tokens.
type Failure struct {
	At    time.Time `json:"at"`
	Error string    `json:"error"`
}

const (
	oneLetterSQL = `WITH page AS (SELECT $2::text COLLATE "C" AS event_id, $1::text COLLATE "C" AS group_name, 0 AS place)` + lettersSQL
	recordSQL    = `SELECT ` + park.StoredColumns + `, errors, failed_at, copy_at IS NOT NULL
		FROM {{schema}}.parked WHERE group_name = $1 AND event_id = $2`
	// The recursion goes only as far as the LIMIT pulls it, and OFFSET keeps each step an index probe.
	behindSQL = `WITH RECURSIVE chain (event_id) AS (
			SELECT $2::text COLLATE "C"
			UNION
			SELECT w.event_id FROM chain c, LATERAL (
				SELECT event_id FROM {{schema}}.parked WHERE waits_for = c.event_id AND (group_name = $1) IS TRUE OFFSET 0) w),
		page AS (SELECT event_id, $1::text COLLATE "C" AS group_name, row_number() OVER () AS place
			FROM (SELECT event_id FROM chain OFFSET 1 LIMIT $3) first)` + lettersSQL
	claimSQL = `SELECT outcome FROM {{schema}}.inbox WHERE group_name = $1 AND event_id = $2`
)

// Show returns one parked event. Its error matches ErrNotFound if it is not parked.
func (s *Store) Show(ctx context.Context, group, id string) (Detail, error) {
	group, id = statement.Sendable(group), statement.Sendable(id)
	letters, err := query(ctx, s, scanLetter, oneLetterSQL, group, id)
	if err != nil {
		return Detail{}, err
	}
	details, err := query(ctx, s, scanDetail, recordSQL, group, id)
	if err != nil {
		return Detail{}, err
	}
	if len(letters) == 0 || len(details) == 0 {
		return Detail{}, s.notParked(ctx, group, id)
	}
	d := details[0]
	d.Letter = letters[0]
	if d.Behind, err = query(ctx, s, scanLetter, behindSQL, group, id, MaxBehind); err != nil {
		return Detail{}, err
	}
	d.History, err = s.Audit(ctx, AuditFilter{Group: group, EventID: id})
	return d, err
}

func scanDetail(row pgx.CollectableRow) (Detail, error) {
	var (
		d     Detail
		errs  [][]byte
		times []time.Time
	)
	stored, err := park.ScanStored(row, &errs, &times, &d.Uncopied)
	if err != nil {
		return d, err
	}
	d.Record = stored.Record
	d.secrets = tokens.In(d.Record.Value)
	for i := range min(len(errs), len(times)) {
		d.Failures = append(d.Failures, Failure{times[i].UTC(), d.secrets.Hide(string(errs[i]))})
	}
	return d, err
}

// Masked returns the record without its payload's tokens, and whether it had any.
func (d Detail) Masked() (envelope.Record, bool) {
	return d.secrets.Record(d.Record), !d.secrets.Empty()
}

// notParked returns the error that says what became of an event.
func (s *Store) notParked(ctx context.Context, group, id string) error {
	outcomes, err := query(ctx, s, pgx.RowTo[string], claimSQL, group, id)
	switch {
	case err != nil:
		return err
	case slices.Contains(outcomes, string(park.Absent)):
		return errorOf(ErrNotFound, "event %s never reached group %s, which recorded it as absent", id, group)
	case len(outcomes) > 0:
		return errorOf(ErrNotFound, "event %s is no longer parked: group %s has %s it", id, group, outcomes[0])
	}
	if err := s.checkGroup(ctx, group); err != nil {
		return err
	}
	return errorOf(ErrNotFound, "group %s has no event %s", group, id)
}

// Standing says in a few words why the event is parked.
func (l Letter) Standing() string {
	switch {
	case l.State == park.Dead:
		return l.Error
	case l.State == park.Running:
		return "its job is running"
	case l.State == park.Waiting && l.WaitsFor != "":
		return "waits for " + l.WaitsFor
	case l.Paused:
		return "its handler is paused"
	case l.State == park.Snoozed && !l.DueAt.IsZero():
		return "snoozed until " + display.Time(l.DueAt)
	case l.State == park.Retrying:
		return l.Error
	case l.Queued:
		return "queued for its handler"
	case l.DueAt.IsZero():
		return "waits for a copy in a newer version"
	default:
		return "waits for a replica to run it"
	}
}

// Source says where the record came from.
func (l Letter) Source() string {
	if l.Offset < 0 {
		return l.Topic + ", not from a partition"
	}
	return fmt.Sprintf("%s, partition %d, offset %d", l.Topic, l.Partition, l.Offset)
}

// BehindSummary is a heading for Behind.
func (d Detail) BehindSummary() string {
	switch {
	case len(d.Behind) < MaxBehind:
		return display.Count(len(d.Behind), "event") + " behind it"
	case d.Blocked >= MaxBehind:
		return fmt.Sprintf("The first %d behind it, of %s waiting in its aggregate", MaxBehind, display.Number(d.Blocked))
	default:
		return fmt.Sprintf("The first %d events behind it", MaxBehind)
	}
}
