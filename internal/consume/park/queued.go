package park

import (
	"crypto/sha256"
	"fmt"
)

// QueuePrefix begins the awaited_topic of an event that waits only for its handler's turn.
//
// That column's index gives each handler a queue of its own, with no change to the table.
// A replica of format 1 takes the queue for a topic that is drained, and so runs its events.
const QueuePrefix = "eventkit-queue."

// Queue returns the awaited_topic of a handler's queue, from the handler's stored key.
func Queue(handler string) string {
	return fmt.Sprintf("%s%.8x", QueuePrefix, sha256.Sum256([]byte(handler)))
}

// SnoozedCause is the cause of a retrying event whose handler asked for it again later.
const SnoozedCause = "snoozed"

// UnavailablePrefix begins the stored error of a call that returned dlq.Unavailable.
const UnavailablePrefix = "unavailable: "
