package position

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// origin is the part of a partition's history in which an offset names one record only.
type origin struct {
	topicID       string
	rewrittenFrom int64
}

const neverCut = math.MaxInt64

// cut is the column rewritten_from.
func (o *origin) cut() *int64 {
	if o == nil || o.rewrittenFrom == neverCut {
		return nil
	}
	return &o.rewrittenFrom
}

const (
	originsSQL = `SELECT topic, kafka_partition, topic_id, rewritten_from FROM {{schema}}.origins WHERE group_name = $1`

	// The first topic id stays. A cut in a later topic changes nothing: all its records have a suffix.
	mergeOrigin = `ON CONFLICT (group_name, topic, kafka_partition) DO UPDATE
		SET topic_id = coalesce(nullif(o.topic_id, ''), excluded.topic_id), rewritten_from = least(o.rewritten_from, excluded.rewritten_from)
		WHERE o.topic_id = '' AND excluded.topic_id <> ''
			OR excluded.topic_id IN ('', o.topic_id) AND excluded.rewritten_from < coalesce(o.rewritten_from, excluded.rewritten_from + 1)`
	noteOriginSQL = `INSERT INTO {{schema}}.origins AS o VALUES ($1, $2, $3::integer, $4, $5::bigint) ` + mergeOrigin

	// "0" follows "/", so this is the ids that begin with $2 and a slash.
	lastClaimSQL = `SELECT max(finished_at) FROM (SELECT finished_at FROM {{schema}}.inbox
		WHERE event_id > $2::text || '/' AND event_id < $2::text || '0' AND (group_name = $1) IS TRUE LIMIT 10000) some_claims`
)

// Origins tells the ids of a group's records that have none.
type Origins map[transport.Partition]origin

// Origins reads the group's.
func (s *Store) Origins(ctx context.Context) (Origins, error) {
	origins := Origins{}
	_, err := rows(ctx, s, func(row pgx.CollectableRow) (bool, error) {
		var (
			p   transport.Partition
			o   = origin{rewrittenFrom: neverCut}
			cut *int64
		)
		err := row.Scan(&p.Topic, &p.ID, &o.topicID, &cut)
		if cut != nil {
			o.rewrittenFrom = *cut
		}
		origins[p] = o
		return true, err
	}, originsSQL)
	return origins, err
}

// Identify reports whether another record may have had r's topic, partition and offset. If
// those are all the id that r has, it gets an Event-Id header, which stays with it when it
// is parked or copied as a dead letter.
func (o Origins) Identify(r envelope.Record, topicID string) (rewritten bool) {
	first, known := o[transport.Partition{Topic: r.Topic, ID: r.Partition}]
	rewritten = known && (r.Offset >= first.rewrittenFrom || topicID != "" && first.topicID != "" && topicID != first.topicID)
	if rewritten && Anonymous(r) {
		r.Headers[envelope.HeaderEventID] = offsetID(r) + suffix(r, topicID)
	}
	return rewritten
}

// Anonymous reports whether a record's id is made of its offset.
func Anonymous(r envelope.Record) bool {
	if r.Offset < 0 || r.Headers[envelope.HeaderEventID] != "" || r.Headers[envelope.HeaderWatermillID] != "" {
		return false
	}
	here, _ := envelope.Read(r)
	if !strings.HasPrefix(here.ID, "sha256:") {
		return here.ID == offsetID(r)
	}
	// A long topic's name makes the id a digest. Of all ids, only ours changes with the offset.
	r.Offset++
	there, _ := envelope.Read(r)
	return here.ID != there.ID
}

func offsetID(r envelope.Record) string {
	return fmt.Sprintf("%s/%d/%d", r.Topic, r.Partition, r.Offset)
}

// firstOrigin is the origin of a partition that the group has no position in. The topic
// may have been recreated under a version that kept none: then the group has no commit,
// but claims of its offsets that are older than anything in the log.
func (s *Store) firstOrigin(ctx context.Context, log transport.Log, now transport.PartitionState) (*origin, error) {
	first := &origin{now.TopicID, neverCut}
	if now.Commit != transport.NoCommit || now.First > 0 {
		return first, nil
	}
	claimed, err := rows(ctx, s, pgx.RowTo[*time.Time], lastClaimSQL, now.Topic+"/"+strconv.Itoa(int(now.ID)))
	if err != nil || claimed[0] == nil {
		return first, err
	}
	oldest, err := oldestIn(ctx, log, now.Partition, 0, now.End.Offset)
	if now.End.Offset == 0 || oldest.After(*claimed[0]) {
		first.rewrittenFrom = 0
	}
	return first, err
}

// suffix tells a record from the others that have had its offset. It depends on nothing
// that a later truncation changes, so every reader of the record finds the same.
func suffix(r envelope.Record, topicID string) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%s %d %d %s%s", topicID, r.Time.UnixMilli(), len(r.Key), r.Key, r.Value)
	return fmt.Sprintf("~%.6x", sum.Sum(nil))
}
