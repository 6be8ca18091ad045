package intake

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// checkInterval is how often the positions are read back. Storing a batch checks only its own,
// and a partition that is quiet would not notice that Postgres has gone back.
const checkInterval = time.Second

// seekingSource is a subscriber that begins where Postgres says, and whose batches move the stored positions.
type seekingSource struct {
	reader     *Reader
	subscriber transport.BatchSubscriber
	checkedAt  time.Time

	mu sync.Mutex
	// stored has the position that this member has stored last for each partition.
	stored map[transport.Partition]inboxdb.Position
}

func newSeekingSource(r *Reader, subscriber transport.BatchSubscriber) *seekingSource {
	return &seekingSource{reader: r, subscriber: subscriber, stored: map[transport.Partition]inboxdb.Position{}}
}

func (s *seekingSource) follow(topic string) error { return s.subscriber.Follow(topic, s.resume) }

func (s *seekingSource) resume(ctx context.Context, a transport.Assignment) (transport.Start, error) {
	in := s.reader.intake
	positions, err := in.store.Positions(ctx)
	if err != nil {
		return transport.Start{}, err
	}
	if last, ok := positions.Stored[a.Partition]; ok && last.TopicID != a.TopicID {
		// What the old topic had beyond that position is lost. Only a look before it is replaced can tell how much.
		if _, err := s.reader.tracker.Look(ctx, s.reader.log, []string{a.Topic}, position.Running); err != nil {
			return transport.Start{}, err
		}
	}
	next, moved := position.Resume(a, positions)
	if moved {
		in.telemetry.Logger.WarnContext(ctx, "inbox: the group was last read into another database, whose claims and stored events are not in this one; "+
			"going on from its commit", "topic", a.Topic, "partition", a.ID, "offset", a.Commit.Offset)
	}
	if next.At == transport.NoCommit {
		// The group has read nothing here yet. From where the log began when it was last seen, the
		// subscriber notices what has expired since.
		seen, err := in.store.Partitions(ctx)
		if err != nil {
			return transport.Start{}, err
		}
		if p, ok := seen[a.Partition]; ok && p.TopicID == a.TopicID && p.Commit == transport.NoCommit {
			next.At.Offset = p.Next
		}
	}
	if err := s.setPosition(ctx, next); err != nil {
		return transport.Start{}, err
	}
	return transport.Start{At: next.At, Database: positions.Database}, nil
}

func (s *seekingSource) setPosition(ctx context.Context, p inboxdb.Position) error {
	s.mu.Lock()
	delete(s.stored, p.Partition) // it may be about to go back
	s.mu.Unlock()
	if err := s.reader.intake.store.SetPositions(ctx, p); err != nil {
		return err
	}
	s.remember(p)
	return nil
}

func (s *seekingSource) remember(p inboxdb.Position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stored[p.Partition] = p
}

func (s *seekingSource) fetch(ctx context.Context, topics []string) ([]transport.Batch, error) {
	return s.subscriber.Fetch(ctx, topics, fetchRecords)
}

func (s *seekingSource) store(ctx context.Context, batches []transport.Batch) error {
	err := s.storeAll(ctx, batches)
	if err != nil && s.reader.replica.CutOff() {
		return errors.Join(errCutOff, err)
	}
	if err != nil {
		return err
	}
	for _, batch := range batches {
		s.remember(inboxdb.Position{Partition: batch.Partition, TopicID: batch.TopicID, At: batch.To})
		s.subscriber.Ack(batch)
	}
	return nil
}

func (s *seekingSource) storeAll(ctx context.Context, batches []transport.Batch) error {
	for _, batch := range batches {
		if batch.Gap == nil {
			continue
		}
		if err := s.passGap(ctx, batch); err != nil {
			return err
		}
	}
	records := slices.DeleteFunc(slices.Clone(batches), func(b transport.Batch) bool { return b.Gap != nil })
	if err := s.reader.identify(ctx, records); err != nil {
		return err
	}
	return s.reader.intake.storeBatches(ctx, records, true, s.reader.replica.Accept)
}

// passGap records the loss, and only then moves the position over it.
func (s *seekingSource) passGap(ctx context.Context, batch transport.Batch) error {
	ctx, cancel := context.WithTimeout(ctx, BrokerTimeout)
	defer cancel()
	positions, err := s.reader.intake.store.Positions(ctx)
	if err != nil {
		return err
	}
	next, stored := positions.Stored[batch.Partition]
	if !stored || next.At.Offset < min(batch.From, batch.To.Offset) {
		return inboxdb.ErrWentBack
	}
	if err := s.reader.tracker.RecordGap(ctx, s.reader.log, *batch.Gap); err != nil {
		return err
	}
	next.At = batch.To
	if batch.Gap.Cause == transport.Truncated {
		next.PassedUntil = 0 // what is written there now, no other client has seen
	}
	return s.setPosition(ctx, next)
}

func (s *seekingSource) check(ctx context.Context) error {
	if s.reader.replica.CutOff() {
		return errCutOff
	}
	if time.Since(s.checkedAt) < checkInterval {
		return nil
	}
	s.checkedAt = time.Now()
	s.mu.Lock()
	ours := maps.Clone(s.stored)
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 2*checkInterval)
	defer cancel()
	positions, err := s.reader.intake.store.Positions(ctx)
	if err != nil {
		return nil // the heartbeat tells of an outage, and the next check has the answer
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for partition, p := range ours {
		if s.stored[partition] != p {
			continue // it was assigned anew meanwhile
		}
		now, isStored := positions.Stored[partition]
		if !isStored || now.TopicID != p.TopicID || now.At.Offset < p.At.Offset {
			return inboxdb.ErrWentBack
		}
	}
	return nil
}

// drained goes by the stored positions. After a restore, Kafka's commits are ahead of them.
func (s *seekingSource) drained(ctx context.Context, ends transport.Offsets, _ time.Time) (bool, error) {
	positions, err := s.reader.intake.store.Positions(ctx)
	if err != nil {
		return false, err
	}
	offsets := transport.Offsets{}
	for _, p := range positions.Stored {
		if offsets[p.Topic] == nil {
			offsets[p.Topic] = map[int32]int64{}
		}
		offsets[p.Topic][p.ID] = p.At.Offset
	}
	unread, err := s.reader.log.Unread(ctx, offsets, ends)
	return !unread, err
}

func (s *seekingSource) close() {}
