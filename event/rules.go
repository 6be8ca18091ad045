package event

import (
	"fmt"
	"strconv"
	"strings"
)

// The services of the KazMaps catalog.
const (
	userService         = "user"
	reviewService       = "review"
	mediaService        = "media"
	moderationService   = "moderation"
	notificationService = "notification"
)

func aggregate(prefix string, id int64) string {
	return string(strconv.AppendInt(append(make([]byte, 0, 32), prefix...), id, 10))
}

// The rules below never quote text, which may be a secret.

func validID(field string, id int64) error {
	if id <= 0 {
		return fmt.Errorf("%s is %d, want a positive id", field, id)
	}
	return nil
}

func optionalID(field string, id *int64) error {
	if id == nil {
		return nil
	}
	return validID(field, *id)
}

func notNegative[N int | int64](field string, n N) error {
	if n < 0 {
		return fmt.Errorf("%s is %d, want 0 or more", field, n)
	}
	return nil
}

func validRating(field string, rating int) error {
	if rating < 1 || rating > 5 {
		return fmt.Errorf("%s is %d, want 1 to 5", field, rating)
	}
	return nil
}

func notBlank(field, text string) error {
	if strings.TrimSpace(text) == "" {
		return fmt.Errorf("%s is empty", field)
	}
	return nil
}
