package display

import (
	"strings"
	"testing"
	"time"
)

func TestFormats(t *testing.T) {
	t.Parallel()
	for _, c := range [][2]string{
		{Line("қате \x1b[2J\n\x7f\u009b\x9b\u202e\u2028"), `қате \x1b[2J\n\x7f\u009b\x9b\u202e\u2028`},
		{Lines("a\r\n\tb"), "a\\r\n    b"},
		{Brief("first\nsecond"), "first…"},
		{Brief("x" + strings.Repeat("қ", 200)), "x" + strings.Repeat("қ", 99) + "…"},
		{Age(-time.Second) + " " + Age(200*time.Second) + " " + Age(125*time.Minute) + " " + Age(51*time.Hour), "0s 3m20s 2h5m 2d3h"},
		{Number(999) + " " + Number(1234567) + " " + Number(-123456), "999 1,234,567 -123,456"},
		{Count(1, "row") + ", " + Count(0, "row"), "1 row, 0 rows"},
		{Time(time.Time{}) + Time(time.Unix(0, 0).In(time.FixedZone("", 5*3600))), "1970-01-01T00:00:00Z"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
