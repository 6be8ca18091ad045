package event

import (
	"cmp"

	"github.com/kazmaps/eventkit/topics"
)

// ModerationApproved says that a photo passed moderation.
type ModerationApproved struct {
	PhotoID int64 `json:"photo_id"`
}

// Spec implements [Payload].
func (ModerationApproved) Spec() Spec {
	return Spec{
		Type: topics.ModerationApproved, Version: "1", Publisher: moderationService, External: true,
		Consumers: []string{mediaService}, Retention: topics.Sensitive,
		Purpose: "The photo passed moderation. Media clears its pending flag and, if processing is finished, publishes photo.uploaded.",
	}
}

// AggregateID implements [Payload].
func (p ModerationApproved) AggregateID() string { return aggregate("photo:", p.PhotoID) }

// Validate checks the payload on write.
func (p ModerationApproved) Validate() error { return validID("photo_id", p.PhotoID) }

// ModerationRejected says that a photo failed moderation.
type ModerationRejected struct {
	PhotoID int64  `json:"photo_id"`
	Reason  string `json:"reason"`
}

// Spec implements [Payload].
func (ModerationRejected) Spec() Spec {
	return Spec{
		Type: topics.ModerationRejected, Version: "1", Publisher: moderationService, External: true,
		Consumers: []string{mediaService, notificationService}, Retention: topics.Sensitive,
		Purpose: "The photo failed moderation. Media marks it, and notification tells its author.",
	}
}

// AggregateID implements [Payload].
func (p ModerationRejected) AggregateID() string { return aggregate("photo:", p.PhotoID) }

// Validate checks the payload on write.
func (p ModerationRejected) Validate() error {
	return cmp.Or(validID("photo_id", p.PhotoID), notBlank("reason", p.Reason))
}
