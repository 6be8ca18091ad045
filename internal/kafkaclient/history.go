package kafkaclient

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

var _ transport.History = (*Client)(nil)

// Partitions implements transport.History.
func (c *Client) Partitions(ctx context.Context, group string, topics []string) ([]transport.PartitionState, error) {
	commits, err := c.commits(ctx, group, topics)
	if err != nil {
		return nil, err
	}
	states, err := persist(ctx, queryPatience, func() ([]transport.PartitionState, error) { return c.partitions(ctx, topics) })
	for i, s := range states {
		if commit, ok := commits[s.Topic][s.ID]; ok && !commit.outdated(s.TopicID) {
			states[i].Commit = commit.Point
			states[i].Database = commit.database
		}
	}
	return states, err
}

func (c *Client) partitions(ctx context.Context, topics []string) (states []transport.PartitionState, err error) {
	before, err := c.layouts(ctx, topics)
	if err != nil {
		return nil, err
	}
	firsts, err := c.listOffsets(ctx, before, oldest)
	if err != nil {
		return nil, err
	}
	ends, err := c.listOffsets(ctx, before, newest)
	if err != nil {
		return nil, err
	}
	// An end that was paired with an older topic or leader would later pass for a truncation.
	after, err := c.layouts(ctx, topics)
	if err != nil {
		return nil, err
	}
	sameLeader := func(a, b kmsg.MetadataResponseTopicPartition) bool { return a.LeaderEpoch == b.LeaderEpoch }
	for topic, l := range before {
		if l.id != after[topic].id || !slices.EqualFunc(l.partitions, after[topic].partitions, sameLeader) {
			return nil, fmt.Errorf("topic %q is changing: %w", topic, kerr.LeaderNotAvailable)
		}
		for _, p := range l.partitions {
			states = append(states, transport.PartitionState{
				Partition: transport.Partition{Topic: topic, ID: p.Partition}, TopicID: l.id.String(), First: firsts[topic][p.Partition],
				End: transport.Point{Offset: ends[topic][p.Partition], Epoch: p.LeaderEpoch}, Commit: transport.NoCommit,
			})
		}
	}
	slices.SortFunc(states, func(a, b transport.PartitionState) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.ID, b.ID))
	})
	return states, nil
}

// EpochEnd implements transport.History.
func (c *Client) EpochEnd(ctx context.Context, p transport.Partition, epoch int32) (int64, error) {
	return persist(ctx, queryPatience, func() (int64, error) {
		from, err := c.locate(ctx, p)
		if err != nil {
			return 0, err
		}
		end, err := c.epochEnd(ctx, from, epoch)
		return end.Offset, err
	})
}

// epochEnd returns NoCommit if the leader cannot tell.
func (c *Client) epochEnd(ctx context.Context, from *source, epoch int32) (transport.Point, error) {
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.ReplicaID = -1 // a consumer
	request.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: from.Topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{
		{Partition: from.ID, CurrentLeaderEpoch: from.epoch, LeaderEpoch: epoch},
	}}}
	response, err := request.RequestWith(ctx, c.kgo.Broker(int(from.leader)))
	if err != nil || len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return transport.NoCommit, err
	}
	answer := response.Topics[0].Partitions[0]
	return transport.Point{Offset: answer.EndOffset, Epoch: answer.LeaderEpoch}, kerr.ErrorForCode(answer.ErrorCode)
}
