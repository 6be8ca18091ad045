package outbox

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/relay"
	"github.com/kazmaps/eventkit/internal/timetable"
	"github.com/kazmaps/eventkit/internal/wire/names"
)

// recurringHolder lets eventtest move the clock of Every.
type recurringHolder = relay.RecurringHolder

// Every adds build's event at each time of a cron expression, such as "0 9 * * mon-fri" or "@daily",
// or of an interval, such as "@every 90s". The expression is of the clocks in a time zone, or of UTC
// if in is nil. Call it in every replica, before [Outbox.Relay]. name identifies it within the service.
//
// Each time has exactly one event, however many replicas run, and whatever became of the last.
// After downtime the latest missed time comes once. So does a time that the clocks skip or repeat.
// A changed expression holds from when the first replica with it starts.
//
// build should be quick and have no effects, since several replicas may call it for one time. Only
// its event's payloads are used. The event occurs at that time, and has an id that the time
// determines, and a trace and a correlation id of its own.
func (o *Outbox) Every(name, cron string, in *time.Location, build func(at time.Time) event.Any) error {
	if err := o.every(name, cron, in, build); err != nil {
		return fmt.Errorf("outbox: Every %.64q: %w", name, err)
	}
	return nil
}

func (o *Outbox) every(name, cron string, in *time.Location, build func(at time.Time) event.Any) error {
	if err := names.Check("the name", name); err != nil {
		return err
	}
	if build == nil {
		return errors.New("build is nil")
	}
	if in == nil {
		in = time.UTC
	}
	times, err := timetable.Parse(cron, in)
	if err != nil {
		return fmt.Errorf("the expression %.64q: %w", cron, err)
	}
	return relay.RecurringOf(o).Add(name, times, func(at time.Time) (outboxdb.Event, error) {
		return o.occurrence(name, at.In(in), build)
	})
}

// occurrence makes the event of one time.
func (o *Outbox) occurrence(name string, at time.Time, build func(time.Time) event.Any) (_ outboxdb.Event, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("build panicked: %v", p)
		}
	}()
	e := event.WithEnvelope(build(at), envelope.Envelope{ID: o.occurrenceID(name, at), OccurredAt: at})
	encoded, err := o.encode(context.Background(), e, time.Time{})
	if err != nil {
		return outboxdb.Event{}, err
	}
	encoded.span.End()
	return encoded.Event, nil
}

// occurrenceID is a ULID. A restored database may come to a time again, and consumers then drop the repeat.
func (o *Outbox) occurrenceID(name string, at time.Time) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%d", o.config.Service, name, at.UnixMicro()))
	return ulid.MustNew(ulid.Timestamp(at), bytes.NewReader(sum[:])).String()
}
