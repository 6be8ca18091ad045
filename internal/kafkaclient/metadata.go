package kafkaclient

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// view is what a broker knows of the cluster and of some topics.
type view struct {
	brokers   []int32 // the live ones
	addresses []string
	topics    map[string]layout
}

// layout is where a topic's partitions live, or in err why it has none.
type layout struct {
	id         topicID
	partitions []kmsg.MetadataResponseTopicPartition // by their numbers
	err        error
}

// topicID changes when a topic is deleted and created again. Brokers before 2.8 have none.
type topicID [16]byte

// String is the form that Kafka's tools print, or empty for none.
func (id topicID) String() string {
	if id == (topicID{}) {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(id[:])
}

func (l layout) missing() bool { return errors.Is(l.err, kerr.UnknownTopicOrPartition) }

// source is a partition at one of its leaders.
type source struct {
	transport.Partition
	topicID       topicID
	leader, epoch int32
}

func (l layout) source(p transport.Partition) (*source, error) {
	switch {
	case l.err != nil:
		return nil, l.err
	case int(p.ID) >= len(l.partitions):
		return nil, kerr.UnknownTopicOrPartition
	case l.partitions[p.ID].Leader < 0:
		return nil, transport.ErrNoLeader
	}
	return &source{Partition: p, topicID: l.id, leader: l.partitions[p.ID].Leader, epoch: l.partitions[p.ID].LeaderEpoch}, nil
}

// merge returns the best of two accounts of a topic, since one broker's metadata can lag.
func (l layout) merge(other layout) layout {
	switch {
	case other.missing():
		return l
	case l.missing() || other.err != nil || l.err == nil && l.id != other.id:
		return other
	case l.err != nil:
		return l
	}
	l.partitions = slices.Clone(l.partitions)
	for i, p := range other.partitions {
		if i == len(l.partitions) {
			l.partitions = append(l.partitions, p)
		} else if p.LeaderEpoch >= l.partitions[i].LeaderEpoch {
			l.partitions[i] = p
		}
	}
	return l
}

// metadata asks one broker about topics, without creating them.
func metadata(ctx context.Context, broker kmsg.Requestor, topics []string) (view, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = make([]kmsg.MetadataRequestTopic, len(topics)) // nil would mean all
	v := view{topics: make(map[string]layout, len(topics))}
	for i, name := range topics {
		request.Topics[i].Topic = &name
		v.topics[name] = layout{err: kerr.LeaderNotAvailable}
	}
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return view{}, err
	}
	for _, b := range response.Brokers {
		v.brokers = append(v.brokers, b.NodeID)
		v.addresses = append(v.addresses, net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))))
	}
	if len(v.brokers) == 0 {
		return view{}, kerr.BrokerNotAvailable
	}
	for _, t := range response.Topics {
		if t.Topic != nil && (t.ErrorCode != 0 || len(t.Partitions) > 0) {
			slices.SortFunc(t.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return cmp.Compare(a.Partition, b.Partition) })
			v.topics[*t.Topic] = layout{id: t.TopicID, partitions: t.Partitions, err: kerr.ErrorForCode(t.ErrorCode)}
		}
	}
	return v, nil
}

// askOthers adds to first the views of all live brokers, and fails unless all answer.
func (c *Client) askOthers(ctx context.Context, first view, topics []string) ([]view, error) {
	if len(first.brokers) == 1 {
		return []view{first}, nil
	}
	views := make([]view, len(first.brokers))
	failures := make([]error, len(first.brokers))
	var asking sync.WaitGroup
	for i, id := range first.brokers {
		asking.Go(func() { views[i], failures[i] = metadata(ctx, c.kgo.Broker(int(id)), topics) })
	}
	asking.Wait()
	return append(views, first), cmp.Or(failures...)
}

func merged(views []view) map[string]layout {
	all := map[string]layout{}
	for _, v := range views {
		for name, l := range v.topics {
			if earlier, ok := all[name]; ok {
				l = earlier.merge(l)
			}
			all[name] = l
		}
	}
	return all
}

// lookUp asks any broker about topics, and the others too before it calls one missing.
func (c *Client) lookUp(ctx context.Context, topics []string) (map[string]layout, error) {
	first, err := metadata(ctx, c.kgo, topics)
	if err != nil {
		return nil, err
	}
	c.live.Store(&first.addresses)
	if !slices.ContainsFunc(topics, func(name string) bool { return first.topics[name].missing() }) {
		return first.topics, nil
	}
	views, _ := c.askOthers(ctx, first, topics) // a broker that is down has no say
	return merged(views), ctx.Err()
}

// locate finds a partition's present leader.
func (c *Client) locate(ctx context.Context, p transport.Partition) (*source, error) {
	found, err := c.lookUp(ctx, []string{p.Topic})
	if err != nil {
		return nil, err
	}
	return found[p.Topic].source(p)
}

// layouts returns those of the topics that exist. A partition with records is known to its
// leader, so the union of all brokers' views misses none.
func (c *Client) layouts(ctx context.Context, topics []string) (map[string]layout, error) {
	first, err := metadata(ctx, c.kgo, topics)
	if err != nil {
		return nil, err
	}
	views, err := c.askOthers(ctx, first, topics)
	if err != nil {
		return nil, err
	}
	all := merged(views)
	for name, l := range all {
		if l.missing() {
			delete(all, name)
		} else if l.err != nil {
			return nil, fmt.Errorf("topic %q: %w", name, l.err)
		}
	}
	return all, nil
}

// Topics returns the sorted names of the topics that the login may see, except Kafka's own.
func (c *Client) Topics(ctx context.Context) ([]string, error) {
	all, err := persist(ctx, queryPatience, func() (*kmsg.MetadataResponse, error) { return kmsg.NewPtrMetadataRequest().RequestWith(ctx, c.kgo) })
	if err != nil {
		return nil, err
	}
	var names []string
	for _, t := range all.Topics {
		if t.Topic != nil && !t.IsInternal {
			names = append(names, *t.Topic)
		}
	}
	slices.Sort(names)
	return names, nil
}

// TopicIDs returns the id of each of the topics that exists, as transport.TopicID does.
func (c *Client) TopicIDs(ctx context.Context, topics []string) (map[string]string, error) {
	all, err := persist(ctx, queryPatience, func() (map[string]layout, error) { return c.lookUp(ctx, topics) })
	ids := map[string]string{}
	for name, l := range all {
		if l.err == nil {
			ids[name] = l.id.String()
		}
	}
	return ids, err
}
