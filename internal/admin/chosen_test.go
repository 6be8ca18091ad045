package admin

import (
	"reflect"
	"testing"
	"time"
)

func TestWhatIsChosenSurvivesItsTextAndNoPartOfThatPasses(t *testing.T) {
	t.Parallel()
	c := Chosen{at: time.UnixMicro(1_790_000_000_123_456), seqs: spansOf([]int64{1, 2, 3, 7, 1 << 40, 1<<40 + 1})}
	text := c.String()
	if got, err := ParseChosen(text); err != nil || !reflect.DeepEqual(got, c) || got.Len() != 6 {
		t.Fatalf("got %+v, %v", got, err)
	}
	for end := range text {
		if _, err := ParseChosen(text[:end]); err == nil {
			t.Errorf("%q passes for %q", text[:end], text)
		}
	}
}
