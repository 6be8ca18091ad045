package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/internal/admin/trace"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	traceSince = "24h"
	// traceTimeout is below the minute after which proxies tend to give up.
	traceTimeout = 50 * time.Second
)

// flow is a request's events, each under the one that caused it.
type flow struct {
	ID, Since string
	trace.Trace
	Roots []*step
	// NoKafka says that only the databases were read.
	NoKafka bool
}

// step is one event of a flow.
type step struct {
	trace.Event
	// Delay is the time from the request's first event.
	Delay    string
	Outcomes []groupOutcome
	Effects  []*step
}

// groupOutcome is what one group did with a step.
type groupOutcome struct {
	trace.Outcome
	Link, Delay string
}

// OutboxState is the word by which the outbox's page lists it.
func (s *step) OutboxState() string {
	state, _, _ := strings.Cut(s.Outbox, " ")
	return state
}

func (p *page) trace(ctx context.Context) error {
	v := &flow{ID: p.Query.text("q"), Since: cmp.Or(p.Query.text("since"), traceSince), NoKafka: transport.LogOf(p.config.Broker) == nil}
	p.Title = "Trace"
	p.Trace = v
	since, err := p.Query.set("since", v.Since).moment("since")
	if err != nil || v.ID == "" {
		return err
	}
	// A request crosses the services, whichever one's page it was found on. And Kafka
	// knows much of it, should no database answer.
	p.scope = p.Databases
	parts, err := gather(ctx, p, func(_ context.Context, d *database) (trace.Database, error) {
		return trace.Database{Name: cmp.Or(d.Name, d.store.Schema().String()), Store: d.store}, nil
	})
	if err != nil && v.NoKafka {
		return err
	}
	var databases []trace.Database
	for _, in := range parts {
		databases = append(databases, in.Value)
	}
	v.Trace, err = trace.Run(ctx, transport.LogOf(p.reachKafka(ctx)), databases, trace.Options{ID: v.ID, Since: since.Time(time.Now())})
	v.Roots = p.steps(v.Events)
	if errors.Is(err, context.DeadlineExceeded) {
		return refusef(http.StatusServiceUnavailable, "the trace was not finished in %s: give a later time, or run eventctl trace", traceTimeout)
	}
	return err
}

// steps turns events that are listed depth first into trees.
func (p *page) steps(events []trace.Event) (roots []*step) {
	var start time.Time
	for _, e := range events {
		if !e.At.IsZero() && (start.IsZero() || e.At.Before(start)) {
			start = e.At
		}
	}
	var path []*step
	for _, e := range events {
		s := &step{Event: e, Delay: delay(start, e.At)}
		for _, o := range e.Outcomes {
			s.Outcomes = append(s.Outcomes, groupOutcome{o, p.outcomeLink(e, o), delay(start, o.At)})
		}
		if path = path[:min(e.Depth, len(path))]; len(path) == 0 {
			roots = append(roots, s)
		} else {
			cause := path[len(path)-1]
			cause.Effects = append(cause.Effects, s)
		}
		path = append(path, s)
	}
	return roots
}

func (p *page) outcomeLink(e trace.Event, o trace.Outcome) string {
	at := query{}.set("group", o.Group)
	if p.Several() {
		at = at.set("db", o.Database)
	}
	switch {
	case o.Database == "":
		return ""
	case o.State == trace.Pending || o.State == trace.Passed:
		return at.With("view", "group")
	}
	return at.With("view", "event", "id", e.ID)
}

// delay is "" if a time is unknown, or the clocks disagree.
func delay(start, at time.Time) string {
	switch d := at.Sub(start); {
	case start.IsZero() || at.IsZero() || d <= 0:
		return ""
	case d < 10*time.Second:
		return "+" + d.Round(time.Millisecond).String()
	default:
		return "+" + display.Age(d)
	}
}
