package kafkaclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// describe fills in the configs of existing, as far as it can.
func (c *Client) describe(ctx context.Context, existing map[string]actual) error {
	described, err := c.admin.DescribeTopicConfigs(ctx, slices.Collect(maps.Keys(existing))...)
	for _, topic := range described {
		if topic.Err != nil {
			err = fmt.Errorf("reading the configs of topic %q: %w", topic.Name, topic.Err)
		}
		for _, config := range topic.Configs {
			if value, notNumber := strconv.ParseInt(config.MaybeValue(), 10, 64); notNumber == nil {
				existing[topic.Name].configs[Setting(config.Key)] = value
			}
		}
	}
	return err
}

func number(n int64) *string { return new(strconv.FormatInt(n, 10)) }

// mend makes one change to a topic, and waits until the cluster shows it.
func (c *Client) mend(ctx context.Context, change Change) error {
	return await(ctx, adminPatience, func() error {
		view, err := metadata(ctx, c.kgo, []string{change.Topic})
		topic := view.topics[change.Topic]
		switch {
		case err != nil || topic.err != nil:
			return cmp.Or(err, topic.err)
		case change.Setting == Partitions:
			return c.addPartitions(ctx, change, topic)
		case change.Setting == Replication:
			return c.addReplicas(ctx, change, topic, slices.Sorted(slices.Values(view.brokers)))
		}
		return c.setConfig(ctx, change, topic)
	})
}

var errPending = errors.New("the change was accepted and has not finished")

func (c *Client) addPartitions(ctx context.Context, change Change, topic layout) error {
	if int64(len(topic.partitions)) >= change.Want {
		return nil
	}
	results, err := c.admin.UpdatePartitions(ctx, int(change.Want), change.Topic)
	// The count is invalid when the controller has the partitions already.
	if result := results[change.Topic]; err == nil && !errors.Is(result.Err, kerr.InvalidPartitions) {
		err = explained(result.Err, result.ErrMessage)
	}
	return cmp.Or(err, errPending)
}

// addReplicas keeps each partition's replicas and adds the brokers that have the
// fewest of this topic's.
func (c *Client) addReplicas(ctx context.Context, change Change, topic layout, brokers []int32) error {
	load := map[int32]int{}
	for _, p := range topic.partitions {
		for _, broker := range p.Replicas {
			load[broker]++
		}
	}
	var request kadm.AlterPartitionAssignmentsReq
	for _, p := range topic.partitions {
		slices.SortStableFunc(brokers, func(a, b int32) int { return load[a] - load[b] })
		replicas := slices.Clone(p.Replicas)
		for _, broker := range brokers {
			if int64(len(replicas)) < change.Want && !slices.Contains(replicas, broker) {
				replicas = append(replicas, broker)
				load[broker]++
			}
		}
		if int64(len(p.Replicas)) < change.Want {
			request.Assign(change.Topic, p.Partition, replicas)
		}
	}
	if len(request) == 0 {
		return nil
	}
	results, err := c.admin.AlterPartitionAssignments(ctx, request)
	return cmp.Or(err, results.Error(), errPending)
}

func (c *Client) setConfig(ctx context.Context, change Change, topic layout) error {
	now := actual{configs: map[Setting]int64{}}
	if err := c.describe(ctx, map[string]actual{change.Topic: now}); err != nil || now.configs[change.Setting] == change.Want {
		return err
	}
	lagging := func(p kmsg.MetadataResponseTopicPartition) bool { return int64(len(p.ISR)) < change.Want }
	if change.Setting == MinInSync && slices.ContainsFunc(topic.partitions, lagging) {
		return errors.New("too few replicas are in sync, so writes would stop: apply again when they have caught up")
	}
	results, err := c.admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: string(change.Setting), Value: number(change.Want)}}, change.Topic)
	for _, result := range results {
		err = cmp.Or(err, explained(result.Err, result.ErrMessage))
	}
	return cmp.Or(err, errPending)
}
