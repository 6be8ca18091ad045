package acceptance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/baggage"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/webhook"
)

// A request adds step 1, whose handler adds step 2, whose job adds step 3. Each fails once.
func TestBaggageFollowsRetriesJobsAndCausedEventsAndNeverLeavesInAWebhook(t *testing.T) {
	t.Parallel()
	type own struct{}
	const tenant = "tenant-seven"
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t)})
	group := func(name string) *inbox.Consumer {
		c, err := inbox.New(s.consumer.pool, inbox.Config{
			Service: "ledger", Group: testenv.Name(t, name), Schema: s.consumer.schema, Logger: s.logger, Retry: dlq.Retry{Initial: time.Millisecond},
		})
		s.check(err)
		return c
	}
	seen := make(chan string, 100)
	failOnce := func(ctx context.Context, where string) error {
		seen <- fmt.Sprint(where, " try ", inbox.Attempt(ctx), ": ", baggage.FromContext(ctx))
		if inbox.Attempt(ctx) == 1 {
			return errors.New("not yet")
		}
		return nil
	}
	c := group("chain")
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[odd[own]]) error {
		if err := failOnce(ctx, fmt.Sprint("handler ", e.Payload.N)); err != nil || e.Payload.N == 3 {
			return err
		}
		return s.box.Add(ctx, tx, s.event("account", 2))
	})
	inbox.HandleJob(c, func(ctx context.Context, _ event.Event[even[own]]) error {
		if _, err := inbox.Step(ctx, "step", func(ctx context.Context) (bool, error) { return true, failOnce(ctx, "job") }); err != nil {
			return err
		}
		return inbox.Complete(ctx, func(tx pgx.Tx) error { return s.box.Add(ctx, tx, s.event("account", 3)) })
	})

	posted := make(chan string, 100)
	partner := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		posted <- fmt.Sprint(r.Header, string(body))
	}))
	t.Cleanup(partner.Close)
	forwarder, key := group("partner"), "whsec_"+strings.Repeat("abcd", 8)
	s.check(webhook.Forward(forwarder, webhook.Endpoint{URL: partner.URL, Secrets: []string{key}, AllowPrivate: true}, odd[own]{}))

	s.relay(s.box)
	s.consume(c)
	s.consume(forwarder)
	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	request := http.Header{
		"Baggage": {"tenant=" + tenant + ",role=boss"}, "Traceparent": {"00-" + traceID + "-00f067aa0ba902b7-01"}, "Tracestate": {"vendor=kept"},
	}
	s.post(s.event("account", 1), request, func(next http.Handler) http.Handler { return envelope.BaggageMiddleware(next, "tenant") })

	var got, want []string
	for _, where := range []string{"handler 1", "job", "handler 3"} {
		want = append(want, where+" try 1: tenant="+tenant, where+" try 2: tenant="+tenant)
	}
	testenv.Eventually(t, "six calls and two webhooks", func() bool { return len(seen) >= len(want) && len(posted) >= 2 })
	for range want {
		got = append(got, <-seen)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the calls had\n%q, want\n%q", got, want)
	}
	for range 2 {
		sent := <-posted
		if contains(t, "the webhook", sent, traceID, "vendor=kept"); strings.Contains(sent, tenant) {
			t.Errorf("baggage left in %s", sent)
		}
	}
}
