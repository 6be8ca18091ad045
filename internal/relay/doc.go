// Package relay sends an outbox's rows to a broker, and deletes them. Its SQL is in package outboxdb.
//
// Every replica runs a Relay, and a lease picks the active one. A term is one unbroken spell with
// the lease. These goroutines make it up:
//
//	reader    loads rows into the window, and records failures and recoveries
//	senders   publish the first rows of the window's aggregates
//	deleter   deletes acknowledged rows, many in a statement
//	mover     puts scheduled events into the outbox
//	renewer   extends the lease
//	pruner    removes what has expired
//
// Order does not rest on the lease. Any relay sends a row only after its predecessor was
// acknowledged or deleted, or behind it in one run. So two relays at once repeat records, but
// cannot reorder first deliveries. A discard does rest on it: no relay sends once its lease has ended.
package relay
