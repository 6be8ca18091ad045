package redrive

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/deadletter"
	"github.com/kazmaps/eventkit/internal/wire/dialect"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// marksOfDeath are the headers that a record gains as a dead letter, and those that revive sets anew.
var marksOfDeath = []string{
	deadletter.HeaderGroup, deadletter.HeaderAttempts, deadletter.HeaderPartition, deadletter.HeaderOffset,
	deadletter.HeaderTime, deadletter.HeaderOriginalID, deadletter.HeaderRedriveGroup, envelope.HeaderEventID,
	middleware.ReasonForPoisonedKey, middleware.PoisonedTopicKey, middleware.PoisonedHandlerKey, middleware.PoisonedSubscriberKey,
}

// belongs reports whether a letter may be the group's, from that topic. One from a
// stock PoisonQueue names no group, and may be anyone's.
func belongs(letter envelope.Record, group, topic string) bool {
	return cmp.Or(letter.Header(deadletter.HeaderGroup), group) == group &&
		cmp.Or(letter.Header(middleware.PoisonedTopicKey), topic) == topic
}

// revive returns the record that goes back to the topic for the group, and its envelope.
func revive(letter envelope.Record, group, topic string) (envelope.Record, envelope.Envelope) {
	// Even an unreadable letter has an id, and is the consumer's to judge.
	read, _ := dialect.Read(letter, "")
	e := read.Envelope
	e.ID = cmp.Or(read.FormerID, e.ID) // the copy's own Event-Id, under which the group filed it
	if id := letter.Header("id"); id != "" && e.ID == letter.Topic+":"+id {
		e.ID = topic + ":" + id // Debezium's id is qualified by the topic that the event came from
	}
	record := envelope.Record{Topic: topic, Offset: -1, Key: letter.Key, Value: letter.Value, Headers: maps.Clone(letter.Headers)}
	if len(record.Key) == 0 && letter.Header(deadletter.HeaderGroup) == "" {
		record.Key = []byte(letter.Header(envelope.HeaderAggregateID)) // a stock PoisonQueue drops the key
	}
	maps.DeleteFunc(record.Headers, func(name, _ string) bool {
		name, _, _ = strings.Cut(name, transport.RepeatSeparator)
		return slices.ContainsFunc(marksOfDeath, func(mark string) bool { return strings.EqualFold(mark, name) })
	})
	record.Headers[envelope.HeaderEventID] = e.ID
	record.Headers[deadletter.HeaderRedriveGroup] = group
	return record, e
}
