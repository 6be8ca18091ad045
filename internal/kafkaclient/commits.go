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

// A commit's metadata is "eventkit-database:D eventkit-topic-id:T", or only the second half
// if it names no database. Other clients put their own text there.
const (
	databaseLabel = "eventkit-database:"
	topicIDLabel  = "eventkit-topic-id:"
)

// groupCommit is where a group resumes, with what tells whose commit it is, and of which log.
type groupCommit struct {
	transport.Point
	// Both are empty if another client made the commit.
	topicID, database string
}

func parseCommit(offset int64, epoch int32, metadata string) groupCommit {
	if offset < 0 {
		return groupCommit{Point: transport.NoCommit}
	}
	commit := groupCommit{Point: transport.Point{Offset: offset, Epoch: epoch}}
	before, topicID, _ := strings.Cut(metadata, topicIDLabel)
	commit.topicID = topicID
	if database, ok := strings.CutPrefix(before, databaseLabel); ok {
		commit.database = strings.TrimSuffix(database, " ")
	}
	return commit
}

func (c groupCommit) metadata() string {
	if c.database == "" {
		return topicIDLabel + c.topicID
	}
	return databaseLabel + c.database + " " + topicIDLabel + c.topicID
}

// outdated reports whether the commit belongs to an earlier topic than the one with this id.
func (c groupCommit) outdated(topicID string) bool {
	return c.topicID != "" && topicID != "" && c.topicID != topicID
}

// commits returns the group's commits in topics, or in all topics if that is nil.
func (c *Client) commits(ctx context.Context, group string, topics []string) (map[string]map[int32]groupCommit, error) {
	stored, err := persist(ctx, queryPatience, func() (kadm.OffsetResponses, error) {
		stored, err := c.admin.FetchOffsets(ctx, group)
		return stored, cmp.Or(err, stored.Error())
	})
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("group %q: %w", group, err)
	}
	commits := map[string]map[int32]groupCommit{}
	stored.Each(func(o kadm.OffsetResponse) {
		if o.At >= 0 && (topics == nil || slices.Contains(topics, o.Topic)) {
			put(commits, o.Topic, o.Partition, parseCommit(o.At, o.LeaderEpoch, o.Metadata))
		}
	})
	return commits, nil
}

// commitOf asks for one partition by name. Asked for all of a group's commits, Kafka leaves
// out those of a topic that is forbidden just then, and the group would start again.
func (c *Client) commitOf(ctx context.Context, group string, p transport.Partition) (groupCommit, error) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = group
	request.RequireStable = true
	request.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: p.Topic, Partitions: []int32{p.ID}}}
	response, err := request.RequestWith(ctx, c.kgo)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		return groupCommit{}, err
	}
	if len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return groupCommit{}, errors.New("the coordinator left the partition out of its answer")
	}
	answer := response.Topics[0].Partitions[0]
	return parseCommit(answer.Offset, answer.LeaderEpoch, *cmp.Or(answer.Metadata, new(""))), kerr.ErrorForCode(answer.ErrorCode)
}

// CommittedOffsets returns the group's commits, except those left from a deleted topic.
// Nil topics means all that the group has commits in.
func (c *Client) CommittedOffsets(ctx context.Context, group string, topics []string) (transport.Offsets, error) {
	commits, err := c.commits(ctx, group, topics)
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
	members, err := persist(ctx, queryPatience, func() (int, error) { return c.members(ctx, group) })
	if err != nil {
		return 0, fmt.Errorf("group %q: %w", group, err)
	}
	return members, nil
}

func (c *Client) members(ctx context.Context, group string) (int, error) {
	classic, err := c.admin.DescribeGroups(ctx, group)
	err = cmp.Or(err, classic[group].Err)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return 0, err
	}
	if err == nil && classic[group].State != "Dead" {
		return len(classic[group].Members), nil
	}
	// That request does not see a group of the KIP-848 protocol, and only a broker that has
	// such groups knows the one that does.
	listed, err := c.admin.ListGroups(ctx)
	if !strings.EqualFold(listed[group].GroupType, "consumer") {
		return 0, err
	}
	described, err := c.admin.DescribeConsumerGroups(ctx, group)
	return len(described[group].Members), cmp.Or(err, described[group].Err)
}

// CommitOffsets moves a group to offsets. The commits name database, or none if that is
// empty. Kafka refuses them while the group has members.
func (c *Client) CommitOffsets(ctx context.Context, group, database string, offsets transport.Offsets) error {
	ids, err := c.TopicIDs(ctx, slices.Collect(maps.Keys(offsets)))
	if err != nil {
		return err
	}
	commits := map[transport.Partition]groupCommit{}
	for topic, partitions := range offsets {
		for id, offset := range partitions {
			at := transport.Point{Offset: offset, Epoch: -1}
			commits[transport.Partition{Topic: topic, ID: id}] = groupCommit{Point: at, topicID: ids[topic], database: database}
		}
	}
	err = await(ctx, queryPatience, func() error {
		refusals, err := committer{client: c.kgo, group: group, generation: -1}.store(ctx, commits)
		return cmp.Or(err, cmp.Or(slices.Collect(maps.Values(refusals))...))
	})
	if errors.Is(err, kerr.UnknownMemberID) {
		return fmt.Errorf("group %q has live members, stop them first: %w", group, kerr.UnknownMemberID)
	}
	return err
}

// committer is in whose name commits are made: a member's, or nobody's with generation -1.
type committer struct {
	client          *kgo.Client
	group, memberID string
	generation      int32
}

// store returns why commits were refused. It sends the request itself, since franz-go's
// calls would hold it back for as long as a rebalance waits for a slow peer.
func (c committer) store(ctx context.Context, commits map[transport.Partition]groupCommit) (map[transport.Partition]error, error) {
	if len(commits) == 0 {
		return nil, nil
	}
	byTopic := map[string][]kmsg.OffsetCommitRequestTopicPartition{}
	for p, commit := range commits {
		byTopic[p.Topic] = append(byTopic[p.Topic], kmsg.OffsetCommitRequestTopicPartition{
			Partition: p.ID, Offset: commit.Offset, LeaderEpoch: commit.Epoch, Metadata: new(commit.metadata()),
		})
	}
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = c.group
	request.MemberID = c.memberID
	request.Generation = c.generation
	for topic, partitions := range byTopic {
		request.Topics = append(request.Topics, kmsg.OffsetCommitRequestTopic{Topic: topic, Partitions: partitions})
	}
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return nil, err
	}
	refusals := map[transport.Partition]error{}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				refusals[transport.Partition{Topic: t.Topic, ID: p.Partition}] = inPartition(t.Topic, p.Partition, err)
			}
		}
	}
	return refusals, nil
}

func put[V any](m map[string]map[int32]V, topic string, id int32, value V) {
	if m[topic] == nil {
		m[topic] = map[int32]V{}
	}
	m[topic][id] = value
}
