package route

import (
	"context"
	"fmt"
	"slices"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Resolve is Expand with a broker's topics, for which it asks only if there is a pattern.
func Resolve(ctx context.Context, broker transport.TopicLister, names []string) ([]string, error) {
	if !slices.ContainsFunc(names, IsPattern) {
		return Expand(names, nil), nil
	}
	existing, err := broker.Topics(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing topics: %w", err)
	}
	return Expand(names, existing), nil
}
