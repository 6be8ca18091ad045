package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/park"
	statement "github.com/kazmaps/eventkit/internal/schema/query"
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
	// DueAt is when it is next tried or, of a running job, when its lease would run out.
	DueAt time.Time `json:"due_at,omitzero"`
	// Queued says that it only waits for its handler's turn, and Paused that an operator has paused that handler.
	Queued bool `json:"queued,omitempty"`
	Paused bool `json:"paused,omitempty"`
	// Age is the time since DeadAt or, without one, ParkedAt.
	Age time.Duration `json:"-"`
}

// AnyState is the State of a Filter that selects all parked events.
const AnyState park.State = "all"

// States are the values of a Filter's State.
var States = []park.State{park.Dead, park.Retrying, park.Waiting, park.Running, park.Snoozed, AnyState}

// CheckState says why a Filter cannot have this State.
func CheckState(state park.State) error {
	if !slices.Contains(States, state) {
		return fmt.Errorf("state is %q, want dead, retrying, waiting, running, snoozed or all", state)
	}
	return nil
}

// Filter selects parked events. The zero value selects every dead letter.
type Filter struct {
	Group, Type, AggregateID string
	// State is Dead by default.
	State park.State
	// Cause is a Cause's Key.
	Cause string
	// Error is a part of the latest error, as it is shown, in either case.
	Error string
	// IDs, unless it is empty, and Chosen, unless it is nil, leave out all other events.
	IDs    []string
	Chosen *Chosen
	// Match is an event id or a correlation id.
	Match string
	// Since and Until bound the time of death or, for the living, of parking.
	Since, Until time.Time
	// AfterSeq is the Seq of the last event of the page before.
	AfterSeq int64
	// Limit is 100 by default. Only List heeds it.
	Limit int
}

// where takes a scan of the table if f has a Cause or an Error.
func (s *Store) where(ctx context.Context, f Filter) (*statement.Where, error) {
	c, err := f.conditions()
	if err != nil || f.Cause == "" && f.Error == "" {
		return c, err
	}
	var seqs []int64
	err = s.failures(ctx, f, func(e failed) { seqs = append(seqs, e.seq) })
	slices.Sort(seqs)
	addSeqs(c, spansOf(seqs))
	return c, err
}

// conditions is all of f but its Cause and Error.
func (f Filter) conditions() (*statement.Where, error) {
	c := &statement.Where{}
	state := cmp.Or(f.State, park.Dead)
	if err := CheckState(state); err != nil {
		return nil, err
	}
	switch state {
	case AnyState:
	case park.Dead, park.Waiting:
		c.Add("state = ?", string(state))
	default:
		c.Add("state = 'retrying' AND "+park.ShownStateSQL+" = ?", string(state))
	}
	if len(f.IDs) > 0 {
		c.Add("event_id = ANY (?::text[])", distinct(f.IDs))
	}
	if f.Chosen != nil {
		addSeqs(c, f.Chosen.seqs)
	}
	c.AddText("group_name = ?", f.Group)
	c.AddText("event_type = ?", f.Type)
	c.AddText("aggregate_id = ?", f.AggregateID)
	c.AddText("(event_id = ? OR correlation_id = ?)", f.Match)
	c.AddTime("coalesce(dead_at, parked_at) >= ?", f.Since)
	c.AddTime("coalesce(dead_at, parked_at) < ?", f.Until)
	if f.AfterSeq > 0 {
		c.Add("seq > ?", f.AfterSeq)
	}
	return c, nil
}

const (
	// queuedSQL says of a row of parked whether it is in its handler's queue.
	queuedSQL = `coalesce(due_at IS NULL AND starts_with(awaited_topic, '` + park.QueuePrefix + `'), false)`

	// lettersSQL describes the rows of a table "page" (event_id, group_name, place).
	// Each aggregate is counted once, however many of its events the page has.
	lettersSQL = `, shown AS MATERIALIZED (SELECT p.*, page.place FROM page JOIN {{schema}}.parked p USING (event_id, group_name)),
		aggregates AS MATERIALIZED (
			SELECT lane, count(*) AS waiting FROM {{schema}}.parked
			WHERE lane = ANY (ARRAY(SELECT DISTINCT lane FROM shown WHERE state <> 'waiting')) AND state = 'waiting' GROUP BY lane)
		SELECT seq, group_name, event_id, event_type, aggregate_id, correlation_id, ` + park.ShownStateSQL + `, attempts,
			errors[cardinality(errors)], CASE WHEN state = 'waiting' THEN 0 ELSE coalesce(waiting, 0) END, coalesce(waits_for, ''),
			topic, kafka_partition, kafka_offset, parked_at, dead_at, due_at, now(), ` + queuedSQL + `, ` + pausedSQL + `,
			CASE WHEN encode(record_value, 'escape') COLLATE "C" ~* 'token' THEN record_value END
		FROM shown LEFT JOIN aggregates USING (lane) ORDER BY place`
	listSQL = `WITH page AS (SELECT event_id, group_name, seq AS place FROM {{schema}}.parked WHERE %s ORDER BY seq LIMIT %d)` + lettersSQL

	countSQL = `SELECT count(*) FROM {{schema}}.parked WHERE %s`
)

// List returns a page of the events that f selects, in the order they were parked.
func (s *Store) List(ctx context.Context, f Filter) ([]Letter, error) {
	where, err := s.where(ctx, f)
	if err != nil {
		return nil, err
	}
	limit, err := statement.PageSize(f.Limit)
	if err != nil {
		return nil, err
	}
	letters, err := query(ctx, s, scanLetter, fmt.Sprintf(listSQL, where, limit), where.Args...)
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
		&failure, &l.Blocked, &l.WaitsFor, &l.Topic, &l.Partition, &l.Offset, &l.ParkedAt, &dead, &due, &now,
		&l.Queued, &l.Paused, &payload); err != nil {
		return l, err
	}
	l.ParkedAt = l.ParkedAt.UTC()
	l.DeadAt = utc(dead)
	l.DueAt = utc(due)
	l.Age = now.Sub(l.ParkedAt)
	if dead != nil {
		l.Age = now.Sub(*dead)
	}
	secrets := tokens.In(payload)
	l.Error = secrets.Hide(string(failure))
	l.AggregateID = secrets.Hide(l.AggregateID)
	return l, nil
}

// Count counts the events that f selects.
func (s *Store) Count(ctx context.Context, f Filter) (int64, error) {
	where, err := s.where(ctx, f)
	if err != nil {
		return 0, err
	}
	return s.count(ctx, where)
}

func (s *Store) count(ctx context.Context, where *statement.Where) (int64, error) {
	return one(query(ctx, s, pgx.RowTo[int64], fmt.Sprintf(countSQL, where), where.Args...))
}
