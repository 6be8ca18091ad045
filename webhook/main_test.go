package webhook_test

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/webhook"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	secret      = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
	otherSecret = "whsec_C2FVsBQIhrscChlQIMV+b5sSYspob7oD"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mentions(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("error is %v, want one that mentions %q", err, want)
	}
}

// service is a migrated schema with a table of effects.
type service struct {
	t           *testing.T
	pool        *pgxpool.Pool
	url, schema string
}

func newService(t *testing.T) *service {
	t.Helper()
	s := &service{t: t}
	s.url, s.schema = testenv.SchemaURL(t)
	s.pool = testenv.Pool(t, s.url)
	check(t, s.consumer("").Migrate(t.Context()))
	_, err := s.pool.Exec(t.Context(), `CREATE TABLE effects (n serial, effect text)`)
	check(t, err)
	return s
}

func (s *service) consumer(group string) *inbox.Consumer { return s.consumerOn(s.pool, group) }

func (s *service) consumerOn(pool *pgxpool.Pool, group string) *inbox.Consumer {
	s.t.Helper()
	c, err := inbox.New(pool, inbox.Config{
		Service: "partner", Group: group, Schema: s.schema, Logger: testenv.Logger(s.t),
		Retry: dlq.Retry{Attempts: 3, Initial: time.Millisecond},
	})
	check(s.t, err)
	return c
}

// forwarder returns a consumer that forwards to a loopback URL.
func (s *service) forwarder(to webhook.Endpoint, payloads ...event.Payload) *inbox.Consumer {
	s.t.Helper()
	if to.Secrets == nil {
		to.Secrets = []string{secret}
	}
	to.AllowPrivate = true
	c := s.consumer(testenv.Name(s.t, "hook"))
	check(s.t, webhook.Forward(c, to, payloads...))
	return c
}

func (s *service) query(sql string) string {
	s.t.Helper()
	var result *string
	check(s.t, s.pool.QueryRow(s.t.Context(), "SELECT ("+sql+")::text").Scan(&result))
	return *cmp.Or(result, new(""))
}

func (s *service) expect(sql, want string) {
	s.t.Helper()
	if got := s.query(sql); got != want {
		s.t.Errorf("%s is %q, want %q", sql, got, want)
	}
}

func (s *service) await(sql, want string) {
	s.t.Helper()
	testenv.Eventually(s.t, sql+" = "+want, func() bool { return s.query(sql) == want })
}

const (
	effects = `SELECT string_agg(effect, ' ' ORDER BY n) FROM effects`
	stored  = `(SELECT count(*) FROM inbox) + (SELECT count(*) FROM stored_events) + (SELECT count(*) FROM effects)`
)

func record(ctx context.Context, tx pgx.Tx, e event.Event[ltans.ArchiveAccepted]) error {
	_, err := tx.Exec(ctx, `INSERT INTO effects (effect) VALUES ($1)`, e.ID)
	return err
}

func accepted(id, archive string) event.Event[ltans.ArchiveAccepted] {
	e := event.New(ltans.ArchiveAccepted{Aggregate: archive})
	e.ID = id
	return e
}

// partner is a loopback endpoint that remembers its requests.
type partner struct {
	*httptest.Server
	mu       sync.Mutex
	requests []request
}

type request struct {
	header http.Header
	body   []byte
}

// newPartner answers 200 unless answer, which may be nil, says otherwise.
func newPartner(t *testing.T, answer http.HandlerFunc) *partner {
	p := &partner{}
	p.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		p.mu.Lock()
		p.requests = append(p.requests, request{r.Header, body})
		p.mu.Unlock()
		if answer != nil {
			answer(w, r)
		}
	}))
	t.Cleanup(p.Close)
	return p
}

func (p *partner) seen() []request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

func (p *partner) ids() []string {
	var ids []string
	for _, r := range p.seen() {
		ids = append(ids, r.header.Get("webhook-id"))
	}
	return ids
}
