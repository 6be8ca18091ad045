package main

import (
	"io"
	"net/http"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

// booking stands in for a service that arrives after its consumers: its topics do not exist
// until it first publishes on them.
func booking(broker *kafka.Broker) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("POST /bookings/{action}", func(w http.ResponseWriter, r *http.Request) {
		topic := "booking." + r.PathValue("action")
		value, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 64<<10))
		if err == nil {
			err = broker.EnsureTopics(r.Context(), topics.Topic{Name: topic})
		}
		if err == nil {
			err = broker.Publish(topic, message.NewMessageWithContext(r.Context(), "", value))
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
		}
	})
	return mux
}
