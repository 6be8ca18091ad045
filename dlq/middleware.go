package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/deadletter"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// routerCopyTimeout bounds one try at publishing a dead letter.
const routerCopyTimeout = 10 * time.Second

// MiddlewareConfig configures [Middleware]. Only Group is required.
type MiddlewareConfig struct {
	// Group is the consumer group. Dead letters name it, and are redriven by it.
	Group string
	// Retry bounds the attempts at one message.
	Retry Retry
	// Logger gets failures and dead letters, never payloads. Default slog.Default().
	Logger *slog.Logger
	// MeterProvider counts dead letters. Default OpenTelemetry's global one.
	MeterProvider metric.MeterProvider
}

// Middleware retries the handlers of a Watermill Router, and copies a message that
// they give up on to <topic>.dlq, for a service that keeps its Router. It replaces
// Watermill's Retry, Recoverer and PoisonQueue. Add it first, so that it is outside
// inbox.Middleware and any Timeout.
//
// An error or a panic spends an attempt. A shutdown, a rebalance, [Snooze], [Unavailable],
// and a failure of inbox.Middleware's own connection spend none. A message is acknowledged only once
// it is handled or its copy is published, and its partition waits until then. The
// count of attempts is in memory, so it starts again when the message is redelivered.
// A record that was redriven for another group is skipped. With inbox.Middleware inside it,
// "eventctl status" reports each dead letter until it is handled or discarded.
func Middleware(publisher message.Publisher, config MiddlewareConfig) (message.HandlerMiddleware, error) {
	policy, err := retry.Policy(config.Retry).Resolve()
	switch {
	case publisher == nil:
		return nil, errors.New("dlq: the publisher is nil")
	case config.Group == "":
		return nil, errors.New("dlq: MiddlewareConfig.Group is empty, want the consumer group's name")
	case err != nil:
		return nil, fmt.Errorf("dlq: MiddlewareConfig.%w", err)
	}
	if config.MeterProvider == nil {
		config.MeterProvider = otel.GetMeterProvider()
	}
	dead, err := config.MeterProvider.Meter("github.com/kazmaps/eventkit").Int64Counter("eventkit.inbox.dead_letters",
		metric.WithUnit("{event}"), metric.WithDescription("Events that became dead letters."))
	if err != nil {
		return nil, fmt.Errorf("dlq: MiddlewareConfig.MeterProvider: %w", err)
	}
	logger := cmp.Or(config.Logger, slog.Default()).With("group", config.Group)
	r := &retrier{
		publisher: publisher, group: config.Group, retry: policy, logger: logger, dead: dead,
		handling: retry.NewOutage(logger, "dlq: handling messages"),
		copying:  retry.NewOutage(logger, "dlq: copying dead letters to the broker"),
	}
	return func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) { return r.handle(h, msg) }
	}, nil
}

// retrier is the state of one Middleware.
type retrier struct {
	publisher         message.Publisher
	group             string
	retry             retry.Policy
	logger            *slog.Logger
	dead              metric.Int64Counter
	handling, copying *retry.Outage
}

func (r *retrier) handle(h message.HandlerFunc, msg *message.Message) ([]*message.Message, error) {
	ctx, witness := transport.WithWitness(msg.Context())
	record := transport.Record(message.SubscribeTopicFromCtx(ctx), msg)
	if record.Topic == "" {
		return nil, errors.New("dlq: the message names no topic: Middleware works only in a Watermill Router")
	}
	if deadletter.RedrivenForAnother(record, r.group) {
		return nil, nil
	}
	// At zero first, so that the first dead letter shows as an increase.
	labels := metric.WithAttributes(attribute.String("messaging.consumer.group.name", r.group),
		attribute.String("messaging.destination.name", record.Topic), attribute.String("eventkit.event.type", "*"))
	r.dead.Add(ctx, 0, labels)

	for attempts, setbacks := 0, 0; ; {
		produced, err := attemptMessage(ctx, h, msg)
		var pause time.Duration
		switch blame := retry.Classify(retry.Call{Err: err, Stopped: ctx.Err() != nil}); blame {
		case retry.Nobody:
			r.handling.Observe(ctx, nil)
			return produced, nil
		case retry.Stop:
			return nil, ctx.Err()
		case retry.Snoozed:
			pause = max(retry.Asked(err), retry.Server.Initial)
		case retry.Dependency:
			r.handling.Observe(ctx, errors.New(retry.Cause(err.Error(), record.Value)))
			setbacks++
			pause = cmp.Or(retry.Asked(err), retry.Probes.Ceiling(setbacks))
		case retry.Database:
			r.handling.Observe(ctx, err)
			setbacks++
			pause = retry.Server.Delay(setbacks)
		default:
			attempts++
			record = transport.Record(record.Topic, msg) // the inbox may have given it an id
			e, _ := envelope.Read(record)                // an unreadable record has an identity too
			// Only the cause is logged, since an error's particulars may quote the payload.
			logger := r.logger.With("event_id", e.ID, "correlation_id", e.CorrelationID, "event_type", e.Type,
				"attempts", attempts, "error", retry.Cause(err.Error(), record.Value))
			var again bool
			if pause, again = r.retry.Next(attempts, err); again {
				logger.WarnContext(ctx, "dlq: handler failed; retrying", "in", pause)
				break
			}
			letter := deadletter.Letter{Record: record, EventID: e.ID, Group: r.group, Attempts: attempts, Time: time.Now(), Reason: err.Error()}
			if !r.bury(ctx, letter, witness) {
				return nil, ctx.Err()
			}
			r.dead.Add(ctx, 1, labels)
			logger.ErrorContext(ctx, "dlq: event is a dead letter")
			return nil, nil
		}
		if !retry.Sleep(ctx, pause) {
			return nil, ctx.Err()
		}
	}
}

func attemptMessage(ctx context.Context, h message.HandlerFunc, msg *message.Message) (produced []*message.Message, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			produced, err = nil, fmt.Errorf("the handler panicked: %v\n\n%s", cause, debug.Stack())
		}
	}()
	if produced, err = transport.Attempt(ctx, h, msg); err != nil {
		// Take its text now, where an Error method that panics is contained.
		err = fmt.Errorf("%w", err)
	}
	return produced, err
}

// bury publishes the letter, trying until it is there. It reports false if ctx ends first.
func (r *retrier) bury(ctx context.Context, letter deadletter.Letter, witness *transport.Witness) bool {
	for tries := 1; ; tries++ {
		tryCtx, cancel := context.WithTimeout(ctx, routerCopyTimeout)
		err := witness.Tell(tryCtx)
		if err == nil {
			err = deadletter.Copy(tryCtx, r.publisher, letter)
		}
		cancel()
		r.copying.Observe(ctx, err)
		if err == nil {
			return true
		}
		if !retry.Sleep(ctx, retry.Server.Delay(tries)) {
			return false
		}
	}
}
