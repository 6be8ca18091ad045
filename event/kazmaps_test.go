package event_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/event"
)

// The running systems fix all of this, so it is spelled out here a second time.
const kazMaps = `user.registered user [] 7 user:1234 {"user_id":1234,"name":"Example User","email":"a***@example.com","phone":"+7 *** *** 67"}
user.updated user [] 7 user:1234 {"user_id":1234,"changed_fields":["name","avatar"]}
user.banned user [] 30 user:1234 {"user_id":1234,"reason":"spam","expires_at":1798761600}
user.unbanned user [] 30 user:1234 {"user_id":1234}
user.level_changed user [notification] 7 user:1234 {"user_id":1234,"old_level":2,"new_level":3}
user.push_token.created user [notification] 7 push_tokens:1234 {"user_id":1234,"token":"example-token","platform":"android"}
user.push_token.updated user [notification] 7 push_tokens:1234 {"user_id":1234,"token":"example-token","platform":"android"}
user.push_token.deleted user [notification] 7 push_tokens:1234 {"user_id":1234,"token":"example-token","platform":"android"}
review.created review [] 7 review:1001 {"review_id":1001,"place_id":7,"user_id":1234,"rating":5}
review.updated review [] 7 review:1001 {"review_id":1001,"place_id":7,"old_rating":5,"new_rating":4}
review.deleted review [] 7 review:1001 {"review_id":1001,"place_id":7,"rating":4}
review.replied review [notification] 7 review:1001 {"review_id":1001,"place_id":7,"reply_user_id":88}
photo.uploaded media [] 7 photo:501 {"photo_id":501,"place_id":7,"user_id":1234,"type":"place","url":"https://example.com/photos/501.jpg"}
photo.deleted media [] 7 photo:501 {"photo_id":501,"place_id":7,"type":"place"}
photo.tagged media [] 7 photo:501 {"photo_id":501,"place_id":7,"tags":["interior","menu"]}
media.processing media [media] 7 processing:501 {"photo_id":501,"place_id":7,"user_id":1234,"url":"https://example.com/uploads/501.jpg","type":"place"}
moderation.approved moderation [media] 30 photo:501 {"photo_id":501}
moderation.rejected moderation [media notification] 30 photo:501 {"photo_id":501,"reason":"not a photo of this place"}`

func TestKazMapsEventsMatchTheRunningSystems(t *testing.T) {
	t.Parallel()
	want, specs, topics := strings.Split(kazMaps, "\n"), event.KazMaps.Specs(), event.KazMaps.Topics()
	if len(specs) != 18 || len(topics) != 18 {
		t.Fatalf("got %d events on %d topics, want 18", len(specs), len(topics))
	}
	for i, p := range event.KazMaps.Payloads() {
		spec, r := specs[i], encode(t, event.New(p))[0]
		got := fmt.Sprintf("%s %s %v %v %s %s", r.Topic, spec.Publisher, spec.Consumers, topics[i].Retention.Hours()/24, r.Key, r.Value)
		if got != want[i] {
			t.Errorf("got  %s\nwant %s", got, want[i])
		}
		if r.Headers["Event-Type"] != r.Topic || r.Headers["Schema-Version"] != "1" || spec.Document ||
			spec.Internal != (r.Topic == "media.processing") || spec.External != (spec.Publisher == "moderation") {
			t.Errorf("wrong Spec %+v", spec)
		}
	}
}

func TestOptionalFieldsAreLeftOut(t *testing.T) {
	t.Parallel()
	for want, p := range map[string]event.Payload{
		`{"user_id":1,"name":"n"}`:                         event.UserRegistered{UserID: 1, Name: "n"},
		`{"user_id":1,"reason":"r"}`:                       event.UserBanned{UserID: 1, Reason: "r"},
		`{"user_id":1,"changed_fields":[]}`:                event.UserUpdated{UserID: 1},
		`{"photo_id":1,"place_id":0,"tags":[]}`:            event.PhotoTagged{PhotoID: 1},
		`{"photo_id":1,"place_id":0,"type":"t","url":"u"}`: event.PhotoUploaded{PhotoID: 1, Type: "t", URL: "u"},
		`{"photo_id":1,"place_id":0,"url":"u","type":"t"}`: event.MediaProcessing{PhotoID: 1, Type: "t", URL: "u"},
	} {
		if got := encode(t, event.New(p))[0].Value; string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestInvalidPayloadsAreRefusedWithTheFieldNamed(t *testing.T) {
	t.Parallel()
	for want, p := range map[string]event.Payload{
		"review.created: rating is 9, want 1 to 5":  event.ReviewCreated{ReviewID: 1, PlaceID: 1, UserID: 1, Rating: 9},
		"review.updated: new_rating is 0":           event.ReviewUpdated{ReviewID: 1, PlaceID: 1, OldRating: 1},
		"review.deleted: place_id is 0":             event.ReviewDeleted{ReviewID: 1, Rating: 1},
		"review.replied: reply_user_id is -1":       event.ReviewReplied{ReviewID: 1, PlaceID: 1, ReplyUserID: -1},
		"user.registered: name is empty":            event.UserRegistered{UserID: 1, Name: " "},
		"user.registered: name is not valid UTF-8":  event.UserRegistered{UserID: 1, Name: "\xff"},
		"user.updated: changed_fields[1] is not":    event.UserUpdated{UserID: 1, ChangedFields: []string{"name", "email=a@b.kz"}},
		"user.banned: expires_at is 1798761600000":  event.UserBanned{UserID: 1, Reason: "r", ExpiresAt: new(int64(1798761600000))},
		"user.level_changed: new_level is -1":       event.UserLevelChanged{UserID: 1, NewLevel: -1},
		"user.push_token.created: token is empty":   event.UserPushTokenCreated{UserID: 1, Platform: "ios"},
		"photo.uploaded: user_id is 0":              event.PhotoUploaded{PhotoID: 1, UserID: new(int64(0)), Type: "t", URL: "u"},
		"photo.tagged: tags[0] is not valid UTF-8":  event.PhotoTagged{PhotoID: 1, Tags: []string{"\xd2"}},
		"photo.deleted: place_id is -1":             event.PhotoDeleted{PhotoID: 1, PlaceID: -1, Type: "t"},
		"media.processing: url is empty":            event.MediaProcessing{PhotoID: 1, Type: "t"},
		"moderation.rejected: reason is empty":      event.ModerationRejected{PhotoID: 1},
		"moderation.approved: photo_id is 0, want ": event.ModerationApproved{},
	} {
		_, err := event.Encode(t.Context(), p.Spec().Publisher, event.New(p))
		wantError(t, err, want)
	}
}
