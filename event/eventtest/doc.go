// Package eventtest tests the code that adds and handles events, with Postgres but
// no Kafka, and with no sleeps. A function that takes a testing.TB fails that test
// if something is wrong, so call it from the test's goroutine.
//
// What did this transaction add?
//
//	eventtest.AssertAdded(t, tx, event.ReviewCreated{ReviewID: 1001, PlaceID: 7, UserID: 1234, Rating: 5})
//
// What does this handler do, also when its event comes again?
//
//	eventtest.Deliver(t, consumer, event.New(event.ReviewReplied{ReviewID: 1001, PlaceID: 7, ReplyUserID: 88}))
//	eventtest.DeliverTwice(t, consumer, event.New(event.ReviewReplied{ReviewID: 1002, PlaceID: 7, ReplyUserID: 88}))
//
// What happens from outbox to handler, and to the events that handlers add?
//
//	broker := eventtest.NewBroker(t)
//	box := broker.Outbox(pool, outbox.Config{Service: "review"})
//	broker.Run(consumer)
//	// ... commit a transaction that calls box.Add ...
//	broker.Wait()
//
// And by tomorrow, to what is scheduled, recurring or snoozed?
//
//	broker.Advance(24 * time.Hour)
//
// Package servers, below this one, starts a real Postgres and a real Kafka.
package eventtest
