package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/consume"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/dialect"
	"github.com/kazmaps/eventkit/internal/wire/order"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// The Router would publish them after the commit. If that failed, the redelivery
// would be dropped as a duplicate, and they would be lost.
var errProduced = retry.Permanent(errors.New(
	"the handler returned messages, which could be lost after its commit: add them to the outbox in its transaction instead"))

type txKey struct{}

// Middleware makes the handlers of a Watermill Router take effect once in c's group,
// for a service that keeps its Router. c needs no handlers and no call of Run. The
// claims are the Consumer's, so the group can move to [Handle] later with no repeat.
//
// A handler does its writes in the transaction that [TxFromContext] returns, under
// the rules of [Handle], and must return no messages. Add dlq.Middleware before this
// one for bounded retries and dead letters; Config.Retry is not used. Nothing is
// stored, so events are ordered only within a partition.
//
// An event takes effect once in a group, so a second Router handler on the same
// topic is refused: it needs a Consumer with another Group.
func Middleware(c *Consumer) message.HandlerMiddleware {
	claims := c.engine().Middleware()
	return func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			topic, name := message.SubscribeTopicFromCtx(msg.Context()), message.HandlerNameFromCtx(msg.Context())
			if owner, _ := claims.Owners.LoadOrStore(topic, name); owner != name {
				return nil, retry.Blameless(fmt.Errorf("inbox: handlers %q and %q both read %s in group %s, and one would miss its events: give each a Group",
					owner, name, topic, c.engine().Config().Group))
			}
			return nil, wrap(claims.Once(topic, msg, func(ctx context.Context, tx pgx.Tx) error {
				produced, err := transport.Attempt(context.WithValue(ctx, txKey{}, tx), h, msg)
				if err == nil && len(produced) > 0 {
					return errProduced
				}
				return err
			}))
		}
	}
}

// TxFromContext returns the transaction of a handler under [Middleware], from its
// message's context. For any other context it reports false.
func TxFromContext(ctx context.Context) (pgx.Tx, bool) {
	tx, ok := ctx.Value(txKey{}).(pgx.Tx)
	return tx, ok
}

// Decode reads a Router's message as an event of type T. A handler under [Middleware]
// returns its error as it is, which then has the effect it would have in a Consumer:
// an unreadable record is a dead letter at once, and another type on T's topic, or
// the copy in another version of an event that also comes as T, is skipped.
//
// Call it before the handler does anything else. That is how Middleware learns T's
// Spec.IDHeader, for which it rolls the first call back and makes it again.
func Decode[T event.Payload](msg *message.Message) (event.Event[T], error) {
	spec, err := event.SpecOf[T]()
	if err != nil {
		return event.Event[T]{}, err
	}
	r := transport.Record(message.SubscribeTopicFromCtx(msg.Context()), msg)
	e, err := event.Decode[T](r)
	if err != nil && forAnother(spec, e.Envelope, r) {
		return e, fmt.Errorf("%w: %w", handler.ErrNotMine, err)
	}
	if err != nil {
		return e, retry.Permanent(err)
	}
	return e, consume.UseIDHeader(msg.Context(), spec.IDHeader)
}

// forAnother reports whether a handler of spec loses nothing by skipping the record.
func forAnother(spec event.Spec, e envelope.Envelope, r envelope.Record) bool {
	read, _ := dialect.Read(r, "")
	if r = read.Record; e.Type != spec.Type {
		return e.Type != "" && r.Topic == spec.Topic && (!spec.External || route.FromOutbox(r))
	}
	wanted, _ := envelope.Major(spec.Version) // SpecOf has checked it
	if major, err := envelope.Major(e.SchemaVersion); err != nil || major == wanted {
		return false
	}
	return slices.Contains(order.ParseVersions(r.Header(envelope.HeaderSchemaVersions)), wanted)
}
