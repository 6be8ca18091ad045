package kafkaclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/IBM/sarama"
)

// adminTimeout is how long the controller may take over one request.
const adminTimeout = 20 * time.Second

func callController[Request, Response any](ctx context.Context, c *Client,
	send func(*sarama.Broker, Request) (Response, error), request Request,
) (response Response, err error) {
	view, err := c.Metadata(ctx, nil)
	if err != nil {
		return response, err
	}
	if view.Controller == "" {
		return response, sarama.ErrNotController
	}
	return Call(ctx, c, view.Controller, adminTimeout+RequestTimeout, send, request)
}

// describe fills in the configs of existing, as far as it can.
func (c *Client) describe(ctx context.Context, existing map[string]actual) error {
	if len(existing) == 0 {
		return nil
	}
	response, err := CallAny(ctx, c, (*sarama.Broker).DescribeConfigs, func() *sarama.DescribeConfigsRequest {
		request := &sarama.DescribeConfigsRequest{Version: 2}
		for name := range existing {
			request.Resources = append(request.Resources, &sarama.ConfigResource{
				Type: sarama.TopicResource, Name: name, ConfigNames: []string{string(Retention), string(MessageBytes), string(MinInSync)},
			})
		}
		return request
	})
	if err != nil {
		return err
	}
	for _, resource := range response.Resources {
		if refusal := Code(sarama.KError(resource.ErrorCode)); refusal != nil {
			err = fmt.Errorf("reading the configs of topic %q: %w", resource.Name, refusal)
		}
		for _, entry := range resource.Configs {
			value, notNumber := strconv.ParseInt(entry.Value, 10, 64)
			if topic, asked := existing[resource.Name]; asked && notNumber == nil {
				topic.configs[Setting(entry.Name)] = value
			}
		}
	}
	return err
}

func number(n int64) *string { return new(strconv.FormatInt(n, 10)) }

// create makes topics and waits until they can be used. One that somebody else
// made meanwhile counts as made.
func (c *Client) create(ctx context.Context, missing []Change) (made []Change, err error) {
	err = c.await(ctx, func() error {
		request := &sarama.CreateTopicsRequest{Version: 4, Timeout: adminTimeout, TopicDetails: map[string]*sarama.TopicDetail{}}
		for _, change := range missing {
			t := change.target
			configs := map[string]*string{string(Retention): number(t.retention), string(MinInSync): number(minInSync(t.replicas))}
			if t.messageBytes > 0 {
				configs[string(MessageBytes)] = number(t.messageBytes)
			}
			request.TopicDetails[t.name] = &sarama.TopicDetail{
				NumPartitions: int32(t.partitions), ReplicationFactor: int16(t.replicas), //nolint:gosec // validated
				ConfigEntries: configs,
			}
		}
		response, err := callController(ctx, c, (*sarama.Broker).CreateTopics, request)
		if err != nil {
			return err
		}
		missing = slices.DeleteFunc(missing, func(change Change) bool {
			result := cmp.Or(response.TopicErrors[change.Topic], &sarama.TopicError{Err: sarama.ErrUnknown})
			if result.Err == sarama.ErrNoError || result.Err == sarama.ErrTopicAlreadyExists {
				made = append(made, change)
				return true
			}
			err = cmp.Or(err, fmt.Errorf("creating topic %q: %w", change.Topic, Explained(result.Err, result.ErrMsg)))
			return false
		})
		return err
	})
	if err != nil {
		return made, err
	}
	names := make([]string, len(made))
	for i, change := range made {
		names[i] = change.Topic
	}
	return made, c.awaitUsable(ctx, names)
}

// mend makes one change to a topic, and waits until the cluster shows it.
func (c *Client) mend(ctx context.Context, change Change) error {
	return c.await(ctx, func() error {
		view, err := c.Metadata(ctx, []string{change.Topic})
		if err != nil {
			return err
		}
		topic := view.Topics[change.Topic]
		if topic.Err != nil {
			return topic.Err
		}
		switch change.Setting {
		case Partitions:
			return c.addPartitions(ctx, change, topic)
		case Replication:
			return c.addReplicas(ctx, change, topic, slices.Sorted(maps.Keys(view.Brokers)))
		default:
			return c.setConfig(ctx, change, topic)
		}
	})
}

var errPending = errors.New("the change was accepted and has not finished")

func (c *Client) addPartitions(ctx context.Context, change Change, topic Topic) error {
	if int64(len(topic.Partitions)) >= change.Want {
		return nil
	}
	response, err := callController(ctx, c, (*sarama.Broker).CreatePartitions, &sarama.CreatePartitionsRequest{
		Version: 1, Timeout: adminTimeout,
		TopicPartitions: map[string]*sarama.TopicPartition{change.Topic: {Count: int32(change.Want)}}, //nolint:gosec // validated
	})
	if err != nil {
		return err
	}
	// The count is invalid when the controller has the partitions already.
	if result := response.TopicPartitionErrors[change.Topic]; result != nil && result.Err != sarama.ErrInvalidPartitions {
		err = Explained(result.Err, result.ErrMsg)
	}
	return cmp.Or(err, errPending)
}

// addReplicas keeps each partition's replicas and adds the brokers that have the
// fewest of this topic's.
func (c *Client) addReplicas(ctx context.Context, change Change, topic Topic, brokers []int32) error {
	load := map[int32]int{}
	for _, p := range topic.Partitions {
		for _, broker := range p.Replicas {
			load[broker]++
		}
	}
	request := &sarama.AlterPartitionReassignmentsRequest{TimeoutMs: Millis(adminTimeout)}
	short := false
	for id, p := range topic.Partitions {
		slices.SortStableFunc(brokers, func(a, b int32) int { return load[a] - load[b] })
		replicas := slices.Clone(p.Replicas)
		for _, broker := range brokers {
			if int64(len(replicas)) < change.Want && !slices.Contains(replicas, broker) {
				replicas = append(replicas, broker)
				load[broker]++
			}
		}
		if int64(len(p.Replicas)) < change.Want {
			request.AddBlock(change.Topic, int32(id), replicas)
			short = true
		}
	}
	if !short {
		return nil
	}
	response, err := callController(ctx, c, (*sarama.Broker).AlterPartitionReassignments, request)
	if err != nil {
		return err
	}
	return cmp.Or(Explained(response.ErrorCode, response.ErrorMessage), errPending)
}

func (c *Client) setConfig(ctx context.Context, change Change, topic Topic) error {
	now := actual{configs: map[Setting]int64{}}
	if err := c.describe(ctx, map[string]actual{change.Topic: now}); err != nil || now.configs[change.Setting] == change.Want {
		return err
	}
	lagging := func(p Partition) bool { return int64(p.InSync) < change.Want }
	if change.Setting == MinInSync && slices.ContainsFunc(topic.Partitions, lagging) {
		return errors.New("too few replicas are in sync, so writes would stop: apply again when they have caught up")
	}
	response, err := callController(ctx, c, (*sarama.Broker).IncrementalAlterConfigs, &sarama.IncrementalAlterConfigsRequest{
		Resources: []*sarama.IncrementalAlterConfigsResource{{
			Type: sarama.TopicResource, Name: change.Topic,
			ConfigEntries: map[string]sarama.IncrementalAlterConfigsEntry{
				string(change.Setting): {Operation: sarama.IncrementalAlterConfigsOperationSet, Value: number(change.Want)},
			},
		}},
	})
	if err != nil {
		return err
	}
	for _, result := range response.Resources {
		err = Explained(sarama.KError(result.ErrorCode), &result.ErrorMsg)
	}
	return cmp.Or(err, errPending)
}
