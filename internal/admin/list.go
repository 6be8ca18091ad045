package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/wire/tokens"
)

// Letter describes a parked event, without its payload or the payload's tokens.
// Its JSON is eventctl's.
type Letter struct {
	Seq           int64      `json:"-"`
	Group         string     `json:"group"`
	ID            string     `json:"event_id"`
	Type          string     `json:"event_type"`
	AggregateID   string     `json:"aggregate_id"`
	CorrelationID string     `json:"correlation_id"`
	State         park.State `json:"state"`
	Attempts      int        `json:"attempts"`
	// Error is the latest failure, and may hold any bytes.
	Error string `json:"error"`
	// Blocked counts the waiting events of its aggregate; 0 if it is one of them.
	Blocked   int64     `json:"blocked"`
	WaitsFor  string    `json:"waits_for,omitempty"`
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	ParkedAt  time.Time `json:"parked_at"`
	DeadAt    time.Time `json:"dead_at,omitzero"`
	DueAt     time.Time `json:"due_at,omitzero"`
	// Age is the time since DeadAt or, without one, ParkedAt.
	Age time.Duration `json:"-"`
}

// AnyState is the State of a Filter that selects all parked events.
const AnyState park.State = "all"

// Filter selects parked events. The zero value selects every dead letter.
type Filter struct {
	Group, Type, AggregateID string
	// State is Dead by default.
	State park.State
	// Cause is a Cause's Key.
	Cause string
	// Match is an event id or a correlation id.
	Match string
	// Since and Until bound the time of death or, for the living, of parking.
	Since, Until time.Time
	// AfterSeq is the Seq of the last event of the page before.
	AfterSeq int64
	// Limit is 100 by default. Only List heeds it.
	Limit int
}

func (f Filter) where() (*conditions, error) {
	c := &conditions{}
	switch f.State {
	case "":
		c.add("state = ?", string(park.Dead))
	case park.Dead, park.Retrying, park.Waiting:
		c.add("state = ?", string(f.State))
	case AnyState:
	default:
		return nil, fmt.Errorf("state is %q, want dead, retrying, waiting or all", f.State)
	}
	c.addText("group_name = ?", f.Group)
	c.addText("event_type = ?", f.Type)
	c.addText("aggregate_id = ?", f.AggregateID)
	c.addText(causeKey+" = ?", f.Cause)
	c.addText("(event_id = ? OR correlation_id = ?)", f.Match)
	c.addTime("coalesce(dead_at, parked_at) >= ?", f.Since)
	c.addTime("coalesce(dead_at, parked_at) < ?", f.Until)
	if f.AfterSeq > 0 {
		c.add("seq > ?", f.AfterSeq)
	}
	return c, nil
}

const (
	// A cause may quote a token, so links carry this instead.
	causeKey = `hashtextextended(cause, 0)::text`

	// lettersSQL describes the rows of a table "page" (event_id, group_name, place).
	// Each lane is counted once, however many of its events the page has.
	lettersSQL = `, shown AS MATERIALIZED (SELECT p.*, page.place FROM page JOIN {{schema}}.parked p USING (event_id, group_name)),
		lanes AS MATERIALIZED (
			SELECT lane, count(*) AS waiting FROM {{schema}}.parked
			WHERE lane = ANY (ARRAY(SELECT DISTINCT lane FROM shown WHERE state <> 'waiting')) AND state = 'waiting' GROUP BY lane)
		SELECT seq, group_name, event_id, event_type, aggregate_id, correlation_id, state, attempts,
			errors[cardinality(errors)], CASE WHEN state = 'waiting' THEN 0 ELSE coalesce(waiting, 0) END, coalesce(waits_for, ''),
			topic, kafka_partition, kafka_offset, parked_at, dead_at, due_at, now(),
			CASE WHEN encode(record_value, 'escape') COLLATE "C" ~* 'token' THEN record_value END
		FROM shown LEFT JOIN lanes USING (lane) ORDER BY place`
	listSQL = `WITH page AS (SELECT event_id, group_name, seq AS place FROM {{schema}}.parked WHERE %s ORDER BY seq LIMIT %d)` + lettersSQL

	causesSQL = `WITH top AS MATERIALIZED (
			SELECT group_name, event_type, cause, count(*) AS events, min(event_id) AS sample,
				now() - min(coalesce(dead_at, parked_at)) AS oldest, now() - max(coalesce(dead_at, parked_at)) AS newest
			FROM {{schema}}.parked WHERE %s GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2, 3 LIMIT %d)
		SELECT group_name, event_type, ` + causeKey + `, events, oldest, newest, {{schema}}.listable(cause,
			(SELECT record_value FROM {{schema}}.parked p WHERE p.event_id = sample AND p.group_name = top.group_name))
		FROM top ORDER BY events DESC, group_name, event_type, cause`
	countSQL = `SELECT count(*) FROM {{schema}}.parked WHERE %s`
)

