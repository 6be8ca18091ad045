package kafka_test

import (
	"context"
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/kafka"
)

// fake starts a private kfake, for scripted faults, and connects to it.
func fake(t testing.TB, config kafka.Config, options ...kfake.Opt) (*kfake.Cluster, *kafka.Broker) {
	t.Helper()
	cluster, err := launch.StartFake(options...)
	check(t, err)
	t.Cleanup(cluster.Close)
	config.Brokers = cluster.ListenAddrs()
	return cluster, connect(t, config)
}

// proxied is a listener that claims its proxy's address, which kfake then advertises.
type proxied struct {
	net.Listener
	addr net.Addr
}

func (p proxied) Addr() net.Addr { return p.addr }

// behindProxy is fake with every connection going through the returned proxy.
func behindProxy(t testing.TB, config kafka.Config, options ...kfake.Opt) (proxy *faultproxy.Proxy, broker *kafka.Broker) {
	t.Helper()
	_, broker = fake(t, config, append(options, listenBehind(t, &proxy))...)
	return proxy, broker
}

// listenBehind puts a kfake of one broker behind a proxy, which it stores in *proxy.
func listenBehind(t testing.TB, proxy **faultproxy.Proxy) kfake.Opt {
	return kfake.ListenFn(func(network, address string) (net.Listener, error) {
		listener, err := net.Listen(network, address)
		if err != nil {
			return nil, err
		}
		*proxy = faultproxy.New(t, listener.Addr().String())
		addr, err := net.ResolveTCPAddr("tcp", (*proxy).Addr())
		return proxied{listener, addr}, err
	})
}

func awaitHits(t testing.TB, fault *kfake.FaultHandle, n int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	check(t, fault.Wait(ctx, n))
}

func requests(keys ...kmsg.Key) []kmsg.Key { return keys }

// peer returns an independent Kafka client.
func peer(t testing.TB, brokers []string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(brokers...), kgo.DisableClientMetrics())...)
	check(t, err)
	t.Cleanup(client.Close)
	return client
}
