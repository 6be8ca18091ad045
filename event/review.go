package event

import (
	"cmp"

	"github.com/kazmaps/eventkit/topics"
)

// ReviewCreated says that a user reviewed a place.
type ReviewCreated struct {
	ReviewID int64 `json:"review_id"`
	PlaceID  int64 `json:"place_id"`
	UserID   int64 `json:"user_id"`
	Rating   int   `json:"rating"`
}

// Spec implements [Payload].
func (ReviewCreated) Spec() Spec {
	return Spec{
		Type: topics.ReviewCreated, Version: "1", Publisher: reviewService,
		Purpose: "A user reviewed a place. Consumers keep the place's average rating and the user's review count; only this event names the author, so they keep their own lookup.",
	}
}

// AggregateID implements [Payload].
func (p ReviewCreated) AggregateID() string { return aggregate("review:", p.ReviewID) }

// Validate checks the payload on write.
func (p ReviewCreated) Validate() error {
	return cmp.Or(
		validID("review_id", p.ReviewID),
		validID("place_id", p.PlaceID),
		validID("user_id", p.UserID),
		validRating("rating", p.Rating),
	)
}

// ReviewUpdated says that a review was edited.
type ReviewUpdated struct {
	ReviewID  int64 `json:"review_id"`
	PlaceID   int64 `json:"place_id"`
	OldRating int   `json:"old_rating"`
	NewRating int   `json:"new_rating"`
}

// Spec implements [Payload].
func (ReviewUpdated) Spec() Spec {
	return Spec{
		Type: topics.ReviewUpdated, Version: "1", Publisher: reviewService,
		Purpose: "A review was edited. Consumers adjust the place's average rating.",
	}
}

// AggregateID implements [Payload].
func (p ReviewUpdated) AggregateID() string { return aggregate("review:", p.ReviewID) }

// Validate checks the payload on write.
func (p ReviewUpdated) Validate() error {
	return cmp.Or(
		validID("review_id", p.ReviewID),
		validID("place_id", p.PlaceID),
		validRating("old_rating", p.OldRating),
		validRating("new_rating", p.NewRating),
	)
}

// ReviewDeleted says that a review was soft-deleted.
type ReviewDeleted struct {
	ReviewID int64 `json:"review_id"`
	PlaceID  int64 `json:"place_id"`
	Rating   int   `json:"rating"`
}

// Spec implements [Payload].
func (ReviewDeleted) Spec() Spec {
	return Spec{
		Type: topics.ReviewDeleted, Version: "1", Publisher: reviewService,
		Purpose: "A review was soft-deleted. Consumers take it out of the place's average rating and its author's review count.",
	}
}

// AggregateID implements [Payload].
func (p ReviewDeleted) AggregateID() string { return aggregate("review:", p.ReviewID) }

// Validate checks the payload on write.
func (p ReviewDeleted) Validate() error {
	return cmp.Or(
		validID("review_id", p.ReviewID),
		validID("place_id", p.PlaceID),
		validRating("rating", p.Rating),
	)
}

// ReviewReplied says that a place's owner answered a review.
type ReviewReplied struct {
	ReviewID    int64 `json:"review_id"`
	PlaceID     int64 `json:"place_id"`
	ReplyUserID int64 `json:"reply_user_id"`
}

// Spec implements [Payload].
func (ReviewReplied) Spec() Spec {
	return Spec{
		Type: topics.ReviewReplied, Version: "1", Publisher: reviewService, Consumers: []string{notificationService},
		Purpose: "The place's owner answered a review; notification tells the review's author.",
	}
}

// AggregateID implements [Payload].
func (p ReviewReplied) AggregateID() string { return aggregate("review:", p.ReviewID) }

// Validate checks the payload on write.
func (p ReviewReplied) Validate() error {
	return cmp.Or(
		validID("review_id", p.ReviewID),
		validID("place_id", p.PlaceID),
		validID("reply_user_id", p.ReplyUserID),
	)
}
