package contract

import (
	"strings"
	"testing"
)

func TestEntitiesAreSingularAndActionsPast(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		"review.created": "", "address.level_changed": "", "status.set": "", "invoice.paid.v2": "", "sms.resent": "", "user.logged_in": "",
		"reviews.created": "singular", "push_tokens.created": "singular", "review.create": "past tense", "review.creating": "past tense",
		"review.created_test": "test topic", "review.created-local": "test topic",
	} {
		if err := checkTopicName("kazmaps.s." + name); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}
