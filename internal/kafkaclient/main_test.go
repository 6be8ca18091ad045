package kafkaclient_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t testing.TB, brokers []string) *kafkaclient.Client {
	t.Helper()
	client, err := kafkaclient.Connect(t.Context(), kafkaclient.Config{Brokers: brokers})
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

func fake(t testing.TB, options ...kfake.Opt) (*kfake.Cluster, *kafkaclient.Client) {
	t.Helper()
	server, err := launch.StartFake(options...)
	check(t, err)
	t.Cleanup(server.Close)
	return server, connect(t, server.ListenAddrs())
}

// peer returns an independent client, which writes to the partition that a record names.
func peer(t testing.TB, brokers []string) (*kgo.Client, *kadm.Client) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableClientMetrics())
	check(t, err)
	t.Cleanup(client.Close)
	return client, kadm.NewClient(client)
}
