// Package console is a web page for whoever is on call. It shows what is stuck and
// why, finds an event by its id or correlation id, and replays and discards dead
// letters, with every action audited.
//
// Mount the handler under any path, with or without [http.StripPrefix]:
//
//	page, err := console.New(pool, console.Config{Operator: userName})
//	mux.Handle("/admin/events/", requireLogin(page))
//
// The page has no login of its own and shows payloads, so put it behind yours. It is
// read-only unless Config.Operator names the person. It runs no script and loads
// nothing from elsewhere. "eventctl console" serves the same page on loopback.
package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/schema"
)

// Config configures the page. The zero value is a read-only page.
type Config struct {
	// Schema is the Postgres schema of eventkit's tables. Default "eventkit".
	Schema string
	// Operator names the person behind a request, for the audit. If it is nil or
	// returns "", the request may only look.
	Operator func(*http.Request) string
	// Broker, if set, lets the overview show each group's lag.
	Broker Broker
	// Logger gets the errors of failed requests. Default slog.Default().
	Logger *slog.Logger
}

// Broker tells how far a group has read. *kafka.Broker is one. Each map is from
// topic to partition to offset.
type Broker interface {
	EndOffsets(ctx context.Context, topics []string) (map[string]map[int32]int64, error)
	CommittedOffsets(ctx context.Context, group string, topics []string) (map[string]map[int32]int64, error)
}

type handler struct {
	config Config
	store  *admin.Store
	origin *http.CrossOriginProtection
}

// New returns the page. It starts nothing and does not use the pool yet.
func New(pool *pgxpool.Pool, config Config) (http.Handler, error) {
	if pool == nil {
		return nil, errors.New("console: pool is nil")
	}
	name, err := schema.Parse(config.Schema)
	if err != nil {
		return nil, fmt.Errorf("console: Config.Schema: %w", err)
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	return &handler{config: config, store: admin.New(pool, name), origin: http.NewCrossOriginProtection()}, nil
}

// ServeHTTP goes by the query alone, and every link is only a query. So the page
// need not know its path, whatever a proxy or a router has made of it.
func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("Cache-Control", "no-store")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")

	p := &page{Schema: h.store.Schema().String(), Query: query(r.URL.Query()), status: http.StatusOK}
	if h.config.Operator != nil {
		p.Operator = strings.TrimSpace(h.config.Operator(r))
	}
	var err error
	switch r.Method {
	case http.MethodGet, http.MethodHead:
		err = h.view(r.Context(), p)
	case http.MethodPost:
		var next string
		if next, err = h.act(w, r, p); next != "" {
			// http.Redirect would resolve it against a path that may have been stripped.
			header.Set("Location", next)
			w.WriteHeader(http.StatusSeeOther)
			return
		}
	default:
		header.Set("Allow", "GET, HEAD, POST")
		err = refusef(http.StatusMethodNotAllowed, "the method %s is not allowed", r.Method)
	}
	if err != nil {
		p.fail(err)
		if p.status == http.StatusInternalServerError && r.Context().Err() == nil {
			h.config.Logger.ErrorContext(r.Context(), "console: a request failed", "error", err)
		}
	}
	if err := p.render(w); err != nil {
		h.config.Logger.ErrorContext(r.Context(), "console: rendering failed", "error", err)
		http.Error(w, "the page could not be rendered", http.StatusInternalServerError)
	}
}

func (h *handler) view(ctx context.Context, p *page) error {
	switch view := p.Query.Get("view"); view {
	case "":
		return h.overview(ctx, p)
	case "letters":
		return h.letters(ctx, p)
	case "event":
		return h.event(ctx, p)
	case "search":
		return h.search(ctx, p)
	case "audit":
		return h.audit(ctx, p)
	case "confirm":
		return h.confirm(ctx, p)
	default:
		return refusef(http.StatusNotFound, "there is no view %q", view)
	}
}
