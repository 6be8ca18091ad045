package chaos

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
)

// rewind commits offsets behind the stored positions, as another tool would.
func (t turn) rewind(ctx context.Context) error {
	// To a database that has gone back further, those commits would be ahead, and mean a loss.
	t.history.Lock()
	defer t.history.Unlock()
	back := 50 + t.Int64N(250)
	err := t.withEmptyGroups(ctx, "rewound", func(ctx context.Context, group string) error {
		positions, err := t.positions(ctx, group)
		if err != nil {
			return err
		}
		var rewound kadm.Offsets
		positions.Each(func(o kadm.Offset) { rewound.AddOffset(o.Topic, o.Partition, max(0, o.At-back), -1) })
		return t.admin.CommitAllOffsets(ctx, group, rewound)
	})
	if err != nil {
		return err
	}
	return until(ctx, "the consumers have made commits of their own", t.ownCommits)
}

// ownCommits fails while a commit of a partition that its group reads does not name the database.
func (w *world) ownCommits(ctx context.Context) error {
	var database string
	if err := w.consumers.db.QueryRow(ctx, "SELECT database_id::text FROM eventkit.identity").Scan(&database); err != nil {
		return err
	}
	for _, group := range bank.Groups {
		committed, err := w.admin.FetchOffsets(ctx, group)
		if err := errors.Join(err, committed.Error()); err != nil {
			return err
		}
		for _, o := range committed.Sorted() {
			if !strings.Contains(o.Metadata, database) {
				return fmt.Errorf("that of %s in %s/%d says %q", group, o.Topic, o.Partition, o.Metadata)
			}
		}
	}
	return nil
}

func (t turn) deleteOffsets(ctx context.Context) error {
	return t.withEmptyGroups(ctx, "deleted", func(ctx context.Context, group string) error {
		_, err := t.admin.DeleteGroup(ctx, group)
		if errors.Is(err, kerr.GroupIDNotFound) {
			return nil // an earlier try has lost its answer
		}
		return err
	})
}

// withEmptyGroups stops the consumers while it changes each group's offsets, as Kafka demands.
func (t turn) withEmptyGroups(ctx context.Context, how string, change func(ctx context.Context, group string) error) error {
	if err := t.consumers.stop(ctx); err != nil {
		return err
	}
	for _, group := range bank.Groups {
		if err := until(ctx, "the offsets of "+group+" are "+how, func(ctx context.Context) error { return change(ctx, group) }); err != nil {
			return err
		}
	}
	return t.consumers.start()
}

// positions returns where a group reads next in each partition of its topics, according to Postgres.
func (w *world) positions(ctx context.Context, group string) (positions kadm.Offsets, err error) {
	rows, _ := w.consumers.db.Query(ctx, `
		SELECT DISTINCT h.topic, n, greatest(p.next_offset, 0) FROM eventkit.handlers h CROSS JOIN generate_series(0, $2::integer - 1) n
		LEFT JOIN eventkit.positions p ON p.group_name = $1 AND p.topic = h.topic COLLATE "C" AND p.kafka_partition = n
		WHERE h.group_name = $1`, group, partitions)
	var o kadm.Offset
	_, err = pgx.ForEachRow(rows, []any{&o.Topic, &o.Partition, &o.At}, func() error {
		positions.Add(o)
		return nil
	})
	return positions, err
}
