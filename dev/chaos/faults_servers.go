package chaos

import (
	"context"
	"errors"
	"time"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
)

// killBrokers keeps the nodes down until the others have noticed.
func (t turn) killBrokers(ctx context.Context, nodes ...int) error {
	t.kafka.Kill(nodes...)
	t.linger(ctx, 4*time.Second, 8*time.Second)
	return t.kafka.Restart(ctx, nodes...)
}

func (t turn) killAnyBroker(ctx context.Context) error { return t.killBrokers(ctx, t.IntN(3)) }

func (t turn) killAllBrokers(ctx context.Context) error { return t.killBrokers(ctx, 0, 1, 2) }

func (t turn) killLeader(ctx context.Context) error {
	topic, partition := bank.Topics[t.IntN(bank.Types(0))], t.Int32N(partitions)
	return t.killBrokerThat(ctx, "leads "+topic, func(ctx context.Context) (int32, error) {
		details, err := t.admin.ListTopics(ctx, topic)
		return details[topic].Partitions[partition].Leader, err
	})
}

func (t turn) killCoordinator(ctx context.Context) error {
	group := bank.Groups[t.IntN(len(bank.Groups))]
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

func (t turn) crashPostgres(ctx context.Context) error {
	t.postgres.Crash()
	t.linger(ctx, time.Second, 4*time.Second)
	return t.postgres.Restart(ctx)
}

func (t turn) cutPostgres(context.Context) error {
	t.anyReplica().proxy.Cut()
	return nil
}

func (t turn) cutBroker(context.Context) error {
	t.brokerProxies[t.IntN(3)].Cut()
	return nil
}

// cutAfterCommit waits until some replica has really lost a commit's reply.
func (t turn) cutAfterCommit(ctx context.Context, f fleet) error {
	defer f[0].proxy.Restore()
	defer f[1].proxy.Restore()
	first, second := f[0].proxy.CutAfterCommit(), f[1].proxy.CutAfterCommit()
	select {
	case <-first:
	case <-second:
	case <-ctx.Done():
	case <-time.After(patience):
		return errors.New("no replica commits anything")
	}
	return nil
}

func (t turn) cutProducerCommit(ctx context.Context) error { return t.cutAfterCommit(ctx, t.producers) }

func (t turn) cutConsumerCommit(ctx context.Context) error { return t.cutAfterCommit(ctx, t.consumers) }

// silence leaves the connections that are open, or opened meanwhile, without an answer for good.
func (t turn) silence(ctx context.Context, proxy *faultproxy.Proxy) error {
	proxy.Silence()
	t.linger(ctx, time.Second, 3*time.Second)
	proxy.Restore()
	t.linger(ctx, 6*time.Second, 8*time.Second) // a cut must not come to the rescue at once
	return nil
}

func (t turn) silencePostgres(ctx context.Context) error { return t.silence(ctx, t.anyReplica().proxy) }

func (t turn) silenceBroker(ctx context.Context) error {
	return t.silence(ctx, t.brokerProxies[t.IntN(3)])
}