// List returns a page of the events that f selects, in the order they were parked.
func (s *Store) List(ctx context.Context, f Filter) ([]Letter, error) {
	where, err := f.where()
	if err != nil {
		return nil, err
	}
	limit, err := limitOf(f.Limit)
	if err != nil {
		return nil, err
	}
	letters, err := query(ctx, s, scanLetter, fmt.Sprintf(listSQL, where, limit), where.args...)
	if err == nil && len(letters) == 0 {
		err = s.checkGroup(ctx, f.Group)
	}
	return letters, err
}

func scanLetter(row pgx.CollectableRow) (Letter, error) {
	var (
		l         Letter
		failure   []byte
		dead, due *time.Time
		now       time.Time
		payload   []byte // only if it may have a token
	)
	if err := row.Scan(&l.Seq, &l.Group, &l.ID, &l.Type, &l.AggregateID, &l.CorrelationID, &l.State, &l.Attempts,
		&failure, &l.Blocked, &l.WaitsFor, &l.Topic, &l.Partition, &l.Offset, &l.ParkedAt, &dead, &due, &now, &payload); err != nil {
		return l, err
	}
	l.ParkedAt, l.DeadAt, l.DueAt, l.Age = l.ParkedAt.UTC(), utc(dead), utc(due), now.Sub(l.ParkedAt)
	if dead != nil {
		l.Age = now.Sub(*dead)
	}
	secrets := tokens.In(payload)
	l.Error = secrets.Hide(string(failure))
	l.AggregateID = secrets.Hide(l.AggregateID)
	return l, nil
}

// Cause is the events of one group and type whose latest errors differ only in particulars.
type Cause struct {
	Group, Type, Key string
	Events           int64
	Oldest, Newest   time.Duration
	Text             string
}

// Causes returns the commonest causes among the events that f selects.
func (s *Store) Causes(ctx context.Context, f Filter, limit int) ([]Cause, error) {
	where, err := f.where()
	if err != nil {
		return nil, err
	}
	return query(ctx, s, pgx.RowToStructByPos[Cause], fmt.Sprintf(causesSQL, where, limit), where.args...)
}

// Count counts the events that f selects.
func (s *Store) Count(ctx context.Context, f Filter) (int64, error) {
	where, err := f.where()
	if err != nil {
		return 0, err
	}
	return s.count(ctx, where)
}

func (s *Store) count(ctx context.Context, where *conditions) (int64, error) {
	return one(query(ctx, s, pgx.RowTo[int64], fmt.Sprintf(countSQL, where), where.args...))
}

// Freeze returns f without the events that die or are parked from now on, so that a
// bulk action takes no more than the operator has seen.
func (s *Store) Freeze(ctx context.Context, f Filter) (Filter, error) {
	now, err := s.Now(ctx)
	if f.Until.IsZero() || f.Until.After(now) {
		f.Until = now
	}
	return f, err
}
