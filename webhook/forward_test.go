package webhook_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	reference "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/eventtest"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/outbox"
	"github.com/kazmaps/eventkit/webhook"
)

func TestTheReferenceLibraryAcceptsADeliveryUnderEachSecret(t *testing.T) {
	t.Parallel()
	s, p := newService(t), newPartner(t, nil)
	c := s.forwarder(webhook.Endpoint{URL: strings.Replace(p.URL, "//", "//user:p%40ss@", 1), Secrets: []string{secret, otherSecret}}, ltans.ArchiveAccepted{})
	e := accepted("evt.1", "arc")
	e.TraceParent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	e.Baggage = "tenant=private"
	eventtest.Deliver(t, c, e, e)

	if ids := p.ids(); !slices.Equal(ids, []string{"evt%2E1"}) {
		t.Fatalf("the partner got %q", ids)
	}
	got := p.seen()[0]
	for _, secret := range []string{secret, otherSecret} {
		theirs, err := reference.NewWebhook(secret)
		check(t, err)
		check(t, theirs.Verify(got.body, got.header))
	}
	var read event.Event[ltans.ArchiveAccepted]
	check(t, read.UnmarshalJSON(got.body))
	if read.ID != "evt.1" || read.Payload != e.Payload {
		t.Errorf("the body is %s", got.body)
	}
	if user, password, _ := (&http.Request{Header: got.header}).BasicAuth(); user != "user" || password != "p@ss" {
		t.Errorf("the login is %q, %q", user, password)
	}
	if strings.Contains(fmt.Sprint(got.header, string(got.body)), "private") {
		t.Errorf("baggage left in %v or %s", got.header, got.body)
	}
	if got.header.Get("Content-Type") != "application/json" || got.header.Get("traceparent") != e.TraceParent {
		t.Errorf("the headers are %v", got.header)
	}
}

func TestAFailingDeliveryKeepsItsIDAndHoldsBackOnlyItsAggregateUntilAReplay(t *testing.T) {
	t.Parallel()
	var (
		tries  atomic.Int64
		mended atomic.Bool
	)
	s, broker := newService(t), eventtest.NewBroker(t)
	p := newPartner(t, func(w http.ResponseWriter, r *http.Request) {
		if id := r.Header.Get("webhook-id"); id == "b1" && !mended.Load() || id == "a1" && tries.Add(1) < 3 {
			w.WriteHeader(http.StatusConflict)
		}
	})
	box := broker.Outbox(s.pool, outbox.Config{Service: "archive", Schema: s.schema, Logger: slog.New(slog.DiscardHandler)})
	broker.Run(s.forwarder(webhook.Endpoint{URL: p.URL}, ltans.ArchiveAccepted{}))
	check(t, pgx.BeginFunc(t.Context(), s.pool, func(tx pgx.Tx) error {
		return box.Add(t.Context(), tx, accepted("a1", "a"), accepted("b1", "b"), accepted("a2", "a"), accepted("b2", "b"))
	}))

	dead := broker.DeadLetters()
	if len(dead) != 1 || dead[0].EventID != "b1" || !strings.Contains(dead[0].Error, "409 Conflict") || !slices.Contains(p.ids(), "a2") {
		t.Fatalf("the dead letters are %v, and the partner got %q", dead, p.ids())
	}
	mended.Store(true)
	queue, err := dlq.New(s.pool, dlq.Config{Schema: s.schema})
	check(t, err)
	check(t, queue.Replay(t.Context(), dlq.Action{Group: dead[0].Group, Actor: "test", Reason: "the partner is back"}, "b1"))
	broker.Wait()
	for archive, want := range map[string]string{"a": "a1 a1 a1 a2", "b": "b1 b1 b1 b1 b2"} {
		ids := slices.DeleteFunc(p.ids(), func(id string) bool { return id[:1] != archive })
		if got := strings.Join(ids, " "); got != want {
			t.Errorf("the partner got %s, want %s", got, want)
		}
	}
}

func TestAPartnerThatAsksForABreakGetsOne(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		t.Run(http.StatusText(status), func(t *testing.T) {
			t.Parallel()
			const events, atOnce = 500, 16
			var rested atomic.Bool
			s, broker := newService(t), eventtest.NewBroker(t)
			p := newPartner(t, func(w http.ResponseWriter, _ *http.Request) {
				if !rested.Load() {
					w.Header().Set("Retry-After", "600")
					w.WriteHeader(status)
				}
			})
			broker.Run(s.forwarder(webhook.Endpoint{URL: p.URL}, ltans.ArchiveAccepted{}))
			for i := range events {
				broker.Send(accepted(fmt.Sprint("e", i), fmt.Sprint("arc", i)))
			}
			s.await(`SELECT count(*) FROM stored_events WHERE attempts = 0`, fmt.Sprint(events))
			s.await(`SELECT count(*) FROM running_jobs`, "0")
			s.expect(`SELECT round(extract(epoch FROM until - since) / 300) FROM holds`, "2")
			refused := len(p.seen())
			if refused > atOnce {
				t.Errorf("the partner got %d requests, want only the %d that began before its answer", refused, atOnce)
			}

			rested.Store(true)
			_, err := s.pool.Exec(t.Context(), `UPDATE holds SET until = now()`)
			check(t, err)
			s.await(`SELECT count(*) FROM inbox`, fmt.Sprint(events))
			if n := len(p.seen()) - refused; n != events {
				t.Errorf("after its break the partner got %d requests", n)
			}
		})
	}
}

