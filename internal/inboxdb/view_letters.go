package inboxdb

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/wire/tokens"
)

// Letter describes a stored event, without its payload or the payload's tokens.
// Its JSON is eventctl's.
type Letter struct {
	Seq           int64  `json:"-"`
	Group         string `json:"group"`
	ID            string `json:"event_id"`
	Type          string `json:"event_type"`
	AggregateID   string `json:"aggregate_id"`
	CorrelationID string `json:"correlation_id"`
	State         State  `json:"state"`
	Attempts      int    `json:"attempts"`
	// Error is the latest failure, and may hold any bytes.
	Error string `json:"error"`
	// Blocked counts the waiting events of its aggregate; 0 if it is one of them, or holds none back.
	Blocked   int64     `json:"blocked"`
	WaitsFor  string    `json:"waits_for,omitempty"`
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	ParkedAt  time.Time `json:"parked_at"`
	DeadAt    time.Time `json:"dead_at,omitzero"`
	// DueAt is when it is next tried.
	DueAt time.Time `json:"due_at,omitzero"`
	// Queued says that it only waits for its handler's turn, and Paused that an operator has paused that handler.
	Queued bool `json:"queued,omitempty"`
	Paused bool `json:"paused,omitempty"`
	// Late says that a successor has gone ahead of it, and MayStand that its handler's writes may be committed.
	Late     bool `json:"late,omitempty"`
	MayStand bool `json:"may_stand,omitempty"`
	// Age is the time since DeadAt or, without one, ParkedAt.
	Age time.Duration `json:"-"`

	job, served, awaitsVersion bool
}

// Standing says in a few words why the event is not finished.
func (l Letter) Standing() string {
	switch {
	case l.State == Dead:
		return l.Error
	case l.State == Running && l.job:
		return "its job is running"
	case l.State == Running:
		return "its handler is running"
	case l.WaitsFor != "":
		return "waits for " + l.WaitsFor
	case l.Paused:
		return "its handler is paused"
	case l.State == Snoozed:
		return "snoozed until " + display.Time(l.DueAt)
	case l.State == Retrying:
		return l.Error
	case l.awaitsVersion:
		return "waits for a copy in a newer version"
	case !l.served:
		return "waits for a replica to run it"
	case l.Queued:
		return "queued for its handler"
	default:
		return "waits behind an event whose predecessor has not arrived"
	}
}

// Source says where the record came from.
func (l Letter) Source() string {
	if l.Offset < 0 {
		return l.Topic + ", not from a partition"
	}
	return fmt.Sprintf("%s, partition %d, offset %d", l.Topic, l.Partition, l.Offset)
}

const (
	// pausedSQL says whether an event e is of a paused handler, whose key is "<topic> <type> <major>".
	pausedSQL = `EXISTS (SELECT FROM {{schema}}.holds h WHERE h.group_name = e.group_name AND ` + pauseInForce + `
		AND h.handler IN ('', CASE WHEN split_part(e.handler, ' ', 2) = '*' THEN split_part(e.handler, ' ', 1) ELSE e.event_type END))`
	servedSQL = `EXISTS (SELECT FROM {{schema}}.replicas r WHERE r.group_name = e.group_name AND ` + liveSQL + `
		AND (e.handler = '' OR e.handler = ANY (r.handlers)))`

	// lettersSQL describes the rows of a table "page" (event_id, group_name, turn).
	// Each aggregate is counted once, however many of its events the page has.
	lettersSQL = `, shown AS MATERIALIZED (
			SELECT e.*, page.turn, q.job_timeout IS NOT NULL AS job, e.state <> 'waiting' AND e.admission NOT IN ('late', 'clash') AS holds_back
			FROM page, LATERAL (SELECT * FROM {{schema}}.stored_events e WHERE e.event_id = page.event_id AND e.group_name = page.group_name OFFSET 0) e
			LEFT JOIN {{schema}}.queues q ON q.queue_id = coalesce(e.own_queue, e.queue_id)
		), aggregates AS MATERIALIZED (
			SELECT queue_id, count(*) AS waiting FROM {{schema}}.stored_events
			WHERE queue_id = ANY (ARRAY(SELECT DISTINCT queue_id FROM shown WHERE holds_back)) AND state = 'waiting' AND own_queue IS NULL
			GROUP BY queue_id)
		SELECT seq, group_name, event_id, event_type, aggregate_id, correlation_id, state, attempts,
			errors[cardinality(errors)], CASE WHEN holds_back THEN coalesce(waiting, 0) ELSE 0 END, coalesce(waits_for, ''),
			topic, kafka_partition, kafka_offset, stored_at, dead_at, due_at, now(),
			admission, may_stand, job, awaited_topic IS NOT NULL AND awaited_id IS NULL, ` + pausedSQL + `, ` + servedSQL + `,
			CASE WHEN encode(record_value, 'escape') COLLATE "C" ~* 'token' THEN record_value END
		FROM shown e LEFT JOIN aggregates USING (queue_id) ORDER BY turn`
	listSQL = `WITH page AS (SELECT e.event_id, e.group_name, e.seq AS turn FROM ` + storedSQL + ` WHERE %s ORDER BY e.seq LIMIT %d)` + lettersSQL
	// Behind a blocked event, the order is not settled yet. This is the likely one.
	behindSQL = `WITH it AS (SELECT * FROM {{schema}}.events WHERE group_name = $1 AND event_id = $2),
		behind AS (
			(SELECT event_id, group_name, place FROM {{schema}}.events
			 WHERE queue_id = (SELECT queue_id FROM it) AND place > (SELECT place FROM it) AND own_queue IS NULL ORDER BY place LIMIT $3::integer)
			UNION ALL
			(SELECT b.event_id, b.group_name, b.seq FROM it JOIN {{schema}}.events b ON b.queue_id = it.queue_id AND b.place IS NULL
			 WHERE it.admission = 'blocked' AND b.admission = 'blocked'
				AND CASE WHEN it.outbox <> '' AND b.outbox = it.outbox THEN b.outbox_row > it.outbox_row ELSE b.seq > it.seq END
			 ORDER BY b.seq LIMIT $3::integer)),
		page AS (SELECT event_id, group_name, place AS turn FROM behind)` + lettersSQL
)

