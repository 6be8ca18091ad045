package recipes

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// publishMany adds, in one transaction, an event for each of n parcels.
func publishMany[T event.Payload](t *testing.T, s *eventkit.Service, n int64, of func(parcel int64) T) {
	t.Helper()
	var events []event.Any
	for parcel := range n {
		events = append(events, event.New(of(parcel+1)))
	}
	testenv.Check(t, pgx.BeginFunc(t.Context(), s.Pool, func(tx pgx.Tx) error { return s.Outbox.Add(t.Context(), tx, events...) }))
}

func awaitHandled(t *testing.T, s *eventkit.Service, want int) {
	t.Helper()
	testenv.Eventually(t, "the events to be handled", func() bool {
		var handled int
		testenv.Check(t, s.Pool.QueryRow(t.Context(), `SELECT count(*) FROM eventkit.inbox WHERE outcome = 'handled'`).Scan(&handled))
		return handled == want
	})
}

func TestTwoTypesKeepToOneQuota(t *testing.T) {
	setUpServers(t)
	s := open(t)
	var (
		mu   sync.Mutex
		sent []time.Time
	)
	text := func() error {
		mu.Lock()
		defer mu.Unlock()
		sent = append(sent, time.Now())
		return nil
	}
	textSent := func(context.Context, event.Event[ParcelSent]) error { return text() }
	textDelivered := func(context.Context, event.Event[ParcelDelivered]) error { return text() }

	sms := inbox.Shared("sms", inbox.RateLimit(100, time.Second))
	inbox.HandleJob(s.Consumer, textSent, sms)
	inbox.HandleJob(s.Consumer, textDelivered, sms)

	publishMany(t, s, 100, func(parcel int64) ParcelSent { return ParcelSent{parcel} })
	publishMany(t, s, 110, func(parcel int64) ParcelDelivered { return ParcelDelivered{parcel} })
	run(t, s)
	awaitHandled(t, s, 210)
	// With a quota for each type, the 210 would fit in just over a second.
	if took := sent[len(sent)-1].Sub(sent[0]); took < 1900*time.Millisecond {
		t.Errorf("%d messages were sent within %s", len(sent), took)
	}
}

// searchIndex refuses parcel 7 for good.
type searchIndex struct {
	mu    sync.Mutex
	sizes []int
}

func (s *searchIndex) Index(_ context.Context, events []event.Event[ParcelSent]) (map[string]error, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sizes = append(s.sizes, len(events))
	refused := map[string]error{}
	for _, e := range events {
		if e.Payload.ParcelID == 7 {
			refused[e.ID] = dlq.Permanent(errors.New("the document is too large"))
		}
	}
	return refused, nil
}

func TestABulkIndexFailsOnlyWhatIsRefused(t *testing.T) {
	setUpServers(t)
	s := open(t)
	search := &searchIndex{}

	inbox.HandleJobBatch(s.Group("shop-search"), func(ctx context.Context, events []event.Event[ParcelSent]) error {
		refused, err := search.Index(ctx, events) // the errors of single documents, by event id
		if err != nil {
			return dlq.Unavailable(err, 0)
		}
		return inbox.BatchErrors(refused)
	}, inbox.BatchSize(500), inbox.Linger(2*time.Second))

	publishMany(t, s, 600, func(parcel int64) ParcelSent { return ParcelSent{parcel} })
	run(t, s)
	awaitHandled(t, s, 599)
	testenv.Eventually(t, "a dead letter", func() bool { return deadAggregates(t, s) == "parcel:7" })
	indexed := 0
	for _, size := range search.sizes {
		indexed += size
	}
	if largest := slices.Max(search.sizes); indexed != 600 || largest < 2 || largest > 500 {
		t.Errorf("the calls had %v events", search.sizes)
	}
}