func TestAPartnersOutageMakesNoDeadLetter(t *testing.T) {
	t.Parallel()
	const events, refusals = 4, 20 // far more than their attempts
	for name, refuse := range map[string]func(http.ResponseWriter, int64){
		"hang-ups, then 502": func(w http.ResponseWriter, n int64) {
			if n <= refusals/2 {
				panic(http.ErrAbortHandler)
			}
			w.WriteHeader(http.StatusBadGateway)
		},
		// Some get through in between, which must not make the others' failures their own.
		"429 to most": func(w http.ResponseWriter, n int64) {
			if n%6 != 0 {
				w.WriteHeader(http.StatusTooManyRequests)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var requests atomic.Int64
			s, broker := newService(t), eventtest.NewBroker(t)
			p := newPartner(t, func(w http.ResponseWriter, _ *http.Request) {
				if n := requests.Add(1); n <= refusals {
					refuse(w, n)
				}
			})
			broker.Run(s.forwarder(webhook.Endpoint{URL: p.URL}, ltans.ArchiveAccepted{}))
			for i := range events {
				broker.Send(accepted(fmt.Sprint("e", i), fmt.Sprint("arc", i)))
			}
			broker.Wait()
			s.expect(`SELECT count(*) FROM inbox WHERE outcome = 'handled'`, fmt.Sprint(events))
		})
	}
}

func TestAnEndpointThatIsGoneIsHeldForAnOperator(t *testing.T) {
	t.Parallel()
	s, broker := newService(t), eventtest.NewBroker(t)
	p := newPartner(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGone) })
	broker.Run(s.forwarder(webhook.Endpoint{URL: p.URL}, ltans.ArchiveAccepted{}))
	broker.Send(accepted("e", "arc"))
	s.await(`SELECT state || attempts FROM stored_events`, "retrying0")
	s.expect(`SELECT until > now() + interval '10 years' AND reason LIKE '%410 Gone%group resume%' FROM holds`, "true")
}

func TestOnlyA2xxIsADeliveryAndNoErrorHoldsASecret(t *testing.T) {
	t.Parallel()
	s, elsewhere := newService(t), newPartner(t, nil)
	raw := func(reply string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprint(conn, strings.ReplaceAll(reply, "URL", r.URL.String()))
		}
	}
	for name, c := range map[string]struct {
		answer  http.HandlerFunc
		timeout time.Duration
		want    string
		// holds means that it is an outage of the endpoint, and no failure of the event.
		holds bool
	}{
		"accepted": {answer: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) }},
		"endless body": {answer: func(w http.ResponseWriter, _ *http.Request) {
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 4096))
			}
		}},
		"stalled body": {answer: func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}},
		"gone":   {answer: raw("HTTP/1.1 410 URL\r\n\r\n"), want: "410 Gone", holds: true},
		"broken": {answer: raw("HTTP/1.1 500 URL\r\n\r\n"), want: "500 Internal Server Error", holds: true},
		"echo":   {answer: raw("HTTP/1.1 404 URL\r\n\r\nCannot POST URL"), want: "404 Not Found"},
		"redirect": {want: "redirects are not followed", answer: func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
		}},
		"not HTTP":     {answer: raw("POST URL HTTP/1.1\r\n\r\n"), want: "no valid HTTP answer", holds: true},
		"huge headers": {answer: raw("HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 128<<10) + "\r\n\r\n"), want: "webhook: ", holds: true},
		"hang-up":      {answer: raw(""), want: "without an answer", holds: true},
		"silence": {
			answer:  func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
			timeout: 50 * time.Millisecond, want: "did not answer within 50ms", holds: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			url := strings.Replace(newPartner(t, c.answer).URL, "//", "//hush:hush@", 1) + "/hush?key=hush"
			// Without its own bounds, a delivery would run into the Consumer's timeout and fail.
			to := webhook.Endpoint{URL: url, Timeout: time.Hour}
			if c.timeout != 0 {
				to.Timeout = c.timeout
			}
			err := eventtest.TryDeliver(t, s.forwarder(to, ltans.ArchiveAccepted{}), accepted("e", "arc"))
			if c.want == "" {
				check(t, err)
				return
			}
			mentions(t, err, c.want)
			holds := retry.Classify(retry.Call{Err: err}) == retry.Dependency
			if text := fmt.Sprint(err); strings.Contains(text, "hush") || retry.IsPermanent(err) || holds != c.holds {
				t.Errorf("the error is %q, permanent: %t, holds: %t", text, retry.IsPermanent(err), holds)
			}
		})
	}
	if n := len(elsewhere.seen()); n != 0 {
		t.Errorf("a redirect was followed %d times", n)
	}
}

