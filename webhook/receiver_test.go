package webhook_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	reference "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/eventtest"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/topics"
	"github.com/kazmaps/eventkit/webhook"
)

func document(id, archive string) string {
	return fmt.Sprintf(`{"eventId":%q,"eventName":"ArchiveAccepted","version":"1.0","aggregateId":%q,"occurredAt":"2026-10-15T05:00:00Z"}`, id, archive)
}

// signed returns a request that the reference library has signed.
func signed(t *testing.T, secret string, at time.Time, body string) *http.Request {
	t.Helper()
	return signedAs(t, "msg_1", secret, at, body)
}

func signedAs(t *testing.T, id, secret string, at time.Time, body string) *http.Request {
	t.Helper()
	theirs, err := reference.NewWebhook(secret)
	check(t, err)
	signature, err := theirs.Sign(id, at, []byte(body))
	check(t, err)
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
	r.Header.Set("webhook-id", id)
	r.Header.Set("webhook-timestamp", strconv.FormatInt(at.Unix(), 10))
	r.Header.Set("webhook-signature", signature)
	return r
}

func serve(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func answers(t *testing.T, h http.Handler, r *http.Request, want int) {
	t.Helper()
	if w := serve(h, r); w.Code != want {
		t.Errorf("the answer is %d %s, want %d", w.Code, w.Body, want)
	}
}

func receiverOf(t *testing.T, c *inbox.Consumer) http.Handler {
	t.Helper()
	h, err := webhook.NewReceiver(c, webhook.ReceiverConfig{Secrets: []string{secret}})
	check(t, err)
	return h
}

func TestARepeatedDeliveryIsOneEffectUnderEitherSecret(t *testing.T) {
	t.Parallel()
	s := newService(t)
	c := s.consumer("")
	h, err := webhook.NewReceiver(c, webhook.ReceiverConfig{Secrets: []string{secret, otherSecret}})
	check(t, err)
	inbox.Handle(c, record)
	var wg sync.WaitGroup
	for i, secret := range []string{secret, otherSecret, secret, otherSecret} {
		r := signedAs(t, fmt.Sprint("msg_", i), secret, time.Now(), "\xef\xbb\xbf"+document("e1", "arc"))
		wg.Go(func() { answers(t, h, r, http.StatusNoContent) })
	}
	wg.Wait()
	s.expect(effects, "e1")

	unhandled := strings.Replace(document("e2", "arc"), "Accepted", "Rejected", 1)
	answers(t, h, signed(t, secret, time.Now(), unhandled), http.StatusNoContent)
	s.expect(stored, "2")
}

func TestABadRequestGetsA4xxAndStoresNothing(t *testing.T) {
	t.Parallel()
	s := newService(t)
	c := s.consumer("")
	inbox.Handle(c, record)
	h, err := webhook.NewReceiver(c, webhook.ReceiverConfig{Secrets: []string{secret}, Tolerance: 10 * time.Minute, MaxBodyBytes: 1000})
	check(t, err)
	good, now := document("e1", "arc"), time.Now()
	body := func(body string) *http.Request { return signed(t, secret, now, body) }
	changed := func(change func(*http.Request)) *http.Request {
		r := body(good)
		change(r)
		return r
	}
	header := func(name, value string) *http.Request {
		return changed(func(r *http.Request) { r.Header.Set(name, value) })
	}
	large := good + strings.Repeat(" ", 1001-len(good))
	chunked := body(large)
	chunked.ContentLength = -1

	for name, c := range map[string]struct {
		request *http.Request
		status  int
		reason  string
	}{
		"GET":                  {changed(func(r *http.Request) { r.Method = http.MethodGet }), 405, "POST"},
		"no id":                {header("webhook-id", ""), 400, "required"},
		"no timestamp":         {header("webhook-timestamp", ""), 400, "required"},
		"no signature":         {header("webhook-signature", ""), 400, "required"},
		"a dot in the id":      {signedAs(t, "a.b", secret, now, good), 400, "'.'"},
		"a date for a time":    {header("webhook-timestamp", now.Format(time.RFC3339)), 400, "seconds"},
		"the earliest time":    {header("webhook-timestamp", "-9223372036854775808"), 401, "from now"},
		"stale":                {signed(t, secret, now.Add(-11*time.Minute), good), 401, "from now"},
		"from the future":      {signed(t, secret, now.Add(15*time.Minute), good), 401, "from now"},
		"another secret":       {signed(t, otherSecret, now, good), 401, "signature"},
		"another id":           {header("webhook-id", "msg_2"), 401, "signature"},
		"another time":         {header("webhook-timestamp", strconv.FormatInt(now.Unix()+1, 10)), 401, "signature"},
		"another body":         {changed(func(r *http.Request) { r.Body = io.NopCloser(strings.NewReader(document("e2", "arc"))) }), 401, "signature"},
		"forged and malformed": {signed(t, otherSecret, now, "{"), 401, "signature"},
		"oversized":            {body(large), 413, "1000 bytes"},
		"oversized, chunked":   {chunked, 413, "1000 bytes"},
		"empty":                {body(""), 400, "JSON"},
		"broken JSON":          {body(good[1:]), 400, "JSON"},
		"null":                 {body("null"), 400, "type"},
		"no document":          {body(`{"aggregateId":"arc"}`), 400, "eventId"},
		"no id in the body":    {body(document("", "arc")), 400, "eventId"},
		"a missing field":      {body(strings.Replace(good, "aggregateId", "other", 1)), 400, "aggregateId"},
		"an unknown version":   {body(strings.Replace(good, "1.0", "2.0", 1)), 400, "version 2"},
	} {
		if w := serve(h, c.request); w.Code != c.status || !strings.Contains(w.Body.String(), c.reason) {
			t.Errorf("%s: the answer is %d %s, want %d and %q", name, w.Code, w.Body, c.status, c.reason)
		}
	}
	s.expect(stored, "0")

	// At the limits, and with headers that nobody signed, it is an ordinary event.
	r := signed(t, secret, now.Add(-6*time.Minute), large[:1000])
	r.Header.Set("Event-Type", "ArchiveRejected")
	r.Header.Set("Redrive-Group", "other")
	answers(t, h, r, http.StatusNoContent)
	s.expect(effects, "e1")
}

func TestAnOutageIsA503AndTheRetryTakesEffect(t *testing.T) {
	t.Parallel()
	s := newService(t)
	proxy, url := faultproxy.Postgres(t, s.url)
	c := s.consumerOn(testenv.Pool(t, url), "")
	var cut atomic.Bool
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[ltans.ArchiveAccepted]) error {
		err := record(ctx, tx, e)
		if !cut.Swap(true) {
			proxy.Refuse()
		}
		return err
	})
	h := receiverOf(t, c)
	for range 2 { // in the middle of the handler, and before it
		answers(t, h, signed(t, secret, time.Now(), document("e1", "arc")), http.StatusServiceUnavailable)
	}
	s.expect(`SELECT count(*) FROM effects`, "0")
	proxy.Restore()
	testenv.Eventually(t, "a retry is accepted", func() bool {
		return serve(h, signed(t, secret, time.Now(), document("e1", "arc"))).Code == http.StatusNoContent
	})
	s.expect(effects, "e1")
}

