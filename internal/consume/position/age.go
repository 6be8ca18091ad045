package position

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

var errFound = errors.New("found")

// Oldest returns the timestamp of the first record that the group has not finished in the
// partition. It is zero if there is none, as when only transactions' markers are left.
func (s Standing) Oldest(ctx context.Context, log transport.Log) (time.Time, error) {
	return oldestIn(ctx, log, s.Partition, s.Resume, s.End.Offset)
}

func oldestIn(ctx context.Context, log transport.Log, p transport.Partition, from, to int64) (oldest time.Time, err error) {
	if from >= to {
		return oldest, nil
	}
	err = log.Scan(ctx, p.Topic, map[int32]int64{p.ID: from}, map[int32]int64{p.ID: to}, func(msg *message.Message) error {
		oldest = transport.Record(p.Topic, msg).Time
		return errFound
	})
	if errors.Is(err, errFound) {
		return oldest, nil
	}
	return oldest, err
}
