package decide

import (
	"testing"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/park"
)

func TestAMarkDoesNotCoverEventsParkedAfterAFailover(t *testing.T) {
	now := time.Now()
	m := Marks{"t": {Seq: 100, At: now}}
	for stamp, want := range map[park.Stamp]bool{
		{Seq: 100, At: now}: false, {}: true,
		{Seq: 7, At: now.Add(time.Second)}:  true, // the sequence went back
		{Seq: 101, At: now.Add(-time.Hour)}: true, // the clock did
	} {
		if _, open := m.awaited([]string{"t"}, stamp); open != want {
			t.Errorf("%v: the topic is open: %t, want %t", stamp, open, want)
		}
	}
}
