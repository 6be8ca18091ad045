package chaos

import (
	"context"
	"errors"
	"time"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
)

// keepConsumerFromPostgres leaves it running, so it alone can see to it that its jobs stop in time.
func (t turn) keepConsumerFromPostgres(ctx context.Context) error {
	r, err := t.busyConsumer(ctx)
	if err == nil {
		t.keepFromPostgres(ctx, r, pastJobLease)
	}
	return err
}

func (t turn) keepRelayFromPostgres(ctx context.Context) error {
	r, err := t.activeRelay(ctx)
	if err == nil {
		t.keepFromPostgres(ctx, r, pastRelayLease)
	}
	return err
}

func (t turn) keepFromPostgres(ctx context.Context, r *replica, past time.Duration) {
	defer r.proxy.Restore()
	if t.IntN(2) == 0 {
		r.proxy.Refuse()
	} else {
		r.proxy.Silence()
		defer r.proxy.Cut()
	}
	t.linger(ctx, past, past+2*time.Second)
}

func (t turn) keepConsumerFromKafka(ctx context.Context) error {
	t.keepFromKafka(ctx, t.pick(t.consumers), bank.Session+2*time.Second)
	return nil
}

func (t turn) keepRelayFromKafka(ctx context.Context) error {
	r, err := t.activeRelay(ctx)
	if err == nil {
		t.keepFromKafka(ctx, r, pastRelayLease)
	}
	return err
}

// keepFromKafka goes by the client id, which each request has: all replicas use the same proxies.
func (t turn) keepFromKafka(ctx context.Context, r *replica, past time.Duration) {
	for _, proxy := range t.brokerProxies {
		end := proxy.Shun(bank.ClientID(r.name))
		defer end()
	}
	t.linger(ctx, past, past+2*time.Second)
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
func (t turn) cutAfterCommit(ctx context.Context, f *fleet) error {
	defer f.replicas[0].proxy.Restore()
	defer f.replicas[1].proxy.Restore()
	first, second := f.replicas[0].proxy.CutAfterCommit(), f.replicas[1].proxy.CutAfterCommit()
	select {
	case <-first:
	case <-second:
	case <-ctx.Done():
	case <-time.After(patience):
		return errors.New("no replica commits anything")
	}
	return nil
}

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
