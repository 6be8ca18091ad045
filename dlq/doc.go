// Package dlq is about events whose handler fails: how often they are tried, and
// what an operator can do once the tries have run out.
//
// An inbox.Consumer tries an event as [Retry] says, or only once if the error is
// [Permanent]. The event is then a dead letter: it stays parked in Postgres, a copy
// goes to <topic>.dlq, and the later events of its aggregate wait behind it. Nothing
// else waits, not even the rest of its partition.
//
// A [Queue] lists and shows the parked events, and ends the wait:
//
//	queue, err := dlq.New(pool, dlq.Config{})
//	letters, err := queue.List(ctx, dlq.Filter{Group: "notification"})
//	err = queue.Replay(ctx, dlq.Action{Group: "notification", Actor: "on-call", Reason: "template fixed"}, letters[0].ID)
//
// [Queue.Replay] has the event run again under the same id, in only the group that
// failed, with its successors following in order. [Queue.Discard] lets them go on
// without it. [Queue.Correct] replays it with another payload, and [Queue.Erase] removes
// what is kept of a person's events. All are recorded for [Queue.Audit]. They need only the
// database, whose grants decide who may do them; eventctl and package console offer the same to people.
//
// [Middleware] is for a service that keeps its own Watermill Router. Its dead letters
// exist only in Kafka, from where "eventctl dlq redrive" sends them back.
package dlq
