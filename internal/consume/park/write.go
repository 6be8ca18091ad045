package park

import (
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	inSameTransaction  = ` WHERE CASE WHEN pg_catalog.pg_current_xact_id() <> $1::text::xid8 THEN {{schema}}.inbox_other_transaction() ELSE true END`
	sameTransactionSQL = `SELECT` + inSameTransaction
	// A claim has no ON CONFLICT: were the id claimed under another aggregate's
	// lock meanwhile, the violation must undo the handler's work.
	claimSQL    = `INSERT INTO {{schema}}.inbox (group_name, event_id, outcome) SELECT $2, $3, 'handled'` + inSameTransaction
	claimAllSQL = `INSERT INTO {{schema}}.inbox (group_name, event_id, outcome) SELECT $2, unnest($3::text[]), 'handled'` + inSameTransaction
	absentSQL   = `INSERT INTO {{schema}}.inbox (group_name, event_id, outcome) SELECT $1, unnest($2::text[]), 'absent'
		ON CONFLICT DO NOTHING`
	// Any further events that it woke are left for the poll.
	finishSQL = `SELECT ` + StoredColumns + ` FROM {{schema}}.inbox_finish($1, $2, $3) LIMIT 2`
	forgetSQL = `SELECT {{schema}}.inbox_forget($1, $2, 'skipped')`
	wakeSQL   = `SELECT count(*) FROM {{schema}}.inbox_wake($1, $2)`

	insertSQL = `INSERT INTO {{schema}}.parked AS p (
			group_name, event_id, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row,
			topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers,
			state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, dead_at, copy_at)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17,
			$18::text, clock_timestamp() + $19::bigint * interval '1 microsecond', nullif($20, ''), nullif($21, ''),
			$22, $23, $24, $25::bytea[], array_fill(now(), ARRAY[cardinality($25::bytea[])]),
			CASE WHEN $18::text = 'dead' THEN now() END, CASE WHEN $18::text = 'dead' THEN now() END)`
	// An upsert finds its row through the index, whatever the statistics say.
	upsertSQL = insertSQL + ` ON CONFLICT (event_id, group_name) DO UPDATE SET `
	holdSQL   = upsertSQL + `
			handler = excluded.handler, state = excluded.state, due_at = excluded.due_at,
			waits_for = excluded.waits_for, awaited_topic = excluded.awaited_topic,
			tried = excluded.tried, attempts = excluded.attempts, cause = coalesce(nullif(excluded.cause, ''), p.cause),
			errors = (p.errors || excluded.errors)[cardinality(p.errors || excluded.errors) - 19:],
			failed_at = (p.failed_at || excluded.failed_at)[cardinality(p.failed_at || excluded.failed_at) - 19:],
			dead_at = excluded.dead_at, copy_at = coalesce(excluded.copy_at, p.copy_at),
			replay_id = CASE WHEN excluded.state <> 'dead' THEN p.replay_id END`
	spareSQL = upsertSQL + `spare = ARRAY[convert_to(excluded.topic, 'UTF8'), convert_to(excluded.kafka_partition::text, 'UTF8'),
			convert_to(excluded.kafka_offset::text, 'UTF8'), excluded.record_value] || excluded.record_headers`
	supersedeSQL = upsertSQL + `spare = ARRAY[convert_to(p.topic, 'UTF8'), convert_to(p.kafka_partition::text, 'UTF8'),
			convert_to(p.kafka_offset::text, 'UTF8'), p.record_value] || p.record_headers,
			seq = DEFAULT, parked_at = now(), major = excluded.major, topic = excluded.topic, kafka_partition = excluded.kafka_partition,
			kafka_offset = excluded.kafka_offset, record_value = excluded.record_value, record_headers = excluded.record_headers`
	startSQL = `SELECT {{schema}}.inbox_start($1, $2, $3, $4, $5)`
	endSQL   = `SELECT {{schema}}.inbox_end($1, $2, $3, $4)`
	flushSQL = `INSERT INTO {{schema}}.flushes VALUES (pg_backend_pid() % 256, now()) ON CONFLICT (slot) DO UPDATE SET flushed_at = now()`
	// The handler is done by then, so it does not see these.
	printingSQL     = `SELECT set_config('DateStyle', 'ISO', true), set_config('bytea_output', 'hex', true)`
	replayFailedSQL = `INSERT INTO {{schema}}.audit (action, group_name, event_id, event_type, outcome, refers_to)
		VALUES ('outcome', $1, $2, $3, 'dead', $4)`
)

// maxError bounds each stored error; holdSQL keeps an event's last 20.
const maxError = 8 << 10

// Claim records an event as handled. It is for one that is not parked or recorded
// as absent, of an aggregate with nothing parked; Finish is for all others.
func (t *Tx) Claim(id string) {
	t.claims = append(t.claims, id)
}