func TestASenderThatHangsUpDoesNotUndoTheHandler(t *testing.T) {
	t.Parallel()
	s := newService(t)
	c := s.consumer("")
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[ltans.ArchiveAccepted]) error {
		hangUp()
		return record(ctx, tx, e)
	})
	serve(receiverOf(t, c), signed(t, secret, time.Now(), document("e1", "arc")).WithContext(ctx))
	s.expect(effects, "e1")
}

func TestConcurrentEventsOfOneAggregateAllRunWithoutRun(t *testing.T) {
	t.Parallel()
	s := newService(t)
	c := s.consumer("")
	var running atomic.Int64
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[ltans.ArchiveAccepted]) error {
		defer running.Add(-1)
		if running.Add(1) > 1 {
			t.Error("two events of one aggregate run at once")
		}
		return record(ctx, tx, e)
	})
	receiver := receiverOf(t, c)
	var senders sync.WaitGroup
	for _, id := range []string{"a", "b", "c", "d"} {
		senders.Go(func() { answers(t, receiver, signed(t, secret, time.Now(), document(id, "arc")), http.StatusNoContent) })
	}
	senders.Wait()
	s.expect(`SELECT count(*) FROM effects`, "4")
	s.expect(`SELECT count(*) FROM replicas`, "0")
}

func TestWithNoBrokerFailuresAreRetriedAndDeadLettersStayInPostgres(t *testing.T) {
	t.Parallel()
	s := newService(t)
	c := s.consumer("")
	var tried atomic.Bool
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[ltans.ArchiveAccepted]) error {
		if e.ID == "broken" || !tried.Swap(true) {
			return errors.New("not now")
		}
		return record(ctx, tx, e)
	})
	const parked = `SELECT string_agg(event_id || ' ' || state || attempts, ', ' ORDER BY seq) FROM stored_events`
	for _, id := range []string{"flaky", "broken"} {
		answers(t, receiverOf(t, c), signed(t, secret, time.Now(), document(id, id)), http.StatusNoContent)
	}
	s.expect(parked, "flaky retrying1, broken retrying1")

	testenv.Go(t, func(ctx context.Context) error { return c.Run(ctx, nil) })
	s.await(parked, "broken dead3")
	s.expect(effects, "flaky")
	s.expect(`SELECT convert_from(record_value, 'UTF8') FROM stored_events`, document("broken", "broken"))
}

