// Package kafkaclient is what eventkit adds to franz-go, using only what that documents.
// Package kafka is its public face, and eventctl uses it directly.
//
// # Publishing
//
// franz-go batches, compresses and retries. A [Producer] adds that no record overtakes a
// failed one of its key, and that a refused record fails alone. Read producer.go first: a
// call (call.go) picks the records of a round (round.go, runs.go), which go to one of three franz-go
// clients (lane.go), and results.go decides what each answer means.
//
// # Reading in a group
//
// franz-go keeps a [Member] in its group, and says which partitions it owns (assignment.go).
// Each of those has a cursor (cursor.go), which finds its start and its leader, and notices
// gaps. One loop for each broker fetches into the cursors' backlogs, and Fetch takes from
// them (batches.go). A [Subscriber] takes from them too, and makes Watermill messages
// (delivery.go).
//
// # The rest
//
// The [Client] itself reads offsets and records without a group, and administers topics.
package kafkaclient
