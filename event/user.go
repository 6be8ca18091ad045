package event

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"unicode"

	"github.com/kazmaps/eventkit/topics"
)

// UserRegistered says that registration is complete and the user can log in.
// Email and Phone may be set in the clear: they are masked whenever the payload
// is marshalled.
type UserRegistered struct {
	UserID int64   `json:"user_id"`
	Name   string  `json:"name"`
	Email  *string `json:"email,omitempty"`
	Phone  *string `json:"phone,omitempty"`
}

// Spec implements [Payload].
func (UserRegistered) Spec() Spec {
	return Spec{
		Type: topics.UserRegistered, Version: "1", Publisher: userService,
		Purpose: "Registration is complete and the user can log in. Email and phone are masked.",
	}
}

// AggregateID implements [Payload].
func (p UserRegistered) AggregateID() string { return aggregate("user:", p.UserID) }

// Validate checks the payload on write.
func (p UserRegistered) Validate() error {
	return cmp.Or(validID("user_id", p.UserID), notBlank("name", p.Name))
}

// maskedUser has none of UserRegistered's methods.
type maskedUser UserRegistered

func (p UserRegistered) masked() maskedUser {
	if p.Email != nil {
		p.Email = new(MaskEmail(*p.Email))
	}
	if p.Phone != nil {
		p.Phone = new(MaskPhone(*p.Phone))
	}
	return maskedUser(p)
}

// MarshalJSON masks Email and Phone.
func (p UserRegistered) MarshalJSON() ([]byte, error) { return json.Marshal(p.masked()) }

// LogValue logs the user's id alone.
func (p UserRegistered) LogValue() slog.Value {
	return slog.GroupValue(slog.Int64("user_id", p.UserID))
}

// UserUpdated says that a user's profile changed.
type UserUpdated struct {
	UserID int64 `json:"user_id"`
	// ChangedFields holds names, never values.
	ChangedFields []string `json:"changed_fields"`
}

// Spec implements [Payload].
func (UserUpdated) Spec() Spec {
	return Spec{
		Type: topics.UserUpdated, Version: "1", Publisher: userService,
		Purpose: "The user's profile changed. It names the fields, never their values.",
	}
}

// AggregateID implements [Payload].
func (p UserUpdated) AggregateID() string { return aggregate("user:", p.UserID) }

// Validate checks the payload on write.
func (p UserUpdated) Validate() error {
	return cmp.Or(validID("user_id", p.UserID), fieldNames("changed_fields", p.ChangedFields))
}

// fieldNames catches the usual ways in which a value slips in: "email=a@b.kz".
func fieldNames(field string, names []string) error {
	for i, name := range names {
		if !strings.ContainsFunc(name, unicode.IsLetter) || strings.ContainsFunc(name, notInFieldName) {
			return fmt.Errorf("%s[%d] is not a field's name: want letters, digits, '_', '-' and '.', and never a value", field, i)
		}
	}
	return nil
}

func notInFieldName(r rune) bool { return notInDomain(r) && r != '_' }

// UserBanned says that an admin banned a user.
type UserBanned struct {
	UserID int64  `json:"user_id"`
	Reason string `json:"reason"`
	// ExpiresAt is in Unix seconds, and nil for a permanent ban.
	ExpiresAt *int64 `json:"expires_at,omitempty"`
}

// Spec implements [Payload].
func (UserBanned) Spec() Spec {
	return Spec{
		Type: topics.UserBanned, Version: "1", Publisher: userService, Retention: topics.Sensitive,
		Purpose: "An admin banned the user, and other services must stop acting for them. With no expires_at (Unix seconds), the ban is permanent.",
	}
}

// AggregateID implements [Payload].
func (p UserBanned) AggregateID() string { return aggregate("user:", p.UserID) }

// Validate checks the payload on write.
func (p UserBanned) Validate() error {
	return cmp.Or(
		validID("user_id", p.UserID),
		notBlank("reason", p.Reason),
		unixSeconds("expires_at", p.ExpiresAt),
	)
}

// unixSeconds catches a zero time, and milliseconds.
func unixSeconds(field string, t *int64) error {
	const endOfYear9999 = 253402300799
	if t != nil && (*t <= 0 || *t > endOfYear9999) {
		return fmt.Errorf("%s is %d, want a time in Unix seconds, or none", field, *t)
	}
	return nil
}

// UserUnbanned says that a user's ban was lifted.
type UserUnbanned struct {
	UserID int64 `json:"user_id"`
}

// Spec implements [Payload].
func (UserUnbanned) Spec() Spec {
	return Spec{
		Type: topics.UserUnbanned, Version: "1", Publisher: userService, Retention: topics.Sensitive,
		Purpose: "The user's ban was lifted.",
	}
}

// AggregateID implements [Payload].
func (p UserUnbanned) AggregateID() string { return aggregate("user:", p.UserID) }

// Validate checks the payload on write.
func (p UserUnbanned) Validate() error { return validID("user_id", p.UserID) }

// UserLevelChanged says that a user's gamification level changed.
type UserLevelChanged struct {
	UserID   int64 `json:"user_id"`
	OldLevel int   `json:"old_level"`
	NewLevel int   `json:"new_level"`
}

// Spec implements [Payload].
func (UserLevelChanged) Spec() Spec {
	return Spec{
		Type: topics.UserLevelChanged, Version: "1", Publisher: userService, Consumers: []string{notificationService},
		Purpose: "The user's gamification level changed; notification congratulates them.",
	}
}

// AggregateID implements [Payload].
func (p UserLevelChanged) AggregateID() string { return aggregate("user:", p.UserID) }

// Validate checks the payload on write.
func (p UserLevelChanged) Validate() error {
	return cmp.Or(
		validID("user_id", p.UserID),
		notNegative("old_level", p.OldLevel),
		notNegative("new_level", p.NewLevel),
	)
}
