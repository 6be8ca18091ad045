package inbox

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/internal/consume"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/wire/names"
	"github.com/kazmaps/eventkit/topics"
)

// Config configures a Consumer. Only Service is required.
type Config struct {
	// Service is this service's name in the catalog.
	Service string
	// Group is the Kafka consumer group, and the scope in which an event takes
	// effect once. Default Service.
	Group string
	// Retry bounds the attempts at a failing event. See dlq.Retry for the defaults.
	Retry dlq.Retry
	// Schema is the Postgres schema of eventkit's tables. Default "eventkit".
	Schema string
	// Concurrency is how many transactional handlers may run at once, each on another
	// aggregate. Default 16. Whatever it is, the consumers that share a pool leave one of
	// its connections free, and no handler takes all from the others.
	Concurrency int
	// HandlerTimeout bounds one call of a transactional handler. Default 30 s.
	HandlerTimeout time.Duration
	// StopTimeout is how long running handlers get to finish once Run's context ends. Keep
	// it 4 s under the time that the process is given to stop. Default 8 s; negative for none.
	StopTimeout time.Duration
	// Retention is how long claims are kept. A copy of an event that comes later
	// takes effect again, so it must outlast the topics and their dead letters.
	// Default 120 days.
	Retention time.Duration
	// AbsentAfter is only for a broker that is no [Progress], which Run otherwise
	// refuses: an event waits this long for a predecessor that has not arrived, and
	// then runs without it.
	AbsentAfter time.Duration
	// Logger gets failures and dead letters, never payloads. Default slog.Default().
	Logger *slog.Logger
	// TracerProvider and MeterProvider default to OpenTelemetry's global ones.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

// maxHandlerTimeout keeps a transaction's idle limit within what Postgres takes.
const maxHandlerTimeout = math.MaxInt32*time.Millisecond - time.Hour

func (c Config) resolve() (consume.Config, error) {
	r := consume.Config{
		Service:        c.Service,
		Group:          cmp.Or(c.Group, c.Service),
		Concurrency:    cmp.Or(c.Concurrency, 16),
		HandlerTimeout: cmp.Or(c.HandlerTimeout, 30*time.Second),
		StopTimeout:    max(0, cmp.Or(c.StopTimeout, 8*time.Second)),
		Retention:      cmp.Or(c.Retention, topics.Sensitive+topics.DeadLetters),
		AbsentAfter:    c.AbsentAfter,
		Logger:         cmp.Or(c.Logger, slog.Default()),
		TracerProvider: c.TracerProvider,
		MeterProvider:  c.MeterProvider,
	}
	if r.TracerProvider == nil {
		r.TracerProvider = otel.GetTracerProvider()
	}
	if r.MeterProvider == nil {
		r.MeterProvider = otel.GetMeterProvider()
	}
	var err error
	if r.Schema, err = schema.Parse(c.Schema); err != nil {
		return r, fmt.Errorf("Config.Schema: %w", err)
	}
	if r.Retry, err = retry.Policy(c.Retry).Resolve(); err != nil {
		return r, fmt.Errorf("Config.%w", err)
	}
	switch {
	case c.Service == "":
		err = errors.New("Config.Service is empty, want this service's name")
	case r.Concurrency < 0:
		err = fmt.Errorf("Config.Concurrency is %d, want 1 or more", r.Concurrency)
	case r.HandlerTimeout < 0 || r.HandlerTimeout > maxHandlerTimeout:
		err = fmt.Errorf("Config.HandlerTimeout is %s, want a positive duration of at most 24 days", r.HandlerTimeout)
	case r.Retention < 0:
		err = fmt.Errorf("Config.Retention is %s, want a positive duration", r.Retention)
	case r.AbsentAfter < 0:
		err = fmt.Errorf("Config.AbsentAfter is %s, want a positive duration", r.AbsentAfter)
	}
	return r, cmp.Or(err, names.Check("Config.Service", r.Service), names.Check("Config.Group", r.Group))
}
