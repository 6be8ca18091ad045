// Package inbox applies each event once in a consumer group's database, in its
// aggregate's order.
//
// Make a [Consumer], give it handlers, and call [Consumer.Run] on every replica.
//
// For brief work in the service's database, use [Handle], or its variants [HandleSQL],
// [HandleBatch] and [HandleRaw]. The handler gets the transaction in which its event's
// id is claimed, so the effect and the claim commit together, and any further copy of
// the event is dropped.
//
// For work that calls other systems or takes minutes, use [HandleJob], [HandleJobBatch]
// or [HandleRawJob], which hold no connection.
// A job runs at least once; [Step] keeps its finished parts from being
// repeated, and what it writes in [Complete] takes effect once.
//
// No handler can starve another. Each may have its own [Timeout], [Retry],
// [Concurrency] and [RateLimit], or have limits that are [Shared] with others.
//
// Each event is first stored in its aggregate's queue in Postgres, so that its partition
// never waits. It is waiting until the earlier events of its aggregate are finished, on
// whichever topic; retrying if its handler failed; and dead if its attempts ran
// out or it cannot be read. A dead event is also copied to <topic>.dlq, and holds
// back its own aggregate, and nothing else, until an operator replays or discards
// it with eventctl or package dlq.
package inbox
