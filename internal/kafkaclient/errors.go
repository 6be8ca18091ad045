package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/retry"
)

// backoff has a low ceiling, so that work resumes soon after an outage.
var backoff = retry.Policy{Initial: 20 * time.Millisecond, Max: time.Second}

const (
	// quietFor is how long a broker may be slow or away before that counts as an outage.
	quietFor = 2 * time.Second
	// queryPatience rides out an election, yet tells a caller soon of an outage.
	queryPatience = 10 * time.Second
	adminPatience = time.Minute
)

func isAny(err error, targets ...error) bool {
	return err != nil && slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// final reports whether asking again would get the same refusal.
func final(err error) bool {
	code, ok := errors.AsType[*kerr.Error](err)
	return ok && !code.Retriable && !isAny(code, kerr.UnknownServerError, kerr.RebalanceInProgress, kerr.IllegalGeneration)
}

// explained adds the broker's own message to its error, if it sent one.
func explained(err error, message string) error {
	if err == nil || message == "" {
		return err
	}
	return fmt.Errorf("%w (%s)", err, message)
}

func inPartition(topic string, id int32, err error) error {
	return fmt.Errorf("topic %q partition %d: %w", topic, id, err)
}

// persist calls try until it works, is refused for good, or patience has run out.
func persist[T any](ctx context.Context, patience time.Duration, try func() (T, error)) (T, error) {
	deadline := time.Now().Add(patience)
	for failures := 1; ; failures++ {
		result, err := try()
		if errors.Is(err, kgo.ErrClientClosed) {
			return result, ErrClosed
		}
		if err == nil || ctx.Err() != nil || final(err) || time.Now().After(deadline) {
			return result, err
		}
		if !retry.Sleep(ctx, backoff.Delay(failures)) {
			return result, fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

// await is persist for a try with no result.
func await(ctx context.Context, patience time.Duration, try func() error) error {
	_, err := persist(ctx, patience, func() (struct{}, error) { return struct{}{}, try() })
	return err
}
