// Package api is the HTTP side of the four services: JSON in and out, and errors as statuses.
package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/outbox"
)

// API is a service's routes.
type API struct {
	service *eventkit.Service
	mux     *http.ServeMux
}

// New returns an API that has only the route GET /ready.
func New(s *eventkit.Service) *API {
	mux := http.NewServeMux()
	mux.Handle("GET /ready", s.Health())
	return &API{s, mux}
}

// Server returns the server of the routes, for the address in ADDR.
func (a *API) Server() *http.Server {
	return &http.Server{Addr: cmp.Or(os.Getenv("ADDR"), "localhost:8080"), Handler: envelope.Middleware(a.mux), ReadHeaderTimeout: 10 * time.Second}
}

// ErrForbidden makes a command answer 403.
var ErrForbidden = errors.New("forbidden")

// Command serves a request that changes something. change makes the business write
// and returns the event that tells of it; the two commit together or not at all.
// It gets the path's {id}, if there is one, and the JSON body. The answer is the
// event, as a document.
func Command[Body any](a *API, pattern string, change func(ctx context.Context, tx pgx.Tx, id int64, body Body) (event.Any, error)) {
	a.route(pattern, func(w http.ResponseWriter, r *http.Request, id int64) error {
		var body Body
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 64<<10)).Decode(&body); err != nil && !errors.Is(err, io.EOF) {
			return badRequest{err}
		}
		var e event.Any
		ctx := r.Context() // carries the request's correlation id and trace into the event
		err := pgx.BeginFunc(ctx, a.service.Pool, func(tx pgx.Tx) (err error) {
			if e, err = change(ctx, tx, id, body); err != nil {
				return err
			}
			return a.service.Outbox.Add(ctx, tx, e)
		})
		if errors.Is(err, outbox.ErrInvalid) {
			return badRequest{err}
		}
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(e)
	})
}

// Query serves the one JSON value that sql selects, with the path's {id} as $1.
func Query(a *API, pattern, sql string) {
	a.route(pattern, func(w http.ResponseWriter, r *http.Request, id int64) error {
		var answer json.RawMessage
		if err := a.service.Pool.QueryRow(r.Context(), sql, id).Scan(&answer); err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(answer)
	})
}

type badRequest struct{ error }

func (a *API) route(pattern string, serve func(w http.ResponseWriter, r *http.Request, id int64) error) {
	a.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		id, err := strconv.ParseInt(cmp.Or(r.PathValue("id"), "0"), 10, 64)
		if err != nil {
			err = pgx.ErrNoRows
		} else if err = serve(w, r, id); err == nil {
			return
		}
		status := statusOf(err)
		if status == http.StatusInternalServerError {
			slog.ErrorContext(r.Context(), "request failed", "route", pattern, "correlation_id", envelope.CorrelationID(r.Context()), "error", err)
		}
		http.Error(w, err.Error(), status)
	})
}

func statusOf(err error) int {
	_, bad := errors.AsType[badRequest](err)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		bad = pgErr.Code[:2] == "22" || pgErr.Code[:2] == "23" // bad data, or a broken constraint
	}
	switch {
	case bad:
		return http.StatusBadRequest
	case errors.Is(err, ErrForbidden):
		return http.StatusForbidden
	case errors.Is(err, pgx.ErrNoRows):
		return http.StatusNotFound
	}
	return http.StatusInternalServerError
}
