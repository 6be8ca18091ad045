package chaos

import (
	"context"
	"time"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
)

// killBrokers keeps the nodes down until the others have noticed.
func (t turn) killBrokers(ctx context.Context, nodes ...int) error {
	t.kafka.Kill(nodes...)
	t.linger(ctx, 4*time.Second, 8*time.Second)
	return t.kafka.Restart(ctx, nodes...)
}

func (t turn) killAllBrokers(ctx context.Context) error { return t.killBrokers(ctx, 0, 1, 2) }

func (t turn) killLeader(ctx context.Context) error {
	topic, partition := bank.Topics[t.IntN(3)], t.Int32N(partitions)
	return t.killBrokerThat(ctx, "leads "+topic, func(ctx context.Context) (int32, error) {
		details, err := t.admin.ListTopics(ctx, topic)
		return details[topic].Partitions[partition].Leader, err
	})
}

func (t turn) killCoordinator(ctx context.Context) error {
	group := t.anyGroup()
	return t.killBrokerThat(ctx, "coordinates "+group, func(ctx context.Context) (int32, error) {
		coordinator := t.admin.FindGroupCoordinators(ctx, group)[group]
		return coordinator.NodeID, coordinator.Err
	})
}

func (t turn) killBrokerThat(ctx context.Context, role string, find func(context.Context) (int32, error)) error {
	var id int32
	err := until(ctx, "a broker "+role, func(ctx context.Context) (err error) {
		if id, err = find(ctx); err == nil && id < 1 {
			return errNotYet
		}
		return err
	})
	if err != nil {
		return err
	}
	return t.killBrokers(ctx, int(id)-1)
}
