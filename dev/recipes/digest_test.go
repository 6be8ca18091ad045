package recipes

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

type DigestDue struct {
	Day string `json:"day"`
}

func (DigestDue) Spec() event.Spec      { return event.Spec{Type: "digest.due", Publisher: "shop"} }
func (d DigestDue) AggregateID() string { return "digest:" + d.Day }

func TestADigestComesEachDayAlsoAfterOneHasFailed(t *testing.T) {
	s, broker := withOwnClock(t)
	var days atomic.Int64
	mailDigest := func(context.Context, event.Event[DigestDue]) error {
		if days.Add(1) == 1 {
			return dlq.Permanent(errors.New("no template"))
		}
		return nil
	}

	inbox.HandleJob(s.Consumer, mailDigest)
	err := s.Outbox.Every("digest", "0 9 * * *", time.UTC, func(at time.Time) event.Any {
		return event.New(DigestDue{Day: at.Format(time.DateOnly)})
	})

	testenv.Check(t, err)
	broker.Run(s.Consumer)
	broker.Advance(3 * 24 * time.Hour) // a fourth comes if nine strikes during the test
	if dead := broker.DeadLetters(); days.Load() < 3 || len(dead) != 1 {
		t.Errorf("three days had %d digests, and the dead letters %v", days.Load(), dead)
	}
}
