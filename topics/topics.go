// Package topics names Kafka topics and says how long they keep their records.
//
// A new topic is named kazmaps.<service>.<entity>.<action>, with the entity in
// the singular and the action in the past tense: see [Name]. The shorter names
// among the constants predate that rule and stay. Every topic has a dead-letter
// topic, named by [DLQ].
package topics

import "time"

// The retention classes. Retention is set on the topic, never by a service.
const (
	// Regular is the retention of most events.
	Regular = 7 * 24 * time.Hour
	// Sensitive is the retention of bans, role changes and the like.
	Sensitive = 30 * 24 * time.Hour
	// DeadLetters is the retention of every dead-letter topic.
	DeadLetters = 90 * 24 * time.Hour
)

// The KazMaps topics. Each carries the event type of the same name.
const (
	UserRegistered       = "user.registered"
	UserUpdated          = "user.updated"
	UserBanned           = "user.banned"
	UserUnbanned         = "user.unbanned"
	UserLevelChanged     = "user.level_changed"
	UserPushTokenCreated = "user.push_token.created"
	UserPushTokenUpdated = "user.push_token.updated"
	UserPushTokenDeleted = "user.push_token.deleted"
	ReviewCreated        = "review.created"
	ReviewUpdated        = "review.updated"
	ReviewDeleted        = "review.deleted"
	ReviewReplied        = "review.replied"
	PhotoUploaded        = "photo.uploaded"
	PhotoDeleted         = "photo.deleted"
	PhotoTagged          = "photo.tagged"
	MediaProcessing      = "media.processing"
	ModerationApproved   = "moderation.approved"
	ModerationRejected   = "moderation.rejected"
)

// LTANSEvents carries all archive events, so that one archive's events stay in
// order across their publishers.
const LTANSEvents = "ltans.events"

// Topic is a topic as it should exist on the broker.
type Topic struct {
	Name string
	// Partitions defaults to 6.
	Partitions int
	// Retention defaults to Regular.
	Retention time.Duration
	// ReplicationFactor is left to the broker's configuration when zero.
	ReplicationFactor int
}
