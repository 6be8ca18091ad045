package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
)

// batching writes its events' labels in one pgx.Batch, and fails if one is guilty.
func batching[T labelled](largest *atomic.Int64, guilty string) func(context.Context, pgx.Tx, []event.Event[T]) error {
	return func(ctx context.Context, tx pgx.Tx, events []event.Event[T]) error {
		var (
			batch pgx.Batch
			err   error
		)
		for _, e := range events {
			batch.Queue(`INSERT INTO effects (grp, label) VALUES ('lights', $1)`, e.Payload.label())
			if e.Payload.label() == guilty {
				err = errors.New("guilty")
			}
		}
		if size := int64(len(events)); size > largest.Load() {
			largest.Store(size)
		}
		return errors.Join(tx.SendBatch(ctx, &batch).Close(), err)
	}
}

func labels(aggregate string, from, to int) (names []string) {
	for i := from; i < to; i++ {
		names = append(names, fmt.Sprint(aggregate, i))
	}
	return names
}

func TestBatchesKeepOrderAndDropDuplicates(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	want := append(labels("a", 0, 60), labels("b", 0, 60)...)
	for _, name := range want {
		record := r.forge(opening(name))
		r.send(record, record)
	}
	c := r.consumer(inbox.Config{Concurrency: 1})
	var largest atomic.Int64
	inbox.HandleBatch(c, batching[opened](&largest, ""), inbox.BatchSize(10))
	r.run(c)
	r.worked(openedTopic)
	r.await(storedSQL, "") // a busy machine spills the end of a hot aggregate
	r.expect(effectsSQL, strings.Join(want, " "))
	if n := largest.Load(); n < 2 || n > 10 {
		t.Errorf("the largest batch had %d events, want 2 to 10", n)
	}
}

func TestOnlyTheGuiltyEventOfABatchSpendsAnAttempt(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	var events []event.Any
	for i := range 30 {
		for _, aggregate := range []string{"a", "b", "c"} {
			if name := fmt.Sprint(aggregate, i); i%7 == 3 {
				events = append(events, closing(name))
			} else {
				events = append(events, opening(name))
			}
		}
	}
	r.add(events...)
	c := r.consumer(inbox.Config{Retry: oneAttempt, Concurrency: 1})
	var largest atomic.Int64
	inbox.HandleBatch(c, batching[opened](&largest, "b27"))
	inbox.HandleBatch(c, batching[closed](&largest, ""))
	r.run(c)
	r.await(effectsSQL, strings.Join(append(append(labels("a", 0, 30), labels("b", 0, 27)...), labels("c", 0, 30)...), " "))
	r.await(storedSQL, "dead/1 waiting/0 waiting/0")
}
