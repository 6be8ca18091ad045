package main

import (
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"time"
)

// quota is how many pushes the provider takes in a second.
const quota = 10

// provider stands in for a push provider, which has a quota and can be switched off.
type provider struct {
	mu       sync.Mutex
	down     bool
	refused  int
	accepted []push
}

type push struct {
	UserID int64  `json:"user_id"`
	Text   string `json:"text"`

	key string
	at  time.Time
}

func (p *provider) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("PUT /outage", func(http.ResponseWriter, *http.Request) { p.down = true })
	mux.HandleFunc("DELETE /outage", func(http.ResponseWriter, *http.Request) { p.down = false })
	mux.HandleFunc("POST /pushes", p.accept)
	mux.HandleFunc("GET /pushes", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(struct { // a failure is the client's going away
			Refused  int    `json:"refused"`
			Accepted []push `json:"accepted"`
		}{p.refused, p.accepted})
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		defer p.mu.Unlock()
		mux.ServeHTTP(w, r)
	})
}

func (p *provider) accept(w http.ResponseWriter, r *http.Request) {
	refuse := func(status int) {
		p.refused++
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(status)
	}
	next := push{key: r.Header.Get("Idempotency-Key"), at: time.Now()}
	switch {
	case p.down:
		refuse(http.StatusServiceUnavailable)
	case len(p.accepted) >= quota && time.Since(p.accepted[len(p.accepted)-quota].at) < time.Second:
		refuse(http.StatusTooManyRequests)
	case next.key == "" || json.NewDecoder(http.MaxBytesReader(w, r.Body, 64<<10)).Decode(&next) != nil:
		http.Error(w, "send JSON and an Idempotency-Key", http.StatusBadRequest)
	case !slices.ContainsFunc(p.accepted, func(earlier push) bool { return earlier.key == next.key }):
		p.accepted = append(p.accepted, next)
	}
}
