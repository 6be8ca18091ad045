package retry_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
)

func TestAnOutageIsAFewLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		tracker := retry.NewOutage(slog.New(slog.NewTextHandler(&log, nil)), "reading")
		down := errors.New("down")
		for range 7000 {
			tracker.Observe(t.Context(), down)
			retry.Sleep(t.Context(), 10*time.Millisecond)
		}
		if !errors.Is(tracker.Err(), down) {
			t.Errorf("during the outage, Err is %v", tracker.Err())
		}
		tracker.Observe(t.Context(), nil)
		tracker.Observe(t.Context(), nil)
		failed, recovered := strings.Count(log.String(), "reading failed"), strings.Count(log.String(), "works again")
		if failed != 3 || recovered != 1 || tracker.Err() != nil {
			t.Errorf("70 s of failures left Err %v and this log:\n%s", tracker.Err(), &log)
		}
	})
}