// Letters describes up to limit events, in the order in which they were stored.
func (v *Viewer) Letters(ctx context.Context, s Selection, limit int) ([]Letter, error) {
	where := s.where()
	return read(ctx, v, scanLetter, fmt.Sprintf(listSQL, where, limit), where.Args...)
}

// Behind describes up to limit events that wait for this one, nearest first.
func (v *Viewer) Behind(ctx context.Context, group, id string, limit int) ([]Letter, error) {
	return read(ctx, v, scanLetter, behindSQL, group, id, limit)
}

func scanLetter(row pgx.CollectableRow) (Letter, error) {
	var (
		l         Letter
		failure   []byte
		dead, due *time.Time
		now       time.Time
		admission admit.Status
		payload   []byte // only if it may have a token
	)
	err := row.Scan(&l.Seq, &l.Group, &l.ID, &l.Type, &l.AggregateID, &l.CorrelationID, &l.State, &l.Attempts,
		&failure, &l.Blocked, &l.WaitsFor, &l.Topic, &l.Partition, &l.Offset, &l.ParkedAt, &dead, &due, &now,
		&admission, &l.MayStand, &l.job, &l.awaitsVersion, &l.Paused, &l.served, &payload)
	l.ParkedAt = l.ParkedAt.UTC()
	l.DeadAt = utc(dead)
	l.DueAt = utc(due)
	l.Age = now.Sub(l.ParkedAt)
	if dead != nil {
		l.Age = now.Sub(*dead)
	}
	l.Queued = l.State == Waiting && admission == admit.Admitted && l.WaitsFor == ""
	l.Late = admission == admit.CameLate
	secrets := tokens.In(payload)
	l.Error = secrets.Hide(string(failure))
	l.AggregateID = secrets.Hide(l.AggregateID)
	return l, err
}

// Whole is a stored event's record and errors, with nothing hidden.
type Whole struct {
	Group, ID, Type, AggregateID, CorrelationID string
	Record                                      envelope.Record
	// Errors are the latest, oldest first, and FailedAt has the time of each.
	Errors   [][]byte
	FailedAt []time.Time
	// Uncopied says that its copy is not yet in the dead-letter topic.
	Uncopied bool
}

const wholeSQL = `SELECT e.group_name, e.event_id, e.event_type, e.aggregate_id, e.correlation_id, e.errors, e.failed_at, e.copy_at IS NOT NULL, ` +
	RecordColumns + ` FROM ` + storedSQL + ` WHERE %s ORDER BY e.seq LIMIT %d`

// Wholes reads up to limit events, in the order in which they were stored.
func (v *Viewer) Wholes(ctx context.Context, s Selection, limit int) ([]Whole, error) {
	where := s.where()
	return read(ctx, v, func(row pgx.CollectableRow) (Whole, error) {
		var (
			w      Whole
			record RecordRow
		)
		targets := []any{&w.Group, &w.ID, &w.Type, &w.AggregateID, &w.CorrelationID, &w.Errors, &w.FailedAt, &w.Uncopied}
		err := row.Scan(append(targets, record.Targets()...)...)
		w.Record = record.Record()
		return w, err
	}, fmt.Sprintf(wholeSQL, where, limit), where.Args...)
}

// LastError is a stored event's latest error, which may be none.
type LastError struct {
	Seq             int64
	Group, Type, ID string
	// Age is as in Letter. SinceFailure is the age of the error, or else the same.
	Age, SinceFailure time.Duration
	Text              []byte
	// Payload is nil unless its start seems to have a token.
	Payload []byte
}

// Of a large payload only the start is looked at, so that it is not fetched for each row.
const lastErrorsSQL = `SELECT e.seq, e.group_name, e.event_type, e.event_id, now() - coalesce(e.dead_at, e.stored_at),
		now() - coalesce(e.dead_at, e.failed_at[cardinality(e.failed_at)], e.stored_at), e.errors[cardinality(e.errors)],
		CASE WHEN cardinality(e.errors) > 0 AND encode(substring(e.record_value FOR 8192), 'escape') COLLATE "C" ~* 'token' THEN e.record_value END
	FROM ` + storedSQL + ` WHERE %s`

// LastErrors passes on those of the events, one at a time.
func (v *Viewer) LastErrors(ctx context.Context, s Selection, each func(LastError)) error {
	where := s.where()
	return readEach(ctx, v, func(row pgx.CollectableRow) error {
		var e LastError
		if err := row.Scan(&e.Seq, &e.Group, &e.Type, &e.ID, &e.Age, &e.SinceFailure, &e.Text, &e.Payload); err != nil {
			return err
		}
		each(e)
		return nil
	}, fmt.Sprintf(lastErrorsSQL, where), where.Args...)
}
