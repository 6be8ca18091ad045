package consume

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/execute"
	"github.com/kazmaps/eventkit/internal/consume/intake"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/deadletter"
)

const (
	copyInterval = time.Second
	copyPage     = 16
	// copyLease outlasts a try, so that replicas do not both send a letter.
	copyLease = intake.BrokerTimeout + 5*time.Second
	// copyRetry is how long a letter that failed waits, which sends it behind the others of its topic.
	copyRetry = 2 * time.Second
)

// copyBackoff spaces the tries at a topic that takes no letter.
var copyBackoff = retry.Policy{Initial: 2 * time.Second, Max: 15 * time.Second}

// copier sends each dead letter to its dead-letter topic, until it is there.
type copier struct {
	store  *inboxdb.Store
	broker Broker
	// more is woken while there may be letters to send.
	more    retry.Signal
	failing map[string]*copyFailure // by topic
}

type copyFailure struct {
	err       error
	rounds    int
	notBefore time.Time
}

func (r *replica) copyDeadLetters(ctx context.Context) {
	if r.broker == nil {
		return // another replica of the group may have one
	}
	c := copier{r.engine.store, r.broker, r.engine.telemetry.Deaths, map[string]*copyFailure{}}
	r.every(ctx, copyInterval, c.more, func() {
		errs := []error{c.round(ctx)}
		for _, topic := range slices.Sorted(maps.Keys(c.failing)) {
			errs = append(errs, c.failing[topic].err)
		}
		r.heartbeat.copying.Observe(ctx, errors.Join(errs...))
	})
}

// round returns an error if it could not take any letters. It notes those of sending by topic.
func (c copier) round(ctx context.Context) error {
	var resting []string
	limit := copyPage
	for topic, f := range c.failing {
		switch {
		case time.Now().Before(f.notBefore):
			resting = append(resting, topic)
		case time.Since(f.notBefore) > copyLease:
			delete(c.failing, topic) // its letters are gone
		default:
			limit = 1 // one letter is enough to tell
		}
	}
	letters, err := c.store.TakeUncopied(ctx, limit, copyLease, resting)
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	errs := make([]error, len(letters))
	for i, letter := range letters {
		wg.Go(func() { errs[i] = c.send(ctx, letter) })
	}
	wg.Wait()
	// A topic that has taken any letter is well: the others failed for reasons of their own.
	failed := map[string]error{}
	for i, letter := range letters {
		if earlier, seen := failed[letter.Record.Topic]; !seen || earlier != nil {
			failed[letter.Record.Topic] = errs[i]
		}
	}
	for topic, err := range failed {
		if err == nil {
			delete(c.failing, topic)
			continue
		}
		f := &copyFailure{err: err, rounds: 1}
		if earlier := c.failing[topic]; earlier != nil {
			f.rounds += earlier.rounds
		}
		f.notBefore = time.Now().Add(copyBackoff.Delay(f.rounds))
		c.failing[topic] = f
	}
	if len(letters) == limit {
		c.more.Wake()
	}
	return nil
}

func (c copier) send(ctx context.Context, letter inboxdb.Uncopied) error {
	sendCtx, cancelSend := context.WithTimeout(ctx, intake.BrokerTimeout)
	defer cancelSend()
	err := deadletter.Copy(sendCtx, c.broker, letter.Letter)
	recordCtx, cancel := retry.Outlasting(ctx, execute.Grace)
	defer cancel()
	if err != nil {
		return errors.Join(err, c.store.CopyLater(recordCtx, letter, copyRetry))
	}
	return c.store.Copied(recordCtx, letter)
}
