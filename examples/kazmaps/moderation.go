package main

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/examples/kazmaps/internal/service"
	"github.com/kazmaps/eventkit/kafka"
)

// moderate stands in for the moderation service, which does not use eventkit: it
// publishes bare JSON, with no id, key or header.
func moderate(ctx context.Context, address string, brokers []string) error {
	broker, err := kafka.Connect(ctx, kafka.Config{Brokers: brokers})
	if err != nil {
		return err
	}
	defer broker.Close()

	publish := func(payload func(id int64, r *http.Request) event.Payload) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
			if err != nil {
				http.NotFound(w, r)
				return
			}
			p := payload(id, r)
			value, err := json.Marshal(p)
			if err == nil {
				err = broker.Publish(p.Spec().Type, message.NewMessageWithContext(r.Context(), "", value))
			}
			if err != nil {
				http.Error(w, err.Error(), http.StatusBadGateway)
			}
		}
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	mux.Handle("POST /photos/{id}/approve", publish(func(id int64, _ *http.Request) event.Payload {
		return event.ModerationApproved{PhotoID: id}
	}))
	mux.Handle("POST /photos/{id}/reject", publish(func(id int64, r *http.Request) event.Payload {
		return event.ModerationRejected{PhotoID: id, Reason: r.URL.Query().Get("reason")}
	}))
	return service.Serve(ctx, &http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: 10 * time.Second})
}
