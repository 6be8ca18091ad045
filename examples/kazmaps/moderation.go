package main

import (
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/kafka"
)

// moderation stands in for the moderation service, which does not use eventkit: it
// publishes bare JSON, with no id, key or header.
func moderation(broker *kafka.Broker) http.Handler {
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
	return mux
}
