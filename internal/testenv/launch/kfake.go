package launch

import (
	"context"
	"net"
	"strconv"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const fakeClusterID = "kfake"

// StartFake starts franz-go's in-process imitation of Kafka, with one broker
// unless options say otherwise. Its ListenAddrs are the brokers; Close stops it.
func StartFake(options ...kfake.Opt) (*kfake.Cluster, error) {
	return kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1), kfake.ClusterID(fakeClusterID)}, options...)...)
}

// Cluster is what a broker says of the cluster it belongs to.
type Cluster struct {
	Brokers []string
	Fake    bool // it is kfake, not Kafka
}

// DescribeKafka connects afresh to one of brokers and asks about its cluster.
func DescribeKafka(ctx context.Context, brokers ...string) (Cluster, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.RequestRetries(len(brokers)-1), kgo.DisableClientMetrics())
	if err != nil {
		return Cluster{}, err
	}
	defer client.Close()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{} // none; nil would mean all
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return Cluster{}, err
	}
	cluster := Cluster{Fake: response.ClusterID != nil && *response.ClusterID == fakeClusterID}
	for _, broker := range response.Brokers {
		cluster.Brokers = append(cluster.Brokers, net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port))))
	}
	return cluster, nil
}
