package outboxdb

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/schema/query"
)

// ErrTermEnded says that what a relay remembers about the outbox's rows no longer holds.
var ErrTermEnded = errors.New("another relay took over, or the database was restarted or restored")

const (
	termEnded = "EK001" // raised by outbox_check_term

	selectWriters = `SELECT last_id, running, prepared, {{schema}}.outbox_next_due_ms($1) FROM {{schema}}.outbox_writers()`
	readRows      = `SELECT *, (SELECT current_setting('synchronous_standby_names') <> '') FROM {{schema}}.outbox_read($1, $2, $3, $4, $5, $6, $7, $8, $9)`
	selectNextID  = `SELECT coalesce({{schema}}.outbox_next_id($1), $2)`
	deleteRows    = `SELECT {{schema}}.outbox_delete($1, $2, $3)`
	blockRows     = `SELECT {{schema}}.outbox_block($1, $2, $3, $4, $5, $6, $7, $8, $9)`
	unblockRows   = `SELECT {{schema}}.outbox_unblock($1, $2, $3, $4)`
	selectDue     = `
SELECT id, coalesce(position, 0), aggregate_id, coalesce(topic, ''), coalesce(after, ''), headers, value,
       attempts, rejected, may_have_arrived, failed_ms_ago
FROM {{schema}}.outbox_due($1, $2, $3, $4)`
)

// Record is a row of the outbox, as the relay sends it.
type Record struct {
	ID, Position            int64
	Aggregate, Topic, After string
	// Headers is for DecodeHeaders.
	Headers string
	Value   []byte
}

// fields are the scan targets for the columns of outbox_read.
func (r *Record) fields() []any {
	return []any{&r.ID, &r.Position, &r.Aggregate, &r.Topic, &r.After, (*byteString)(&r.Headers), &r.Value}
}

// Size is what the record counts against a limit in bytes.
func (r *Record) Size() int { return len(r.Headers) + len(r.Value) }

// byteString scans a bytea into a string with one copy.
type byteString string

func (s *byteString) ScanBytes(b []byte) error {
	*s = byteString(b)
	return nil
}

// each runs a function that takes the service and the term before args, and checks the term.
func (t *Term) each(ctx context.Context, sql string, args []any, read func(pgx.Rows) error) error {
	err := t.service.each(ctx, sql, append([]any{t.service.name, t.id}, args...), read)
	if query.HasCode(err, termEnded) {
		return ErrTermEnded
	}
	return err
}

func (t *Term) exec(ctx context.Context, sql string, args ...any) error {
	return t.each(ctx, sql, args, func(pgx.Rows) error { return nil })
}

// Outlook is what the relay must know besides the rows.
type Outlook struct {
	// LastID is the last that was drawn. Running and Prepared name the transactions that
	// might still commit an id up to it.
	LastID            int64
	Running, Prepared []string
	// NextRetry is when the first failed row is due; zero if there is none.
	NextRetry time.Time
}

// Outlook returns the outbox's writers and its next retry.
func (t *Term) Outlook(ctx context.Context) (Outlook, error) {
	var (
		o       Outlook
		retryMS *int64
	)
	err := t.service.scan(ctx, selectWriters, []any{t.service.name}, &o.LastID, &o.Running, &o.Prepared, &retryMS)
	if retryMS != nil {
		o.NextRetry = time.Now().Add(milliseconds(min(*retryMS, math.MaxInt32)))
	}
	return o, err
}

// Range selects rows for Read. Aggregates that have a failure are always left out.
type Range struct {
	// The ids are above After and up to Upto, and not among Loaded.
	After, Upto int64
	Loaded      []int64
	// The aggregates are those in Busy if WantBusy is set, and otherwise all others.
	Busy     []string
	WantBusy bool
	// Read stops at MaxRows, or after the row that reaches MaxBytes.
	MaxRows, MaxBytes int
}

// Read gives take the rows of r in the order of their ids, from one snapshot.
// They may be sent once it has returned nil, and must be thrown away after an error.
func (t *Term) Read(ctx context.Context, r Range, take func(Record)) error {
	var (
		next       Record
		hasStandby bool
	)
	fields := append(next.fields(), &hasStandby)
	err := t.each(ctx, readRows, []any{r.After, r.Upto, r.Loaded, r.Busy, r.WantBusy, r.MaxRows, r.MaxBytes}, func(rows pgx.Rows) error {
		if err := rows.Scan(fields...); err != nil {
			return err
		}
		take(next)
		return nil
	})
	if err != nil || !hasStandby {
		return err
	}
	return t.service.awaitStandby(ctx)
}

// NextID returns the first id above after, of any service, or otherwise if there is none.
func (t *Term) NextID(ctx context.Context, after, otherwise int64) (int64, error) {
	var id int64
	err := t.service.scan(ctx, selectNextID, []any{after, otherwise}, &id)
	return id, err
}

// Delete removes rows that the broker has acknowledged.
func (t *Term) Delete(ctx context.Context, ids []int64) error { return t.exec(ctx, deleteRows, ids) }

// Failure is what is known of a row's failed sends.
type Failure struct {
	Attempts int
	FailedAt time.Time
	// Rejected blames the row, and not an outage.
	Rejected bool
	// MayHaveArrived is false if the broker has expressly refused every send.
	MayHaveArrived bool
}

// Blocked is a failed row that is to be set aside.
type Blocked struct {
	ID        int64
	Aggregate string
	Failure
	Error   string
	RetryIn time.Duration
}

// Block records that rows failed, which takes their aggregates out of Read. Each must be its aggregate's first.
func (t *Term) Block(ctx context.Context, rows []Blocked) error {
	var (
		aggregates               []string
		ids, delays              []int64
		attempts                 []int
		rejected, mayHaveArrived []bool
		causes                   [][]byte
	)
	for _, r := range rows {
		aggregates = append(aggregates, r.Aggregate)
		ids = append(ids, r.ID)
		attempts = append(attempts, r.Attempts)
		rejected = append(rejected, r.Rejected)
		mayHaveArrived = append(mayHaveArrived, r.MayHaveArrived)
		causes = append(causes, append([]byte{}, r.Error...))
		delays = append(delays, r.RetryIn.Milliseconds())
	}
	return t.exec(ctx, blockRows, aggregates, ids, attempts, rejected, mayHaveArrived, causes, delays)
}

// Unblock deletes blocked rows that were sent or discarded, and forgets their failures.
func (t *Term) Unblock(ctx context.Context, rows []Record) error {
	var (
		aggregates []string
		ids        []int64
	)
	for _, r := range rows {
		aggregates = append(aggregates, r.Aggregate)
		ids = append(ids, r.ID)
	}
	return t.exec(ctx, unblockRows, aggregates, ids)
}

// Retry is a blocked row that is due.
type Retry struct {
	Record
	Failure
	// Gone says that the row is no longer in the outbox. Only its ID and Aggregate are then set.
	Gone bool
}

// DueRetries returns the blocked rows that are due, the longest overdue first.
func (t *Term) DueRetries(ctx context.Context, maxRows, maxBytes int) ([]Retry, error) {
	var due []Retry
	err := t.each(ctx, selectDue, []any{maxRows, maxBytes}, func(rows pgx.Rows) error {
		var (
			r     Retry
			agoMS int64
		)
		err := rows.Scan(append(r.fields(), &r.Attempts, &r.Rejected, &r.MayHaveArrived, &agoMS)...)
		r.FailedAt = time.Now().Add(-milliseconds(agoMS))
		r.Gone = r.Topic == ""
		due = append(due, r)
		return err
	})
	return due, err
}
