package consume

import (
	"cmp"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/execute"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/consume/telemetry"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

// minSnooze keeps a handler that snoozes for no time from spinning.
const minSnooze = 10 * time.Millisecond

// setbackBackoff spaces the tries at an event whose failures spend no attempt.
var setbackBackoff = retry.Policy{Initial: 250 * time.Millisecond, Max: 30 * time.Second}

// failure is why a leased event is not finished.
type failure struct {
	execute.Outcome
	handler  *handler.Handler
	event    inboxdb.Event
	envelope envelope.Envelope
	// uncalled is an event that no handler could read.
	uncalled bool
	// unavailable means that the call returned dlq.Unavailable, even if it then got the blame.
	unavailable bool
	// unavailableAt is when the event's call before this one did. It is zero if that did not.
	unavailableAt time.Time
}

// failuresOf returns the failure of each event, or nil for one that is finished.
func failuresOf(h *handler.Handler, events []prepared, outcomes []execute.Outcome) []*failure {
	failures := make([]*failure, len(events))
	for i, e := range events {
		if outcomes[i].Blame == retry.Nobody {
			continue
		}
		f := &failure{Outcome: outcomes[i], handler: h, event: *e.stored, envelope: e.delivery.Envelope}
		f.unavailable = f.Blame == retry.Dependency
		if ago := f.event.UnavailableFor; ago != nil {
			f.unavailableAt = e.lease.leasedAt.Add(-*ago)
		}
		failures[i] = f
	}
	return failures
}

// judge says what becomes of the event. It is the only place that spends an attempt.
func (f failure) judge() telemetry.Failure {
	e := f.event
	next := inboxdb.Failure{
		EventID: e.ID, State: inboxdb.Retrying, Attempts: e.Attempts,
		Unavailable: f.unavailable, MayStand: f.MayStand, Err: f.Err, Payload: e.Record.Value,
	}
	switch {
	case f.uncalled:
		next.State = inboxdb.Dead
	case f.Blame == retry.Database:
		next.Delay = setbackBackoff.Delay(e.Failures - e.Attempts + 1)
		// Only a call that has run to its end shows that the event does not kill its process.
		next.Crashes = e.Crashes
	case f.Blame == retry.Snoozed:
		next.State, next.Err = inboxdb.Snoozed, nil
		next.Delay = max(retry.Asked(f.Err), minSnooze)
	case f.Blame == retry.Dependency:
		// The hold keeps it waiting, and an operator may end that early.
		next.Delay = min(cmp.Or(retry.Asked(f.Err), retry.Probes.Initial), retry.Probes.Initial)
	default:
		next.Attempts++
		delay, again := f.handler.Retry.Next(next.Attempts, f.Err)
		next.Delay = delay
		if !again || f.Blame == retry.Fatal {
			next.State = inboxdb.Dead
		}
	}
	return telemetry.Failure{Failure: next, Blame: f.Blame, Handler: f.handler.Key, Topic: e.Record.Topic, Envelope: f.envelope}
}
