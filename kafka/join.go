package kafka

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/IBM/sarama"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
)

// generation is the outcome of one rebalance.
type generation struct {
	id       int32
	assigned map[string][]int32
	// counts are the numbers of partitions that this member announced or, as the
	// leader, assigned. When a topic outgrows its count, the group must rebalance.
	counts map[string]int
}

// join goes through a rebalance with the range strategy. It is the default of
// sarama and of Java, so their members can share the group, and it gives one
// member the same keys of all topics that have equally many partitions.
func (m *member) join(ctx context.Context, counts map[string]int) (generation, error) {
	coordinator, err := m.client.Coordinator(ctx, m.group)
	if err != nil {
		return generation{}, err
	}
	m.coordinator = coordinator
	joined, err := m.requestJoin(ctx, counts)
	if err == nil && joined.Err == sarama.ErrMemberIdRequired {
		m.id = joined.MemberId
		joined, err = m.requestJoin(ctx, counts)
	}
	if err != nil {
		return generation{}, err
	}
	if joined.Err == sarama.ErrInvalidSessionTimeout {
		return generation{}, fmt.Errorf("the broker refuses a Config.SessionTimeout of %s: %w", m.timeout, joined.Err)
	}
	if err := kafkaclient.Code(joined.Err); err != nil {
		return generation{}, err
	}
	m.id = joined.MemberId

	g := generation{id: joined.GenerationId, counts: counts}
	request := &sarama.SyncGroupRequest{Version: 3, GroupId: m.group, MemberId: m.id, GenerationId: g.id}
	if joined.LeaderId == m.id {
		if g.counts, err = m.assign(ctx, joined, request); err != nil {
			return g, err
		}
	}
	synced, err := kafkaclient.Call(ctx, m.client, m.coordinator, m.timeout+kafkaclient.RequestTimeout, (*sarama.Broker).SyncGroup, request)
	if err != nil {
		return g, err
	}
	if err := kafkaclient.Code(synced.Err); err != nil || len(synced.MemberAssignment) == 0 {
		return g, err
	}
	assignment, err := synced.GetMemberAssignment()
	if err != nil {
		return g, err
	}
	g.assigned = assignment.Topics
	return g, nil
}

func (m *member) requestJoin(ctx context.Context, counts map[string]int) (*sarama.JoinGroupResponse, error) {
	// The counts ride along because a coordinator ignores a follower that joins
	// again with unchanged metadata, and so that a leader whose own metadata lags,
	// or who may not see a topic, still assigns every partition.
	announced, err := json.Marshal(counts)
	if err != nil {
		return nil, err
	}
	request := &sarama.JoinGroupRequest{
		Version: 5, GroupId: m.group, MemberId: m.id, ProtocolType: "consumer",
		// Revoking waits for no handler, so a live member needs no longer than a dead one gets.
		SessionTimeout: kafkaclient.Millis(m.timeout), RebalanceTimeout: kafkaclient.Millis(m.timeout),
	}
	err = request.AddGroupProtocolMetadata(sarama.RangeBalanceStrategyName,
		&sarama.ConsumerGroupMemberMetadata{Topics: slices.Sorted(maps.Keys(counts)), UserData: announced})
	if err != nil {
		return nil, err
	}
	timeout := m.timeout + kafkaclient.RequestTimeout
	if m.id == "" && ctx.Err() == nil {
		// This request only draws an id, at once. Dropping its answer would leave a
		// member that cannot leave, and that the group's next rebalance waits for.
		ctx, timeout = context.WithoutCancel(ctx), kafkaclient.RequestTimeout
	}
	return kafkaclient.Call(ctx, m.client, m.coordinator, timeout, (*sarama.Broker).JoinGroup, request)
}

// maxAnnounced keeps another client's user data from passing as a huge topic.
const maxAnnounced = 1 << 20

// assign adds every member's partitions to request, and returns the counts it used.
func (m *member) assign(ctx context.Context, joined *sarama.JoinGroupResponse, request *sarama.SyncGroupRequest) (map[string]int, error) {
	members, err := joined.GetMembers()
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for _, other := range members {
		var announced map[string]int
		_ = json.Unmarshal(other.UserData, &announced) // other clients announce nothing
		for _, topic := range other.Topics {
			counts[topic] = max(counts[topic], min(announced[topic], maxAnnounced))
		}
	}
	view, err := m.client.Metadata(ctx, slices.Collect(maps.Keys(counts)))
	if err != nil {
		return nil, err
	}
	seen := partitionCounts(view)
	partitions := map[string][]int32{}
	for topic := range counts {
		counts[topic] = max(counts[topic], seen[topic])
		for id := range counts[topic] {
			partitions[topic] = append(partitions[topic], int32(id))
		}
	}
	plan, err := sarama.NewBalanceStrategyRange().Plan(members, partitions)
	if err != nil {
		return nil, err
	}
	for id := range members {
		if err := request.AddGroupAssignmentMember(id, &sarama.ConsumerGroupMemberAssignment{Topics: plan[id]}); err != nil {
			return nil, err
		}
	}
	return counts, nil
}
