package chaos

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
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

func (t turn) killAllBrokers(ctx context.Context) error { return t.killBrokers(ctx, 0, 1, 2) }

func (t turn) killLeader(ctx context.Context) error {
	topic, partition := bank.Topics[t.IntN(3)], t.Int32N(partitions)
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

// failOver takes the standby away first, so that the primary dies with commits that wait for it.
func (t turn) failOver(ctx context.Context) error {
	standby, err := t.postgres.StartStandby(ctx, true)
	if err != nil {
		return err
	}
	primary := t.postgres
	t.postgres = standby
	defer primary.Close()
	defer keepFile(primary.Log(), filepath.Join(t.dir, time.Now().Format("postgres-before-150405.log")))
	t.linger(ctx, 3*time.Second, 5*time.Second)
	// What was committed before the standby became synchronous must have reached it too.
	if err := primary.AwaitStandbys(ctx); err != nil {
		return err
	}
	standby.Crash()
	t.linger(ctx, time.Second, 3*time.Second)
	primary.Crash()
	if err := standby.Restart(ctx); err != nil {
		return err
	}
	// Clients reach it while it is still read-only.
	t.front.Retarget(standby.Addr)
	for _, r := range slices.Concat(t.producers, t.consumers) {
		r.proxy.Retarget(standby.Addr)
	}
	t.linger(ctx, 0, time.Second)
	return standby.Promote(ctx)
}

// isolateConsumer leaves a consumer running, so it alone can see to it that its jobs stop in time.
func (t turn) isolateConsumer(ctx context.Context) error {
	r, err := t.busyConsumer(ctx)
	if err != nil {
		return err
	}
	proxy := r.proxy
	defer proxy.Restore()
	if t.IntN(2) == 0 {
		proxy.Refuse()
	} else {
		proxy.Silence()
		defer proxy.Cut()
	}
	t.linger(ctx, pastJobLease, pastJobLease+2*time.Second)
	return nil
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
