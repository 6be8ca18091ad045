package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/IBM/sarama"
	"golang.org/x/sync/errgroup"
)

const offsetsTopic = "__consumer_offsets"

// View is what a broker knows of the cluster and of some topics.
type View struct {
	// Brokers maps the id of each live broker to its address.
	Brokers    map[int32]string
	Controller string
	Topics     map[string]Topic
}

// Topic is a topic's layout, or in Err why it has none.
type Topic struct {
	// ID changes when a topic is deleted and created again.
	ID         sarama.Uuid
	Partitions []Partition
	Err        error
}

// Missing reports whether the topic does not exist.
func (t Topic) Missing() bool { return errors.Is(t.Err, sarama.ErrUnknownTopicOrPartition) }

// Partition says where a partition lives.
type Partition struct {
	// Leader is an address, or empty during an election.
	Leader   string
	Epoch    int32
	Replicas []int32
	InSync   int
}

// Metadata asks one broker about topics, without creating them.
func (c *Client) Metadata(ctx context.Context, topics []string) (View, error) {
	response, err := CallAny(ctx, c, (*sarama.Broker).GetMetadata, func() *sarama.MetadataRequest { return metadataRequest(topics) })
	if err != nil {
		return View{}, err
	}
	view := newView(response, topics)
	if len(view.Brokers) == 0 {
		return View{}, sarama.ErrBrokerNotAvailable
	}
	c.mu.Lock()
	c.known = slices.Collect(maps.Values(view.Brokers))
	c.mu.Unlock()
	return view, nil
}

func metadataRequest(topics []string) *sarama.MetadataRequest {
	if len(topics) == 0 {
		topics = []string{offsetsTopic} // no topics would mean all of them
	}
	return &sarama.MetadataRequest{Version: 10, Topics: topics}
}

func newView(response *sarama.MetadataResponse, asked []string) View {
	view := View{Brokers: map[int32]string{}, Topics: make(map[string]Topic, len(asked))}
	for _, b := range response.Brokers {
		view.Brokers[b.ID()] = b.Addr()
	}
	view.Controller = view.Brokers[response.ControllerID]
	for _, name := range asked {
		view.Topics[name] = Topic{Err: sarama.ErrIncompleteResponse}
	}
	for _, t := range response.Topics {
		topic := Topic{ID: t.Uuid, Err: Code(t.Err), Partitions: make([]Partition, len(t.Partitions))}
		for _, p := range t.Partitions {
			if p.ID >= 0 && int(p.ID) < len(topic.Partitions) {
				topic.Partitions[p.ID] = Partition{Leader: view.Brokers[p.Leader], Epoch: p.LeaderEpoch, Replicas: p.Replicas, InSync: len(p.Isr)}
			}
		}
		if topic.Err == nil && len(topic.Partitions) == 0 {
			topic.Err = sarama.ErrLeaderNotAvailable
		}
		view.Topics[t.Name] = topic
	}
	return view
}

// survey asks every live broker about topics, and fails unless all answer.
func (c *Client) survey(ctx context.Context, topics []string) ([]View, error) {
	first, err := c.Metadata(ctx, topics)
	if err != nil || len(first.Brokers) == 1 {
		return []View{first}, err
	}
	addrs := slices.Collect(maps.Values(first.Brokers))
	views := make([]View, len(addrs))
	var group errgroup.Group
	for i, addr := range addrs {
		group.Go(func() error {
			response, err := Call(ctx, c, addr, RequestTimeout, (*sarama.Broker).GetMetadata, metadataRequest(topics))
			if err == nil {
				views[i] = newView(response, topics)
			}
			return err
		})
	}
	return views, group.Wait()
}

// layout returns the partitions of those topics that exist. One broker's
// metadata can lag, but a partition with records is known to its leader, so the
// union of all brokers' views misses none.
func (c *Client) layout(ctx context.Context, topics []string) (map[string][]Partition, error) {
	views, err := c.survey(ctx, topics)
	if err != nil {
		return nil, err
	}
	layout := map[string][]Partition{}
	for _, view := range views {
		for _, name := range topics {
			topic := view.Topics[name]
			if topic.Missing() {
				continue
			}
			if topic.Err != nil {
				return nil, fmt.Errorf("topic %q: %w", name, topic.Err)
			}
			for i, p := range topic.Partitions {
				if i == len(layout[name]) {
					layout[name] = append(layout[name], p)
				} else if p.Epoch > layout[name][i].Epoch {
					layout[name][i] = p
				}
			}
		}
	}
	return layout, nil
}

// Coordinator returns the address of the broker that manages group.
func (c *Client) Coordinator(ctx context.Context, group string) (string, error) {
	response, err := CallAny(ctx, c, (*sarama.Broker).FindCoordinator, func() *sarama.FindCoordinatorRequest {
		return &sarama.FindCoordinatorRequest{Version: 2, CoordinatorKey: group, CoordinatorType: sarama.CoordinatorGroup}
	})
	if err != nil {
		return "", err
	}
	if err := Code(response.Err); err != nil {
		return "", err
	}
	if response.Coordinator == nil {
		return "", sarama.ErrConsumerCoordinatorNotAvailable
	}
	return response.Coordinator.Addr(), nil
}
