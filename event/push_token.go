package event

import (
	"cmp"
	"fmt"
	"log/slog"

	"github.com/kazmaps/eventkit/topics"
)

// UserPushTokenCreated says that a device's push token was registered.
type UserPushTokenCreated struct {
	UserID   int64  `json:"user_id"`
	Token    string `json:"token"`
	Platform string `json:"platform"`
}

// Spec implements [Payload].
func (UserPushTokenCreated) Spec() Spec {
	return Spec{
		Type: topics.UserPushTokenCreated, Version: "1", Publisher: userService, Consumers: []string{notificationService},
		Purpose: "A device's push token was registered; notification upserts it into its push_tokens table.",
	}
}

// AggregateID implements [Payload].
func (p UserPushTokenCreated) AggregateID() string { return aggregate("push_tokens:", p.UserID) }

// Validate checks the payload on write.
func (p UserPushTokenCreated) Validate() error { return pushToken(p).validate() }

// LogValue leaves the token out.
func (p UserPushTokenCreated) LogValue() slog.Value { return pushToken(p).logValue() }

// Format leaves the token out, whatever the verb.
func (p UserPushTokenCreated) Format(f fmt.State, _ rune) { pushToken(p).format(f) }

// UserPushTokenUpdated says that a device's push token was refreshed.
type UserPushTokenUpdated struct {
	UserID   int64  `json:"user_id"`
	Token    string `json:"token"`
	Platform string `json:"platform"`
}

// Spec implements [Payload].
func (UserPushTokenUpdated) Spec() Spec {
	return Spec{
		Type: topics.UserPushTokenUpdated, Version: "1", Publisher: userService, Consumers: []string{notificationService},
		Purpose: "A device's push token was refreshed; notification upserts it into its push_tokens table.",
	}
}

// AggregateID implements [Payload].
func (p UserPushTokenUpdated) AggregateID() string { return aggregate("push_tokens:", p.UserID) }

// Validate checks the payload on write.
func (p UserPushTokenUpdated) Validate() error { return pushToken(p).validate() }

// LogValue leaves the token out.
func (p UserPushTokenUpdated) LogValue() slog.Value { return pushToken(p).logValue() }

// Format leaves the token out, whatever the verb.
func (p UserPushTokenUpdated) Format(f fmt.State, _ rune) { pushToken(p).format(f) }

// UserPushTokenDeleted says that a device's push token was withdrawn.
type UserPushTokenDeleted struct {
	UserID   int64  `json:"user_id"`
	Token    string `json:"token"`
	Platform string `json:"platform"`
}

// Spec implements [Payload].
func (UserPushTokenDeleted) Spec() Spec {
	return Spec{
		Type: topics.UserPushTokenDeleted, Version: "1", Publisher: userService, Consumers: []string{notificationService},
		Purpose: "A device's push token was withdrawn; notification deletes it from its push_tokens table.",
	}
}

// AggregateID implements [Payload].
func (p UserPushTokenDeleted) AggregateID() string { return aggregate("push_tokens:", p.UserID) }

// Validate checks the payload on write.
func (p UserPushTokenDeleted) Validate() error { return pushToken(p).validate() }

// LogValue leaves the token out.
func (p UserPushTokenDeleted) LogValue() slog.Value { return pushToken(p).logValue() }

// Format leaves the token out, whatever the verb.
func (p UserPushTokenDeleted) Format(f fmt.State, _ rune) { pushToken(p).format(f) }

// pushToken is what the three events share. Platform is an open set.
type pushToken struct {
	UserID   int64
	Token    string
	Platform string
}

func (p pushToken) validate() error {
	return cmp.Or(validID("user_id", p.UserID), notBlank("token", p.Token), notBlank("platform", p.Platform))
}

func (p pushToken) logValue() slog.Value {
	return slog.GroupValue(slog.Int64("user_id", p.UserID), slog.String("platform", p.Platform))
}

func (p pushToken) format(f fmt.State) {
	_, _ = fmt.Fprintf(f, "{UserID:%d Token:%s Platform:%s}", p.UserID, hidden, p.Platform)
}
