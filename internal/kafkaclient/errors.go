package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/kazmaps/eventkit/internal/retry"
)

// Code turns a response's error code into an error, nil for success.
func Code(code sarama.KError) error {
	if code == sarama.ErrNoError {
		return nil
	}
	return code
}

// Explained is Code with the broker's own message, if it sent one.
func Explained(code sarama.KError, message *string) error {
	if code == sarama.ErrNoError || message == nil || *message == "" {
		return Code(code)
	}
	return fmt.Errorf("%w (%s)", code, *message)
}

// Backoff is the pause after the given number of failures in a row. Its ceiling
// is low, so that work resumes soon after an outage.
func Backoff(failures int) time.Duration {
	return min(time.Second, 20*time.Millisecond<<min(max(failures-1, 0), 6))
}

// final reports whether asking again would get the same refusal.
func final(err error) bool {
	code, ok := errors.AsType[sarama.KError](err)
	if !ok {
		return errors.Is(err, ErrClosed)
	}
	switch code {
	case sarama.ErrTopicAuthorizationFailed, sarama.ErrGroupAuthorizationFailed, sarama.ErrClusterAuthorizationFailed,
		sarama.ErrSASLAuthenticationFailed, sarama.ErrInvalidTopic, sarama.ErrInvalidGroupId, sarama.ErrInvalidPartitions,
		sarama.ErrInvalidReplicationFactor, sarama.ErrInvalidReplicaAssignment, sarama.ErrInvalidConfig,
		sarama.ErrInvalidRequest, sarama.ErrPolicyViolation, sarama.ErrUnsupportedVersion:
		return true
	default:
		return false
	}
}

const (
	// queryPatience rides out an election, yet tells a caller soon of an outage.
	queryPatience = 10 * time.Second
	adminPatience = time.Minute
)

// persist calls try until it works, is refused for good, or patience has run out.
func persist[T any](ctx context.Context, patience time.Duration, try func() (T, error)) (T, error) {
	deadline := time.Now().Add(patience)
	for failures := 1; ; failures++ {
		result, err := try()
		if err == nil || ctx.Err() != nil || final(err) || time.Now().After(deadline) {
			return result, err
		}
		if !retry.Sleep(ctx, Backoff(failures)) {
			return result, fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}
