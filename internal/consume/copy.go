package consume

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/deadletter"
)

const (
	copyInterval = time.Second
	copyPage     = 16
	// copyLease outlasts a try, so that replicas do not both send a letter.
	copyLease = brokerTimeout + 5*time.Second
	copyRetry = 2 * time.Second
)

// copyDeadLetters sends each dead letter to its dead-letter topic, until it is there.
func (s *session) copyDeadLetters(ctx context.Context) {
	if s.broker == nil {
		return // another replica of the group may have one
	}
	tracker := retry.NewOutage(s.telemetry.logger, "inbox: copying dead letters to the broker")
	for {
		letters, err := s.store.TakeUncopied(ctx, copyPage, copyLease)
		s.database.Observe(ctx, err)
		var wg sync.WaitGroup
		errs := make([]error, len(letters))
		for i, letter := range letters {
			wg.Go(func() { errs[i] = s.copyLetter(ctx, letter) })
		}
		wg.Wait()
		if len(letters) > 0 {
			tracker.Observe(ctx, errors.Join(errs...))
		}
		if len(letters) == copyPage {
			s.copyNow.ring()
		}
		if !s.copyNow.wait(ctx, copyInterval) {
			return
		}
	}
}

func (s *session) copyLetter(ctx context.Context, letter park.Uncopied) error {
	sendCtx, cancelSend := context.WithTimeout(ctx, brokerTimeout)
	defer cancelSend()
	err := deadletter.Copy(sendCtx, s.broker, letter.Letter)
	recordCtx, cancel := lingering(ctx)
	defer cancel()
	if err != nil {
		s.database.Observe(ctx, s.store.CopyLater(recordCtx, letter, copyRetry))
		return err
	}
	s.database.Observe(ctx, s.store.Copied(recordCtx, letter))
	return nil
}
