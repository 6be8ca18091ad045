package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
)

// bulkAPI keeps the labels of each call.
type bulkAPI struct {
	mu    sync.Mutex
	calls [][]string
}

func (b *bulkAPI) take(events []event.Event[opened]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var labels []string
	for _, e := range events {
		labels = append(labels, e.Payload.Name)
	}
	b.calls = append(b.calls, labels)
}

func (b *bulkAPI) expectSizes(t *testing.T, want ...int) {
	t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	var sizes []int
	for _, call := range b.calls {
		sizes = append(sizes, len(call))
	}
	if !slices.Equal(sizes, want) {
		t.Errorf("the calls had %v events, want %v", sizes, want)
	}
}

func TestABatchJobFillsUpAndFailsOnlyTheEventsThatItNames(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	pool := r.poolOf(2)
	var api bulkAPI
	c := r.consumerOn(pool, patient)
	inbox.HandleJobBatch(c, func(_ context.Context, events []event.Event[opened]) error {
		api.take(events)
		failed := inbox.BatchErrors{}
		for _, e := range events {
			if strings.HasSuffix(e.AggregateID, "00") {
				failed[e.ID] = dlq.Permanent(errors.New("no such photo as " + e.AggregateID))
			}
		}
		return fmt.Errorf("indexing: %w", failed)
	}, inbox.BatchSize(500), inbox.Linger(time.Hour))
	r.run(c)
	r.flood(openedTopic, spread(1500, "a", opening))
	r.await(`SELECT count(*)::text FROM inbox`, "1486")
	r.await(`SELECT count(*)::text FROM stored_events WHERE state = 'dead' AND attempts = 1`, "14")
	r.expectError("a700", "no such photo as a700")
	api.expectSizes(t, 500, 500, 500)
}

func TestABatchJobHasOneEventOfEachAggregateAndLingersForNoMore(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	var api bulkAPI
	c := r.consumer(inbox.Config{})
	inbox.HandleJobBatch(c, func(ctx context.Context, events []event.Event[opened]) error {
		if _, err := inbox.Step(ctx, "step", func(context.Context) (int, error) { return 0, nil }); err == nil {
			t.Error("a batch has taken a step")
		}
		if inbox.Attempt(ctx) == 1 {
			return errDown
		}
		api.take(events)
		return nil
	}, inbox.Concurrency(1))
	r.add(slices.Concat(chain(3, "a", opening), chain(2, "b", opening))...)
	r.run(c)
	r.await(`SELECT count(*)::text FROM inbox`, "5")

	var all []string
	for _, call := range api.calls {
		if aggregates := slices.CompactFunc(slices.Sorted(slices.Values(call)), func(a, b string) bool { return a[0] == b[0] }); len(aggregates) < len(call) {
			t.Errorf("one call had %v", call)
		}
		all = append(all, call...)
	}
	slices.SortStableFunc(all, func(a, b string) int { return int(a[0]) - int(b[0]) })
	if !slices.IsSorted(all) || len(all) != 5 {
		t.Errorf("the calls were %v", api.calls)
	}
}

func TestBatchErrorsThatNameNoEventOfTheBatchFailThemAll(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	c := r.consumer(patient)
	inbox.HandleJobBatch(c, func(_ context.Context, events []event.Event[opened]) error {
		return inbox.BatchErrors{events[0].AggregateID: errDown}
	})
	r.run(c)
	r.add(opening("a1"), opening("b1"))
	r.await(storedSQL, "dead/1 dead/1")
	r.expectError("b", "the id of no event of the batch")
}

func TestATransactionalBatchReachesItsSize(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	var api bulkAPI
	c := r.consumer(patient)
	inbox.HandleBatch(c, func(_ context.Context, _ pgx.Tx, events []event.Event[opened]) error {
		api.take(events)
		return nil
	}, inbox.BatchSize(600), inbox.Linger(time.Hour))
	r.run(c)
	r.flood(openedTopic, spread(1200, "a", opening))
	r.await(`SELECT count(*)::text FROM inbox`, "1200")
	api.expectSizes(t, 600, 600)
}

func TestABatchJobFinishesItsEventsButForThoseThatHaveLostTheirLeases(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	var api bulkAPI
	c := r.consumer(patient)
	inbox.HandleJobBatch(c, func(ctx context.Context, events []event.Event[opened]) error {
		api.take(events)
		if len(events) < 10 {
			return nil
		}
		_, err := r.pool.Exec(ctx, `SELECT inbox_release(replica_id, ARRAY[lease]) FROM (SELECT * FROM queues ORDER BY queue_id LIMIT 2) q`)
		return err
	}, inbox.Concurrency(1))
	r.add(spread(10, "a", opening)...)
	r.store(c, openedTopic)
	r.run(c)
	r.await(`SELECT count(*)::text FROM inbox`, "10")
	api.expectSizes(t, 10, 2)
}
