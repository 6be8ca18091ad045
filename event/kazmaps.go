package event

// KazMaps lists the events of the KazMaps services. Each value is the example on
// the catalog page.
var KazMaps = MustCatalog(
	UserRegistered{UserID: 1234, Name: "Example User", Email: new("a***@example.com"), Phone: new("+7 *** *** 67")},
	UserUpdated{UserID: 1234, ChangedFields: []string{"name", "avatar"}},
	UserBanned{UserID: 1234, Reason: "spam", ExpiresAt: new(int64(1798761600))},
	UserUnbanned{UserID: 1234},
	UserLevelChanged{UserID: 1234, OldLevel: 2, NewLevel: 3},
	UserPushTokenCreated{UserID: 1234, Token: "example-token", Platform: "android"},
	UserPushTokenUpdated{UserID: 1234, Token: "example-token", Platform: "android"},
	UserPushTokenDeleted{UserID: 1234, Token: "example-token", Platform: "android"},
	ReviewCreated{ReviewID: 1001, PlaceID: 7, UserID: 1234, Rating: 5},
	ReviewUpdated{ReviewID: 1001, PlaceID: 7, OldRating: 5, NewRating: 4},
	ReviewDeleted{ReviewID: 1001, PlaceID: 7, Rating: 4},
	ReviewReplied{ReviewID: 1001, PlaceID: 7, ReplyUserID: 88},
	PhotoUploaded{PhotoID: 501, PlaceID: 7, UserID: new(int64(1234)), Type: "place", URL: "https://example.com/photos/501.jpg"},
	PhotoDeleted{PhotoID: 501, PlaceID: 7, Type: "place"},
	PhotoTagged{PhotoID: 501, PlaceID: 7, Tags: []string{"interior", "menu"}},
	MediaProcessing{PhotoID: 501, PlaceID: 7, UserID: new(int64(1234)), URL: "https://example.com/uploads/501.jpg", Type: "place"},
	ModerationApproved{PhotoID: 501},
	ModerationRejected{PhotoID: 501, Reason: "not a photo of this place"},
)
