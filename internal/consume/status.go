package consume

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/kazmaps/eventkit/internal/consume/telemetry"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/monitor"
	"github.com/kazmaps/eventkit/internal/retry"
)

// The status is read this often, or less often if that is costly, as over a million parked events.
const (
	statusInterval    = 10 * time.Second
	maxStatusInterval = time.Minute
)

// exportStatus reports as gauges what "eventctl status" finds of the group, until ctx ends.
// That asks Kafka, which may take longer than a scrape, so a collection gets the latest reading.
func (r *replica) exportStatus(ctx context.Context) {
	e := r.engine
	var latest atomic.Pointer[monitor.Group]
	collected := retry.NewSignal()
	registration, err := registerStatus(e.telemetry, func() *monitor.Group {
		collected.Wake()
		return latest.Load()
	})
	if err != nil {
		e.telemetry.Logger.WarnContext(ctx, "inbox: the gauges of the group's status are not reported", "error", err)
		return
	}
	defer func() { _ = registration.Unregister() }()

	// A service that exports no metrics reads nothing.
	select {
	case <-ctx.Done():
		return
	case <-collected:
	}
	db := inboxdb.NewViewer(e.pool, e.config.Schema)
	broker, _ := r.broker.(monitor.Broker)
	for {
		began := time.Now()
		if status, err := monitor.ReadGroup(ctx, db, e.config.Group, broker); err == nil {
			latest.Store(&status)
		} else {
			latest.Store(nil) // the heartbeat logs an outage of Postgres
		}
		if !retry.Sleep(ctx, min(max(statusInterval, 10*time.Since(began)), maxStatusInterval)) {
			return
		}
	}
}

// registerStatus has each collection report the status that latest returns, unless that is nil.
func registerStatus(t *telemetry.Telemetry, latest func() *monitor.Group) (metric.Registration, error) {
	gauges := make([]metric.Float64ObservableGauge, len(monitor.Gauges))
	observed := make([]metric.Observable, len(gauges))
	errs := make([]error, len(gauges))
	for i, g := range monitor.Gauges {
		gauges[i], errs[i] = t.Meter.Float64ObservableGauge(g.Name, metric.WithUnit(g.Unit), metric.WithDescription(g.Description))
		observed[i] = gauges[i]
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return t.Meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		if status := latest(); status != nil {
			for i, g := range monitor.Gauges {
				o.ObserveFloat64(gauges[i], g.Of(*status), metric.WithAttributes(t.Group))
			}
		}
		return nil
	}, observed...)
}
