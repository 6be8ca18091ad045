package kafkaclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// topicIDPrefix marks a commit's metadata as ours. Other clients put their own text there.
const topicIDPrefix = "eventkit-topic-id:"

// Commit is where a group resumes, with what tells whether the log is still the same.
type Commit struct {
	Offset int64
	// Epoch is the leader epoch of the record before Offset, or -1.
	Epoch int32
	// TopicID is empty if another client made the commit.
	TopicID string
}

// outdated reports whether the commit belongs to an earlier topic than the one with this id.
func (c Commit) outdated(topicID string) bool {
	return c.TopicID != "" && topicID != "" && c.TopicID != topicID
}

// Commits returns the group's commits by topic and partition, as Kafka stores them.
// Nil topics means all that the group has commits in.
func (c *Client) Commits(ctx context.Context, group string, topics []string) (map[string]map[int32]Commit, error) {
	stored, err := persist(ctx, queryPatience, func() (kadm.OffsetResponses, error) {
		stored, err := c.admin.FetchOffsets(ctx, group)
		return stored, cmp.Or(err, stored.Error())
	})
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("group %q: %w", group, err)
	}
	commits := map[string]map[int32]Commit{}
	stored.Each(func(o kadm.OffsetResponse) {
		if o.At >= 0 && (topics == nil || slices.Contains(topics, o.Topic)) {
			_, id, _ := strings.Cut(o.Metadata, topicIDPrefix)
			put(commits, o.Topic, o.Partition, Commit{Offset: o.At, Epoch: o.LeaderEpoch, TopicID: id})
		}
	})
	return commits, nil
}

// CommittedOffsets is the offsets of Commits, except those left from a deleted topic.
func (c *Client) CommittedOffsets(ctx context.Context, group string, topics []string) (transport.Offsets, error) {
	commits, err := c.Commits(ctx, group, topics)
	if err != nil {
		return nil, err
	}
	ids, err := c.TopicIDs(ctx, slices.Collect(maps.Keys(commits)))
	if err != nil {
		return nil, err
	}
	offsets := transport.Offsets{}
	for topic, partitions := range commits {
		for id, commit := range partitions {
			if !commit.outdated(ids[topic]) {
				put(offsets, topic, id, commit.Offset)
			}
		}
	}
	return offsets, nil
}

// Members counts the group's live members. A group that does not exist has none.
func (c *Client) Members(ctx context.Context, group string) (int, error) {
	return persist(ctx, queryPatience, func() (int, error) {
		classic, err := c.admin.DescribeGroups(ctx, group)
		if err = cmp.Or(err, classic[group].Err); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return 0, fmt.Errorf("group %q: %w", group, err)
		}
		return len(classic[group].Members), nil
	})
}

// CommitOffsets moves a group to offsets. Kafka refuses that while the group has members.
func (c *Client) CommitOffsets(ctx context.Context, group string, offsets transport.Offsets) error {
	ids, err := c.TopicIDs(ctx, slices.Collect(maps.Keys(offsets)))
	if err != nil {
		return err
	}
	commits := map[string]map[int32]Commit{}
	for topic, partitions := range offsets {
		for id, offset := range partitions {
			put(commits, topic, id, Commit{Offset: offset, Epoch: -1, TopicID: ids[topic]})
		}
	}
	return await(ctx, queryPatience, func() error {
		var refusal error
		err := commit(ctx, c.kgo, group, commits, func(topic string, id int32, err error) {
			if errors.Is(err, kerr.UnknownMemberID) {
				refusal = fmt.Errorf("group %q has live members, stop them first: %w", group, err)
			} else if err != nil {
				refusal = inPartition(topic, id, err)
			}
		})
		return cmp.Or(err, refusal)
	})
}

// commit stores commits as client's member, if it is one, and passes on each one's result.
// franz-go's own calls would hold it back for as long as a rebalance waits for a slow peer.
func commit(ctx context.Context, client *kgo.Client, group string, commits map[string]map[int32]Commit, each func(string, int32, error)) error {
	if len(commits) == 0 {
		return nil
	}
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = group
	request.MemberID, request.Generation = client.GroupMetadata()
	for topic, partitions := range commits {
		t := kmsg.OffsetCommitRequestTopic{Topic: topic}
		for id, c := range partitions {
			t.Partitions = append(t.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: id, Offset: c.Offset, LeaderEpoch: c.Epoch, Metadata: new(topicIDPrefix + c.TopicID),
			})
		}
		request.Topics = append(request.Topics, t)
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			each(t.Topic, p.Partition, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return nil
}

func put[V any](m map[string]map[int32]V, topic string, id int32, value V) {
	if m[topic] == nil {
		m[topic] = map[int32]V{}
	}
	m[topic][id] = value
}
