package topics_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/topics"
)

func Example() {
	name := topics.Name("booking", "table", "reserved")
	fmt.Println(name)
	fmt.Println(topics.DLQ(topics.Versioned(name, 2)))
	fmt.Println(topics.ValidateNew("table.reserved"))
	// Output:
	// kazmaps.booking.table.reserved
	// kazmaps.booking.table.reserved.v2.dlq
	// topic name "table.reserved" is not kazmaps.<service>.<entity>.<action>[.v2] in lower case
}

func TestValidateFollowsKafkaAndLeavesRoomForDeadLetters(t *testing.T) {
	t.Parallel()
	longest := strings.Repeat("a", 245)
	for name, want := range map[string]string{
		"a": "", "Az09._-": "", longest: "", topics.DLQ(longest): "",
		"": "empty", ".": "reserved", "..": "reserved", "a b": "' '", "a/b": "'/'", "қала": "'қ'", "a\x00": `'\x00'`,
		longest + "a": "246 bytes", topics.DLQ(longest + "a"): "250 bytes",
	} {
		if err := topics.Validate(name); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("Validate(%q) = %v, want %q", name, err, want)
		}
	}
}

func TestNewNamesTakeTheFullForm(t *testing.T) {
	t.Parallel()
	for name, valid := range map[string]bool{
		"kazmaps.user.push_token.created": true, "kazmaps.a.b.c.v2": true, "kazmaps.a.b.c.v10": true,
		"review.created": false, "kazmaps.a.b": false, "kazmaps.a.b.c.d": false, "kazmaps.a.b.c.v1": false,
		"kazmaps.A.b.c": false, "kazmaps.a..c": false, "kazmaps.a.b.dlq": false, "kazmaps.a.b.c\n": false,
	} {
		if err := topics.ValidateNew(name); (err == nil) != valid {
			t.Errorf("ValidateNew(%q) = %v, want valid: %t", name, err, valid)
		}
	}
}

func TestNamesCollideOnDotAgainstUnderscore(t *testing.T) {
	t.Parallel()
	if !topics.Collide("a.b_c", "a_b.c") || topics.Collide("a.b", "a.b") || topics.Collide("a.b", "a-b") {
		t.Error("only names that differ in nothing but '.' against '_' collide")
	}
}
