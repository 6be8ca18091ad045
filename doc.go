// Package eventkit is a library for services that exchange events through Postgres and
// Kafka. This package wires a whole service, and is the map of the others.
//
// The promise is that a committed event takes effect once in each consumer group, in its
// aggregate's order, or waits where an operator can see it. An aggregate is the thing
// that an event is about, such as one review.
//
// # A service
//
// [Open] connects to DATABASE_URL and KAFKA_BROKERS, and [Service.Run] runs your HTTP
// servers, your handlers and the relay that carries your events to Kafka:
//
//	s, err := eventkit.Open(ctx, eventkit.Config{Service: "shop", Topics: catalog.Topics()})
//	defer s.Close()
//	inbox.Handle(s.Consumer, charge)
//	err = s.Run(ctx, server)
//
// The packages below can also be used without it, each on its own.
//
// # Events
//
// An event is a Go struct in an envelope. The struct names its type and its aggregate,
// and package [github.com/kazmaps/eventkit/event] checks it before it is stored:
//
//	type ParcelSent struct {
//		ParcelID int64 `json:"parcel_id"`
//	}
//
//	func (ParcelSent) Spec() event.Spec {
//		return event.Spec{Type: "parcel.sent", Version: "1", Publisher: "shop"}
//	}
//
//	func (p ParcelSent) AggregateID() string { return fmt.Sprint("parcel:", p.ParcelID) }
//
// The envelope, of package [github.com/kazmaps/eventkit/envelope], has the event's id and
// time, and what ties it to the request that caused it.
//
// # Publishing
//
// Package [github.com/kazmaps/eventkit/outbox] stores an event in your own transaction,
// so it exists if and only if that commits. Schedule does the same for a later time.
//
//	err = s.Outbox.Add(ctx, tx, event.New(ParcelSent{ParcelID: 7}))
//
// The relay then sends it through package [github.com/kazmaps/eventkit/kafka].
//
// # Consuming
//
// Package [github.com/kazmaps/eventkit/inbox] calls a handler in the transaction that
// claims the event's id, so what it writes there takes effect once:
//
//	inbox.Handle(s.Consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[ParcelSent]) error {
//		_, err := tx.Exec(ctx, `INSERT INTO charges (parcel_id) VALUES ($1)`, e.Payload.ParcelID)
//		return err
//	})
//
// For work that calls another system or takes minutes, use inbox.HandleJob. To post
// events to a partner or receive a partner's, use package
// [github.com/kazmaps/eventkit/webhook].
//
// # Failing
//
// An event whose handler fails is retried, and then becomes a dead letter. Meanwhile it
// holds back the later events of its aggregate, and nothing else. With package
// [github.com/kazmaps/eventkit/dlq], a handler says more about a failure: Permanent if no
// retry can help, Snooze if it is too early, and Unavailable if what it depends on is down.
//
// Operators use the command eventctl, or the page of package
// [github.com/kazmaps/eventkit/dlq/console], to see what is stuck, to replay or discard
// it, and to pause a handler.
//
// # Testing
//
// Package [github.com/kazmaps/eventkit/event/eventtest] asserts what a transaction added,
// delivers an event to a handler, and runs whole services with no Kafka.
//
// The manual is in the repository's docs directory.
package eventkit
