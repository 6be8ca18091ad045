// Package console is the web page that a team keeps open. It shows what is stuck in its
// services and why, follows a request across them, and lets an operator replay, correct,
// discard, pause and resume, with every action audited.
//
// Mount the handler under any path, with or without [http.StripPrefix]:
//
//	page, err := console.New(pool, console.Config{Operator: userName})
//	mux.Handle("/admin/events/", requireLogin(page))
//
// [NewMulti] makes one page for several services' databases.
//
// The page has no login of its own and shows payloads, so put it behind yours. It is
// read-only unless Config.Operator names the person. It loads nothing from elsewhere,
// cannot be framed, and refuses an action that another site has a browser send. Without its one
// script it works, but does not refresh. "eventctl console" serves the same page on loopback.
package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/monitor"
	"github.com/kazmaps/eventkit/internal/schema"
)

// Config configures the page. The zero value is a read-only page.
type Config struct {
	// Schema is the Postgres schema of eventkit's tables. Default "eventkit".
	Schema string
	// Operator names the person behind a request, for the audit. If it is nil or
	// returns "", the request may only look.
	Operator func(*http.Request) string
	// Broker, if set, adds each group's lag. A *kafka.Broker also adds the age of that lag,
	// records that were lost, and the events of a trace that no database holds any more.
	Broker Broker
	// Logger gets the errors of failed requests. Default slog.Default().
	Logger *slog.Logger
	// MaxAge is how long an event may be under way before it is a problem. Default 5 minutes.
	MaxAge time.Duration
}

// Broker tells how far a group has read. *kafka.Broker is one. Each map is from
// topic to partition to offset.
type Broker interface {
	EndOffsets(ctx context.Context, topics []string) (map[string]map[int32]int64, error)
	CommittedOffsets(ctx context.Context, group string, topics []string) (map[string]map[int32]int64, error)
}

// Database is one of the databases of [NewMulti].
type Database struct {
	// Name is what the page and its links call it, usually the service's name.
	Name string
	// Pool need not be connected. Its role decides what an operator can do there.
	Pool *pgxpool.Pool
	// Schema is the Postgres schema of eventkit's tables. Default Config.Schema.
	Schema string
}

type handler struct {
	config    Config
	databases []*database
	kafka     *probe
	catalog   admin.Catalog // may be nil
	timeout   time.Duration
}

// New returns the page of one database. It starts nothing and does not use the pool yet.
func New(pool *pgxpool.Pool, config Config) (http.Handler, error) {
	if pool == nil {
		return nil, errors.New("console: pool is nil")
	}
	return newHandler([]Database{{Pool: pool}}, config)
}

// NewMulti is [New] for a team whose services each have a database, and share one Kafka
// cluster. The overview, the lists and a trace cover them all, and a database that cannot
// be reached spoils only its own part.
func NewMulti(databases []Database, config Config) (http.Handler, error) {
	if len(databases) == 0 {
		return nil, errors.New("console: no database is given")
	}
	for i, d := range databases {
		switch {
		case d.Name == "" || d.Name != display.Line(strings.TrimSpace(d.Name)):
			return nil, fmt.Errorf("console: database %d is named %q, want printable text with no space around it", i+1, d.Name)
		case slices.ContainsFunc(databases[:i], func(other Database) bool { return other.Name == d.Name }):
			return nil, fmt.Errorf("console: two databases are named %q", d.Name)
		case d.Pool == nil:
			return nil, fmt.Errorf("console: the Pool of database %q is nil", d.Name)
		}
	}
	return newHandler(databases, config)
}

func newHandler(databases []Database, config Config) (http.Handler, error) {
	if _, err := schema.Parse(config.Schema); err != nil {
		return nil, fmt.Errorf("console: Config.Schema: %w", err)
	}
	if config.MaxAge < 0 {
		return nil, fmt.Errorf("console: Config.MaxAge is %s, want a positive duration", config.MaxAge)
	}
	config.MaxAge = cmp.Or(config.MaxAge, monitor.DefaultMaxAge)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	h := &handler{config: config, kafka: kafkaProbe(config.Broker), timeout: pageTimeout}
	for _, d := range databases {
		name, err := schema.Parse(cmp.Or(d.Schema, config.Schema))
		if err != nil {
			return nil, fmt.Errorf("console: the Schema of database %q: %w", d.Name, err)
		}
		store := admin.New(d.Pool, name)
		h.databases = append(h.databases, &database{Name: d.Name, probe: postgresProbe(d.Pool), store: store, readOnly: store.ReadOnly()})
	}
	return h, nil
}