func TestLoopbackIsRefusedByAddressAndByName(t *testing.T) {
	t.Parallel()
	s, p := newService(t), newPartner(t, nil)
	for group, url := range map[string]string{"address": p.URL, "name": strings.Replace(p.URL, "127.0.0.1", "localhost", 1)} {
		c := s.consumer(group)
		check(t, webhook.Forward(c, webhook.Endpoint{URL: url, Secrets: []string{secret}}, ltans.ArchiveAccepted{}))
		err := eventtest.TryDeliver(t, c, accepted("e", "arc"))
		if mentions(t, err, "AllowPrivate"); !retry.IsPermanent(err) {
			t.Errorf("%v is retried", err)
		}
	}
	if n := len(p.seen()); n != 0 {
		t.Errorf("the server got %d requests", n)
	}
}

func TestCertificatesAreVerified(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.StartTLS()
	t.Cleanup(server.Close)
	s, roots := newService(t), x509.NewCertPool()
	roots.AddCert(server.Certificate())

	to := webhook.Endpoint{URL: server.URL}
	mentions(t, eventtest.TryDeliver(t, s.forwarder(to, ltans.ArchiveAccepted{}), accepted("e", "arc")), "certificate")
	to.TLS = &tls.Config{RootCAs: roots}
	eventtest.Deliver(t, s.forwarder(to, ltans.ArchiveAccepted{}), accepted("e", "arc"))
}

func TestARequestHoldsNoConnection(t *testing.T) {
	t.Parallel()
	const events = 10
	s, broker, open := newService(t), eventtest.NewBroker(t), make(chan struct{})
	s.pool = testenv.Pool(t, s.url, func(c *pgxpool.Config) { c.MaxConns = 2 })
	slow := newPartner(t, func(http.ResponseWriter, *http.Request) { <-open })
	release := sync.OnceFunc(func() { close(open) })
	defer release()
	broker.Run(s.forwarder(webhook.Endpoint{URL: slow.URL, Timeout: time.Minute}, ltans.ArchiveAccepted{}))
	for i := range events {
		broker.Send(accepted(fmt.Sprint("e", i), fmt.Sprint("arc", i)))
	}
	testenv.Eventually(t, "all the requests at once", func() bool { return len(slow.seen()) == events })
	s.expect(`SELECT count(*) FROM running_jobs`, fmt.Sprint(events))
	release()
	broker.Wait()
	if n := len(slow.seen()); n != events {
		t.Errorf("the endpoint got %d requests", n)
	}
}

type versioned struct {
	Version int `json:"version"`
}

func (versioned) Spec() event.Spec    { return event.Spec{Type: "app.released", Publisher: "app"} }
func (versioned) AggregateID() string { return "app" }

func TestForwardNamesAMistakeAndRegistersNothing(t *testing.T) {
	t.Parallel()
	s := newService(t)
	good := webhook.Endpoint{URL: "https://localhost/hook", Secrets: []string{secret}}
	one := []event.Payload{ltans.ArchiveAccepted{}}
	for _, c := range []struct {
		to       webhook.Endpoint
		payloads []event.Payload
		want     string
	}{
		{webhook.Endpoint{Secrets: good.Secrets}, one, "Endpoint.URL"},
		{webhook.Endpoint{URL: "ftp://hush@localhost", Secrets: good.Secrets}, one, "Endpoint.URL"},
		{webhook.Endpoint{URL: "https://user:hush%zz@localhost", Secrets: good.Secrets}, one, "Endpoint.URL"},
		{webhook.Endpoint{URL: good.URL}, one, "Endpoint.Secrets is empty"},
		{webhook.Endpoint{URL: good.URL, Secrets: []string{secret, "whsec_hush"}}, one, "Secrets[1] holds 3 bytes"},
		{webhook.Endpoint{URL: good.URL, Secrets: good.Secrets, Timeout: -1}, one, "Endpoint.Timeout"},
		{good, nil, "no payload"},
		{good, []event.Payload{nil}, "nil"},
		{good, []event.Payload{&ltans.ArchiveAccepted{}}, "pointer"},
		{good, []event.Payload{ltans.ArchiveAccepted{}, versioned{}}, `"version"`},
		{good, []event.Payload{ltans.ArchiveAccepted{}, event.MediaProcessing{}}, "internal"},
	} {
		consumer := s.consumer("")
		err := webhook.Forward(consumer, c.to, c.payloads...)
		if mentions(t, err, c.want); strings.Contains(fmt.Sprint(err), "hush") || len(consumer.Handled()) != 0 {
			t.Errorf("after %v, the consumer handles %v", err, consumer.Handled())
		}
	}
	mentions(t, webhook.Forward(nil, good, one...), "consumer is nil")

	c := s.consumer("")
	inbox.Handle(c, func(context.Context, pgx.Tx, event.Event[ltans.ArchiveRejected]) error { return nil })
	check(t, webhook.Forward(c, good, one...))
	mentions(t, webhook.Forward(c, good, ltans.ArchiveRequested{}), "already has an endpoint")
}
