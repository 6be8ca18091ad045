package event

import (
	"cmp"

	"github.com/kazmaps/eventkit/topics"
)

// PhotoUploaded says that a photo's derivatives are ready at URL.
type PhotoUploaded struct {
	PhotoID int64 `json:"photo_id"`
	// PlaceID is 0 for a photo of no place.
	PlaceID int64 `json:"place_id"`
	// UserID is nil for system and imported photos.
	UserID *int64 `json:"user_id,omitempty"`
	// Type is an open set: "place", "review", "avatar" and so on.
	Type string `json:"type"`
	URL  string `json:"url"`
}

// Spec implements [Payload].
func (PhotoUploaded) Spec() Spec {
	return Spec{
		Type: topics.PhotoUploaded, Version: "1", Publisher: mediaService,
		Purpose: "The photo's derivatives are ready at url. System and imported photos have no user_id.",
	}
}

// AggregateID implements [Payload].
func (p PhotoUploaded) AggregateID() string { return aggregate("photo:", p.PhotoID) }

// Validate checks the payload on write.
func (p PhotoUploaded) Validate() error {
	return cmp.Or(
		validID("photo_id", p.PhotoID),
		notNegative("place_id", p.PlaceID),
		optionalID("user_id", p.UserID),
		notBlank("type", p.Type),
		notBlank("url", p.URL),
	)
}

// PhotoDeleted says that a photo was deleted.
type PhotoDeleted struct {
	PhotoID int64 `json:"photo_id"`
	// PlaceID is 0 for a photo of no place.
	PlaceID int64 `json:"place_id"`
	// Type is an open set: "place", "review", "avatar" and so on.
	Type string `json:"type"`
}

// Spec implements [Payload].
func (PhotoDeleted) Spec() Spec {
	return Spec{
		Type: topics.PhotoDeleted, Version: "1", Publisher: mediaService,
		Purpose: "The photo was deleted, and links to it must be cleaned up.",
	}
}

// AggregateID implements [Payload].
func (p PhotoDeleted) AggregateID() string { return aggregate("photo:", p.PhotoID) }

// Validate checks the payload on write.
func (p PhotoDeleted) Validate() error {
	return cmp.Or(
		validID("photo_id", p.PhotoID),
		notNegative("place_id", p.PlaceID),
		notBlank("type", p.Type),
	)
}

// PhotoTagged says that tags were applied to a photo.
type PhotoTagged struct {
	PhotoID int64 `json:"photo_id"`
	// PlaceID is 0 for a photo of no place.
	PlaceID int64    `json:"place_id"`
	Tags    []string `json:"tags"`
}

// Spec implements [Payload].
func (PhotoTagged) Spec() Spec {
	return Spec{
		Type: topics.PhotoTagged, Version: "1", Publisher: mediaService,
		Purpose: "Tags were applied to the photo.",
	}
}

// AggregateID implements [Payload].
func (p PhotoTagged) AggregateID() string { return aggregate("photo:", p.PhotoID) }

// Validate checks the payload on write.
func (p PhotoTagged) Validate() error {
	return cmp.Or(validID("photo_id", p.PhotoID), notNegative("place_id", p.PlaceID))
}

// MediaProcessing queues an upload for the media service's own workers.
type MediaProcessing struct {
	PhotoID int64 `json:"photo_id"`
	// PlaceID is 0 for a photo of no place.
	PlaceID int64 `json:"place_id"`
	// UserID is nil for system and imported photos.
	UserID *int64 `json:"user_id,omitempty"`
	URL    string `json:"url"`
	// Type is an open set: "place", "review", "avatar" and so on.
	Type string `json:"type"`
}

// Spec implements [Payload].
func (MediaProcessing) Spec() Spec {
	return Spec{
		Type: topics.MediaProcessing, Version: "1", Publisher: mediaService, Consumers: []string{mediaService}, Internal: true,
		Purpose: "The upload handler queues a photo for the same service's workers.",
	}
}

// AggregateID implements [Payload].
func (p MediaProcessing) AggregateID() string { return aggregate("processing:", p.PhotoID) }

// Validate checks the payload on write.
func (p MediaProcessing) Validate() error {
	return cmp.Or(
		validID("photo_id", p.PhotoID),
		notNegative("place_id", p.PlaceID),
		optionalID("user_id", p.UserID),
		notBlank("url", p.URL),
		notBlank("type", p.Type),
	)
}
