package main

import (
	"context"
	"os"
	"strconv"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
)

const (
	service    = "bench"
	partitions = 6
	poolSize   = 16
	aggregates = 1000

	// topicVariable gives a child its topic, since a Spec takes no arguments.
	topicVariable = "EVENTKIT_BENCH_TOPIC"
)

// workload is a run of events numbered from 0, dealt to the aggregates in turn.
type workload struct {
	Events, Aggregates int
	FirstID            int // of the aggregates
	// Each aggregate's events cycle through so many types, from FirstKind on.
	Types, FirstKind int
	Partitions       int
}

// review is the payload of every event. N comes first, so that it is cheap to read and to rewrite.
type review struct {
	N        int    `json:"n"`
	ReviewID int    `json:"review_id"`
	PlaceID  int    `json:"place_id"`
	UserID   int    `json:"user_id"`
	Rating   int    `json:"rating"`
	Text     string `json:"text"`
}

func (w workload) review(n int) review {
	id := w.FirstID + n%w.Aggregates
	return review{N: n, ReviewID: id, PlaceID: 70_000 + id, UserID: 1_200_000 + id, Rating: 1 + n%5, Text: "Good coffee, slow service."}
}

// step is the number of earlier events in the aggregate of event n.
func (w workload) step(n int) int { return n / w.Aggregates }

func (r review) AggregateID() string { return "review:" + strconv.Itoa(r.ReviewID) }

type (
	created struct{ review }
	updated struct{ review }
	replied struct{ review }
)

var eventTypes = [...]string{"bench.created", "bench.updated", "bench.replied"}

func (created) Spec() event.Spec { return spec(0) }
func (updated) Spec() event.Spec { return spec(1) }
func (replied) Spec() event.Spec { return spec(2) }

func spec(kind int) event.Spec {
	s := event.Spec{Type: eventTypes[kind], Publisher: service}
	if base := os.Getenv(topicVariable); base != "" {
		s.Topic = topicOf(base, kind)
	}
	return s
}

func topicOf(base string, kind int) string {
	if kind == 0 {
		return base
	}
	return base + "-" + strconv.Itoa(kind)
}

func (w workload) kind(n int) int { return w.FirstKind + w.step(n)%max(w.Types, 1) }

// eventsOf counts the events of one type.
func (w workload) eventsOf(kind int) (events int) {
	for n := range w.Events {
		if w.kind(n) == kind {
			events++
		}
	}
	return events
}

func (w workload) event(n int) event.Any {
	switch w.kind(n) {
	case 0:
		return event.New(created{w.review(n)})
	case 1:
		return event.New(updated{w.review(n)})
	}
	return event.New(replied{w.review(n)})
}

// record returns event n with its envelope's headers.
func (w workload) record(ctx context.Context, n int) (envelope.Record, error) {
	records, err := event.Encode(ctx, service, w.event(n))
	if err != nil {
		return envelope.Record{}, err
	}
	return records[0], nil
}