// ServeHTTP goes by the query alone, and every link is only a query. So the page
// need not know its path, whatever a proxy or a router has made of it.
func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("Cache-Control", "no-store")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")

	p := &page{handler: h, Databases: h.databases, Query: query(r.URL.Query()), template: "error.html", status: http.StatusOK}
	if h.config.Operator != nil {
		p.Operator = strings.TrimSpace(h.config.Operator(r))
	}
	var err error
	switch r.Method {
	case http.MethodGet, http.MethodHead:
		err = p.view(r.Context())
	case http.MethodPost:
		err = p.act(w, r)
	default:
		header.Set("Allow", "GET, HEAD, POST")
		err = refusef(http.StatusMethodNotAllowed, "the method %s is not allowed", r.Method)
	}
	if p.location != "" {
		// http.Redirect would resolve it against a path that may have been stripped.
		header.Set("Location", p.location)
		w.WriteHeader(http.StatusSeeOther)
		return
	}
	if err != nil {
		p.fail(r.Context(), err)
	}
	if err := p.render(w); err != nil {
		h.config.Logger.ErrorContext(r.Context(), "console: rendering failed", "error", err)
		http.Error(w, "the page could not be rendered", http.StatusInternalServerError)
	}
}

// views are the pages, by the query's field "view". A page's template is drawn also when its
// load fails, so that its form keeps what was typed and it goes on refreshing.
var views = map[string]struct {
	title, tab, template string
	refresh              int
	load                 func(*page, context.Context) error
}{
	"":        {"Overview", "overview", "overview.html", usualRefresh, (*page).overview},
	"group":   {"Group", "overview", "group.html", quickRefresh, (*page).group},
	"letters": {"Dead letters", "letters", "letters.html", usualRefresh, (*page).letters},
	"event":   {"Event", "letters", "event.html", usualRefresh, (*page).event},
	"outbox":  {"Outbox", "outbox", "outbox.html", usualRefresh, (*page).outbox},
	"audit":   {"Audit", "audit", "audit.html", usualRefresh, (*page).audit},
	"outcome": {"Outcome", "audit", "outcome.html", usualRefresh, (*page).outcome},
	"search":  {"Search", "", "found.html", 0, (*page).search},
	"trace":   {"Trace", "", "trace.html", 0, (*page).trace},
	"confirm": {"", "", "error.html", 0, (*page).confirm},
}

func (p *page) view(ctx context.Context) error {
	v, ok := views[p.Query.Get("view")]
	if !ok {
		return refusef(http.StatusNotFound, "there is no view %q", p.Query.Get("view"))
	}
	if err := p.narrow(); err != nil {
		return err
	}
	p.Title = v.title
	p.Tab = v.tab
	p.template = v.template
	p.Refresh = v.refresh
	timeout := p.timeout
	if p.Query.Get("view") == "trace" {
		timeout = traceTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	start := time.Now()
	err := v.load(p, ctx)
	if p.Refresh > 0 {
		// A page that is costly to make, over a million parked events, is made less often.
		p.Refresh = max(p.Refresh, min(slowestRefresh, int(5*time.Since(start).Seconds())))
	}
	return err
}

// narrow sets the page's scope by the query's field "db".
func (p *page) narrow() error {
	p.scope = p.Databases
	name := p.Query.Get("db")
	if name == "" {
		return nil
	}
	at := slices.IndexFunc(p.Databases, func(d *database) bool { return d.Name == name })
	if at < 0 {
		return refusef(http.StatusNotFound, "this console has no database %q", name)
	}
	p.scope = p.Databases[at : at+1]
	return nil
}