func TestAReceivedDeadLetterGoesToItsSpecsTopic(t *testing.T) {
	t.Parallel()
	s, broker := newService(t), eventtest.NewBroker(t)
	c := s.consumer("")
	inbox.Handle(c, func(context.Context, pgx.Tx, event.Event[ltans.ArchiveAccepted]) error {
		return dlq.Permanent(errors.New("no"))
	})
	broker.Run(c)
	answers(t, receiverOf(t, c), signed(t, secret, time.Now(), document("e1", "arc")), http.StatusNoContent)
	broker.DeadLetters()

	subscriber, err := broker.Subscriber("operator")
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	letters, err := subscriber.Subscribe(ctx, topics.DLQ(topics.LTANSEvents))
	check(t, err)
	if letter := <-letters; letter == nil || string(letter.Payload) != document("e1", "arc") || letter.Metadata["Event-Id"] != "e1" {
		t.Errorf("the dead letter is %v", letter)
	}
}

func TestAnEventCrossesFromForwardToAReceiverIntact(t *testing.T) {
	t.Parallel()
	ours, theirs := newService(t), newService(t)
	c := theirs.consumer("")
	received := make(chan event.Event[event.ReviewCreated], 2)
	inbox.Handle(c, func(_ context.Context, _ pgx.Tx, e event.Event[event.ReviewCreated]) error {
		received <- e
		return nil
	})
	server := httptest.NewServer(receiverOf(t, c))
	t.Cleanup(server.Close)

	sent := event.New(event.ReviewCreated{ReviewID: 1001, PlaceID: 7, UserID: 1234, Rating: 5})
	sent.ID, sent.CorrelationID, sent.TraceParent = "review.1/қ", "request", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	sent.TraceState = "ours=1,theirs=2"
	eventtest.DeliverTwice(t, ours.forwarder(webhook.Endpoint{URL: server.URL}, event.ReviewCreated{}), sent)
	if len(received) != 1 {
		t.Fatalf("the handler ran %d times", len(received))
	}
	if got := <-received; got.Payload != sent.Payload || got.ID != sent.ID || got.AggregateID != sent.AggregateID ||
		got.CorrelationID != "request" || got.TraceParent != sent.TraceParent || got.TraceState != sent.TraceState || !got.OccurredAt.Equal(sent.OccurredAt) {
		t.Errorf("received %+v, want %+v", got, sent)
	}
}

func TestAMissingOrWeakSecretIsAConfigurationError(t *testing.T) {
	t.Parallel()
	c := newService(t).consumer("")
	for _, bad := range []struct {
		config webhook.ReceiverConfig
		want   string
	}{
		{webhook.ReceiverConfig{}, "Secrets is empty"},
		{webhook.ReceiverConfig{Secrets: []string{secret, ""}}, "Secrets[1] is not"},
		{webhook.ReceiverConfig{Secrets: []string{strings.Repeat("hush", 8)}}, "Secrets[0] is not"},
		{webhook.ReceiverConfig{Secrets: []string{"whsec_hush!" + strings.Repeat("hush", 8)}}, "Secrets[0] is not"},
		{webhook.ReceiverConfig{Secrets: []string{"whsec_" + strings.Repeat("hush", 7) + "hus="}}, "holds 23 bytes"},
		{webhook.ReceiverConfig{Secrets: []string{"whsec_" + strings.Repeat("hush", 21) + "hus="}}, "holds 65 bytes"},
		{webhook.ReceiverConfig{Secrets: []string{secret}, Tolerance: 300}, "Tolerance is 300ns"},
		{webhook.ReceiverConfig{Secrets: []string{secret}, MaxBodyBytes: -1}, "MaxBodyBytes"},
	} {
		_, err := webhook.NewReceiver(c, bad.config)
		if mentions(t, err, bad.want); strings.Contains(fmt.Sprint(err), "hush") {
			t.Errorf("%v quotes the secret", err)
		}
	}
	_, err := webhook.NewReceiver(nil, webhook.ReceiverConfig{Secrets: []string{secret}})
	mentions(t, err, "consumer is nil")
}
