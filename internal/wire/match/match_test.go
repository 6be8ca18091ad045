package match_test

import (
	"testing"

	"github.com/kazmaps/eventkit/internal/wire/match"
)

func TestAFieldMatchesByItsExactValue(t *testing.T) {
	t.Parallel()
	const payload = `{"user_id": 4242, "ref": 9007199254740993, "count": 5.0, "banned": true, "zip": "007", "none": null,
		"author": {"Email": "a\u0040example.com"}, "tags": ["x=y", {"id": 1}], "note": "user_id", "n": 1, "n": 2, "cut": "off`
	for text, want := range map[string]bool{
		"user_id=4242": true, "user_id=424": false, "id=4242": false, "user_id=04242": false, "user_id=user_id": false,
		"ref=9007199254740993": true, "ref=9007199254740992": false, "count=5": true, "banned=true": true,
		"zip=007": true, "zip=7": false, "none=null": false,
		"email=a@example.com": true, "author.email=a@example.com": true, "tags.email=a@example.com": false, "email=A@example.com": false,
		"tags=x=y": true, "tags.id=1": true, "n=1": true, "n=2": true,
	} {
		f, err := match.Parse(text)
		if got := match.Any([]match.Field{f}, []byte(payload)); err != nil || got != want {
			t.Errorf("%s: got %t, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "user_id", "user_id=", "=4242"} {
		if _, err := match.Parse(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
