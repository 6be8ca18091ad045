package admin

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// SendTimeout bounds the sending of one record. It is below the time that a transaction may sit idle.
const SendTimeout = 30 * time.Second

// Stray is a dead letter in Kafka.
type Stray struct {
	ID, Type string
	// Topic, Partition and Offset are its place in the dead-letter topic, and Ends
	// is where that topic ended, by partition, when the redrive began.
	Topic     string
	Partition int32
	Offset    int64
	Ends      []int64
}

const (
	redrivenSQL = `SELECT EXISTS (SELECT FROM {{schema}}.redrives
		WHERE event_id = $1 AND group_name = $2 AND topic = $3 AND $5::bigint < ends[$4::integer + 1])`
	// A second operator waits here for the first, and then finds the letter covered.
	markRedrivenSQL = `INSERT INTO {{schema}}.redrives AS r (event_id, group_name, topic, ends) VALUES ($1, $2, $3, $6::bigint[])
		ON CONFLICT (event_id, group_name, topic) DO UPDATE SET ends = excluded.ends
		WHERE $5::bigint >= coalesce(r.ends[$4::integer + 1], 0)
		RETURNING true`
)

// Redriven reports whether an earlier redrive has covered the letter.
func (s *Store) Redriven(ctx context.Context, group string, l Stray) (bool, error) {
	return one(query(ctx, s, pgx.RowTo[bool], redrivenSQL, l.ID, group, l.Topic, l.Partition, l.Offset))
}

// Redrive calls send unless an earlier redrive has covered the letter, and records
// that it did. The record is written first, so a role that may not write it sends
// nothing, and committed last, so a crash repeats a letter instead of losing it.
func (s *Store) Redrive(ctx context.Context, a Action, l Stray, send func(context.Context) error) (sent bool, err error) {
	if err := a.Validate(); err != nil {
		return false, err
	}
	err = s.locked(ctx, nil, func(ctx context.Context, tx pgx.Tx) error {
		marked, err := queryOn(ctx, s, tx, pgx.RowTo[bool], markRedrivenSQL, l.ID, a.Group, l.Topic, l.Partition, l.Offset, l.Ends)
		if sent = len(marked) > 0; !sent {
			return err
		}
		if _, err := s.record(ctx, tx, a, "redrive", "sent", []string{l.ID}, []string{l.Type}); err != nil {
			return err
		}
		return send(ctx)
	})
	return sent && err == nil, err
}