// queueClaims also makes sure of the transaction's id, in the same statement if there is one.
// A nil id allows any.
func (t *Tx) queueClaims(batch *pgx.Batch, id *string) {
	switch {
	case len(t.claims) == 1:
		batch.Queue(t.store.sql.claim, id, t.store.group, t.claims[0])
	case len(t.claims) > 1:
		batch.Queue(t.store.sql.claimAll, id, t.store.group, t.claims)
	case t.lent:
		batch.Queue(t.store.sql.sameTransaction, id)
	}
}

// Woken is an event that the end of another made due.
type Woken struct {
	Stored
	By string
}

// Finish ends an event with the given outcome, and wakes what waits for it.
func (t *Tx) Finish(id string, outcome Status) {
	if t.store.textResults {
		t.writes.Queue(printingSQL)
	}
	t.writes.Queue(t.store.sql.finish, t.store.group, id, string(outcome)).Query(func(rows pgx.Rows) error {
		woken, err := pgx.CollectRows(rows, scanStored)
		for _, s := range woken {
			t.woken = append(t.woken, Woken{Stored: s, By: id})
		}
		return err
	})
}

// RecordAbsent releases the successors of events that will never come.
func (t *Tx) RecordAbsent(ids []string) {
	t.writes.Queue(t.store.sql.absent, t.store.group, ids)
}

// Forget removes an event's parked row and its record as absent.
func (t *Tx) Forget(id string) {
	t.writes.Queue(t.store.sql.forget, t.store.group, id)
}

// Wake makes the waiters of an unfinished event look again.
func (t *Tx) Wake(id string) {
	t.writes.Queue(t.store.sql.wake, t.store.group, id)
}

// Start records that a replica begins a call. A job's has a timeout, and follows the Hold
// that is its lease.
func (t *Tx) Start(id, token, replica string, jobTimeout time.Duration) {
	var micros *int64
	if jobTimeout > 0 {
		micros = new(jobTimeout.Microseconds())
	}
	t.writes.Queue(t.store.sql.start, t.store.group, id, token, replica, micros)
}

// End deletes the start with the given token or, for "", all of the event's. With
// finished it deletes its steps too.
func (t *Tx) End(id, token string, finished bool) {
	t.writes.Queue(t.store.sql.end, t.store.group, id, token, finished)
}

// Hold says how an event is parked.
type Hold struct {
	State        State
	Due          bool // a worker looks at it again after Delay
	Delay        time.Duration
	WaitsFor     string
	AwaitedTopic string
	Tried        bool
	Attempts     int
	Err          error  // added to its history, unless nil
	Cause        string // in place of that of Err
	ReplayID     int64  // the replay under way, which fails if State is Dead
}

// Insert parks an event that is not parked yet.
func (t *Tx) Insert(e *Event, h Hold) {
	t.writes.Queue(t.store.sql.insert, t.store.holdArgs(e, h)...)
}

// Hold parks an event, or changes how it is parked.
func (t *Tx) Hold(e *Event, h Hold) {
	t.writes.Queue(t.store.sql.hold, t.store.holdArgs(e, h)...)
	if h.State == Dead && h.ReplayID != 0 {
		t.writes.Queue(t.store.sql.replayFailed, t.store.group, e.ID, e.Type, h.ReplayID)
	}
}

// KeepSpare stores e beside its parked copy of a higher version.
func (t *Tx) KeepSpare(e *Event) {
	t.writes.Queue(t.store.schema.SQL(spareSQL), t.store.holdArgs(e, Hold{State: Waiting})...)
}

// Supersede puts e in the place of its parked copy of a lower version, which becomes its spare.
func (t *Tx) Supersede(e *Event) {
	t.writes.Queue(t.store.schema.SQL(supersedeSQL), t.store.holdArgs(e, Hold{State: Waiting})...)
}

func (s *Store) holdArgs(e *Event, h Hold) []any {
	var delay *int64
	if h.Due {
		delay = new(h.Delay.Microseconds())
	}
	cause, errs := h.Cause, [][]byte{}
	if h.Err != nil {
		text := retry.Clip(h.Err.Error(), maxError)
		cause, errs = retry.Cause(text, e.Record.Value), append(errs, []byte(text))
	}
	r := e.Record
	return []any{
		s.group, e.ID, e.LockID, e.Aggregate, e.Type, e.Major, e.CorrelationID, e.Handler.String(), e.Position.Outbox, e.Position.Row,
		r.Topic, r.Partition, r.Offset, storableTime(r.Time), r.Key, r.Value, flatten(r.Headers),
		string(h.State), delay, h.WaitsFor, h.AwaitedTopic, h.Tried, h.Attempts, cause, errs,
	}
}
