package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Lifetimes returns how long each topic that exists may keep a record, or -1 for no limit. That is
// more than its retention, since a broker deletes a segment only when all of it is that old.
func (c *Client) Lifetimes(ctx context.Context, topics []string) (map[string]time.Duration, error) {
	if len(topics) == 0 {
		return nil, nil
	}
	described, err := c.admin.DescribeTopicConfigs(ctx, topics...)
	if err != nil {
		return nil, fmt.Errorf("reading the topics' configs: %w", err)
	}
	lifetimes := map[string]time.Duration{}
	for _, topic := range described {
		if errors.Is(topic.Err, kerr.UnknownTopicOrPartition) {
			continue
		}
		if topic.Err != nil {
			return nil, fmt.Errorf("reading the configs of topic %q: %w", topic.Name, topic.Err)
		}
		configs := map[string]string{}
		for _, config := range topic.Configs {
			configs[config.Key] = config.MaybeValue()
		}
		lifetimes[topic.Name] = lifetime(configs)
	}
	return lifetimes, nil
}

func lifetime(configs map[string]string) time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	retention, err := strconv.ParseInt(configs[string(Retention)], 10, 64)
	segment, _ := strconv.ParseInt(configs["segment.ms"], 10, 64) // not every service has it
	onlyCompacted := strings.TrimSpace(configs["cleanup.policy"]) == "compact"
	if err != nil || retention < 0 || onlyCompacted || max(retention, segment) > century.Milliseconds() {
		return -1
	}
	return time.Duration(retention+segment) * time.Millisecond
}
