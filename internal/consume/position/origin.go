package position

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Origins tells the ids of a group's records that have none.
type Origins map[transport.Partition]inboxdb.Origin

// Origins reads the group's.
func (t *Tracker) Origins(ctx context.Context) (Origins, error) { return t.store.Origins(ctx) }

// Identify reports whether another record may have had r's topic, partition and offset. If
// those are all the id that r has, it gets an Event-Id header, which stays with it when it
// is stored, or copied as a dead letter.
func (o Origins) Identify(r envelope.Record, topicID string) (rewritten bool) {
	first, known := o[transport.Partition{Topic: r.Topic, ID: r.Partition}]
	rewritten = known && (r.Offset >= first.RewrittenFrom || topicID != "" && first.TopicID != "" && topicID != first.TopicID)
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
func (t *Tracker) firstOrigin(ctx context.Context, log transport.Log, now transport.PartitionState) (*inboxdb.Origin, error) {
	first := &inboxdb.Origin{TopicID: now.TopicID, RewrittenFrom: inboxdb.NeverCut}
	if now.Commit != transport.NoCommit || now.First > 0 {
		return first, nil
	}
	claimed, err := t.store.LastClaimUnder(ctx, now.Topic+"/"+strconv.Itoa(int(now.ID)))
	if err != nil || claimed == nil {
		return first, err
	}
	oldest, err := oldestIn(ctx, log, now.Partition, 0, now.End.Offset)
	if now.End.Offset == 0 || oldest.After(*claimed) {
		first.RewrittenFrom = 0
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
