package kafkaclient_test

import (
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/topics"
)

// describe says how an independent client sees a topic.
func describe(t *testing.T, admin *kadm.Client, topic string) string {
	t.Helper()
	listed, err := admin.ListTopics(t.Context(), topic)
	check(t, err)
	described, err := admin.DescribeTopicConfigs(t.Context(), topic)
	check(t, err)
	configs := map[string]string{}
	for _, config := range described[0].Configs {
		configs[config.Key] = config.MaybeValue()
	}
	partitions := listed[topic].Partitions
	return fmt.Sprintf("partitions=%d replicas=%d insync=%s retention=%s bytes=%s",
		len(partitions), partitions.NumReplicas(), configs["min.insync.replicas"], configs["retention.ms"], configs["max.message.bytes"])
}

func wantTopic(t *testing.T, brokers []string, topic string, parts ...string) {
	t.Helper()
	_, admin := peer(t, brokers) // a new one has cached nothing
	got := describe(t, admin, topic)
	for _, part := range parts {
		if !slices.Contains(strings.Fields(got), part) {
			t.Errorf("%s has %s, want %s", topic, got, part)
		}
	}
}

func wantChanges(t *testing.T, changes []kafkaclient.Change, err error, want ...string) {
	t.Helper()
	check(t, err)
	got := make([]string, len(changes))
	for i, change := range changes {
		got[i] = change.String()
	}
	if !slices.Equal(got, want) {
		t.Errorf("got changes\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestReplicasEnsureTopicsAtOnce(t *testing.T) {
	t.Parallel()
	brokers := testenv.RealKafka(t)
	plain, sensitive := testenv.Name(t, "plain"), testenv.Name(t, "sensitive")
	var replicas sync.WaitGroup
	for range 5 {
		client := connect(t, brokers)
		replicas.Go(func() {
			remaining, err := client.Ensure(t.Context(), []topics.Topic{{Name: plain}, {Name: sensitive, Partitions: 1, Retention: topics.Sensitive}, {Name: plain}})
			if err != nil || len(remaining) > 0 {
				t.Errorf("got %v and the differences %v", err, remaining)
			}
		})
	}
	replicas.Wait()
	wantTopic(t, brokers, plain, "partitions=6", "retention=604800000")
	wantTopic(t, brokers, sensitive, "partitions=1", "retention=2592000000")
	wantTopic(t, brokers, topics.DLQ(sensitive), "retention=7776000000", "bytes=1114124")
}

func TestEnsureWaitsUntilTopicsAreUsable(t *testing.T) {
	t.Parallel()
	server, client := fake(t)
	late := server.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Topic: "t.dlq", Err: kerr.NotLeaderForPartition, Count: 3})
	_, err := client.Ensure(t.Context(), []topics.Topic{{Name: "t"}})
	if err != nil || late.Hits() != 3 {
		t.Errorf("returned %v after %d of 3 refusals", err, late.Hits())
	}
}

func TestEnsureChangesNoTopicAndNeedsNoRightsForExistingOnes(t *testing.T) {
	t.Parallel()
	server, client := fake(t)
	for _, name := range []string{"t", "t.dlq"} {
		check(t, server.CreateTopic(name, 6, map[string]string{"retention.ms": "1000", "max.message.bytes": "1048588"}))
	}
	remaining, err := client.Ensure(t.Context(), []topics.Topic{{Name: "t"}})
	wantChanges(t, remaining, err, "t: retention 1s -> 7d", "t.dlq: retention 1s -> 90d", "t.dlq: max.message.bytes 1048588 -> 1114124")
	wantTopic(t, server.ListenAddrs(), "t", "retention=1000")

	server.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs, kmsg.CreateTopics}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	remaining, err = client.Ensure(t.Context(), []topics.Topic{{Name: "t"}})
	wantChanges(t, remaining, err)
	if _, err := client.Plan(t.Context(), []topics.Topic{{Name: "t"}}, kafkaclient.Permits{}); err == nil {
		t.Error("Plan passed over configs that it could not read")
	}
	if _, err := client.Ensure(t.Context(), []topics.Topic{{Name: "new"}}); err == nil || !strings.Contains(err.Error(), `creating topic "new"`) {
		t.Errorf("got %v", err)
	}
}

func TestReplicationFollowsTheBrokers(t *testing.T) {
	t.Parallel()
	for brokers, want := range map[int][]string{1: {"replicas=1", "insync=1"}, 2: {"replicas=2", "insync=1"}, 3: {"replicas=3", "insync=2"}, 5: {"replicas=3", "insync=2"}} {
		server, client := fake(t, kfake.NumBrokers(brokers))
		_, err := client.Ensure(t.Context(), []topics.Topic{{Name: "t"}, {Name: "single", ReplicationFactor: 1}})
		check(t, err)
		wantTopic(t, server.ListenAddrs(), "t", want...)
		wantTopic(t, server.ListenAddrs(), "t.dlq", want...)
		wantTopic(t, server.ListenAddrs(), "single", "replicas=1", "insync=1")
	}
}

func TestBadTopicsAreRefusedBeforeAnyIsCreated(t *testing.T) {
	t.Parallel()
	server, client := fake(t)
	for want, bad := range map[string]topics.Topic{
		"contains":          {Name: "a b"},
		"Partitions":        {Name: "t", Partitions: -1},
		"Retention":         {Name: "t", Retention: -time.Hour},
		"ReplicationFactor": {Name: "t", ReplicationFactor: 1 << 16},
		"cannot coexist":    {Name: "good_one"},
		"listed twice":      {Name: "good.one", Partitions: 2},
	} {
		if _, err := client.Ensure(t.Context(), []topics.Topic{{Name: "good.one"}, bad}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", bad, err, want)
		}
	}
	if server.TopicInfo("good.one") != nil {
		t.Error("a topic was created")
	}
}

func TestApplyHoldsBackWhatLosesRecordsOrMovesKeys(t *testing.T) {
	t.Parallel()
	brokers := testenv.RealKafka(t)
	client := connect(t, brokers)
	_, admin := peer(t, brokers)
	short, endless, outside := testenv.Name(t, "short"), testenv.Name(t, "endless"), testenv.Name(t, "outside")
	for name, retention := range map[string]string{short: "3600000", endless: "-1", topics.DLQ(endless): "604800000", outside: "3600000"} {
		_, err := admin.CreateTopic(t.Context(), 2, -1, map[string]*string{"retention.ms": &retention, "max.message.bytes": new("2000000")}, name)
		check(t, err)
	}
	wanted := []topics.Topic{{Name: short, Partitions: 1, ReplicationFactor: 1}, {Name: endless, Partitions: 3, ReplicationFactor: 1}}
	testenv.Eventually(t, "the topics", func() bool {
		ends, err := client.EndOffsets(t.Context(), []string{short, endless, topics.DLQ(endless), outside})
		return err == nil && len(ends) == 4
	})
	lengthen, create := short+": retention 1h0m0s -> 7d", short+".dlq: create with 1 partitions, replication 1, retention 90d"
	rest := []string{
		endless + ": retention unlimited -> 7d (shortening retention deletes records)",
		endless + ": partitions 2 -> 3 (adding partitions moves keys)",
		endless + ".dlq: retention 7d -> 90d",
		endless + ".dlq: max.message.bytes 2000000 -> 2065536",
	}
	changes, err := client.Plan(t.Context(), wanted, kafkaclient.Permits{})
	wantChanges(t, changes, err, append([]string{lengthen, create}, rest...)...)
	wantTopic(t, brokers, short, "retention=3600000")

	changes, err = client.Apply(t.Context(), wanted, kafkaclient.Permits{})
	wantChanges(t, changes, err, append([]string{create, lengthen}, rest...)...)
	wantTopic(t, brokers, short, "retention=604800000", "partitions=2")
	wantTopic(t, brokers, topics.DLQ(short), "retention=7776000000", "bytes=2065536")
	wantTopic(t, brokers, endless, "retention=-1", "partitions=2")

	changes, err = client.Apply(t.Context(), wanted, kafkaclient.Permits{ShortenRetention: true, AddPartitions: true})
	wantChanges(t, changes, err, endless+": retention unlimited -> 7d", endless+": partitions 2 -> 3")
	wantTopic(t, brokers, endless, "retention=604800000", "partitions=3")
	wantTopic(t, brokers, outside, "retention=3600000", "partitions=2")
	changes, err = client.Plan(t.Context(), wanted, kafkaclient.Permits{})
	wantChanges(t, changes, err)
}

func TestApplyRaisesReplicationOnThreeBrokers(t *testing.T) {
	t.Parallel()
	server, err := launch.StartKafka(t.Context(), launch.KafkaConfig{Nodes: 3, HeapMB: 256})
	testenv.Check(t, err)
	t.Cleanup(server.Close)
	client := connect(t, server.Brokers)
	_, err = client.Ensure(t.Context(), []topics.Topic{{Name: "t", Partitions: 2, ReplicationFactor: 1}})
	check(t, err)
	writer, _ := peer(t, server.Brokers)
	check(t, writer.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte("kept")}).FirstErr())

	changes, err := client.Plan(t.Context(), []topics.Topic{{Name: "t", Partitions: 2, ReplicationFactor: 4}}, kafkaclient.Permits{})
	wantChanges(t, changes, err, "t: replication 1 -> 4 (live brokers: 3)", "t.dlq: replication 1 -> 4 (live brokers: 3)")
	changes, err = client.Apply(t.Context(), []topics.Topic{{Name: "t", Partitions: 2}}, kafkaclient.Permits{})
	wantChanges(t, changes, err, "t: replication 1 -> 3", "t: min.insync.replicas 1 -> 2", "t.dlq: replication 1 -> 3", "t.dlq: min.insync.replicas 1 -> 2")
	testenv.Eventually(t, "every broker's view", func() bool {
		_, admin := peer(t, server.Brokers)
		return strings.HasPrefix(describe(t, admin, "t"), "partitions=2 replicas=3 insync=2 ")
	})
	if got := scan(t, client, "t", nil, nil); got != "0/0=kept" {
		t.Errorf("the topic holds %q", got)
	}
}

// managed is a cluster that lets nobody set min.insync.replicas, or keep records for over 30 days.
func managed(t *testing.T, log *strings.Builder) ([]string, *kafkaclient.Client) {
	server, _ := fake(t, kfake.NumBrokers(3))
	forbidden := func(name string, value *string) bool {
		n, _ := strconv.ParseInt(*value, 10, 64)
		return name == "min.insync.replicas" || name == "retention.ms" && n > topics.Sensitive.Milliseconds()
	}
	server.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics, kmsg.IncrementalAlterConfigs}, Err: kerr.PolicyViolation, Count: -1, When: func(r kmsg.Request) bool {
		switch r := r.(type) {
		case *kmsg.CreateTopicsRequest:
			return slices.ContainsFunc(r.Topics[0].Configs, func(c kmsg.CreateTopicsRequestTopicConfig) bool { return forbidden(c.Name, c.Value) })
		case *kmsg.IncrementalAlterConfigsRequest:
			return forbidden(r.Resources[0].Configs[0].Name, r.Resources[0].Configs[0].Value)
		}
		return false
	}})
	client, err := kafkaclient.New(kafkaclient.Config{Brokers: server.ListenAddrs(), Logger: slog.New(slog.NewTextHandler(log, nil))})
	check(t, err)
	t.Cleanup(client.Close)
	return server.ListenAddrs(), client
}

func TestTopicsAreMadeWithWhatAManagedClusterAllows(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	brokers, client := managed(t, &log)
	_, err := client.Ensure(t.Context(), []topics.Topic{{Name: "t"}})
	check(t, err)
	wantTopic(t, brokers, "t", "retention=604800000")
	wantTopic(t, brokers, "t.dlq", "retention=2592000000", "bytes=1114124")
	for _, want := range []string{"topic=t ", "topic=t.dlq ", "min.insync.replicas is the cluster's default, want 2", "retention.ms is 2592000000, want 7776000000"} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %q:\n%s", want, &log)
		}
	}

	changes, err := client.Apply(t.Context(), []topics.Topic{{Name: "t"}, {Name: "new"}}, kafkaclient.Permits{})
	check(t, err)
	for _, change := range changes {
		if refused := strings.Contains(change.Held, "refuses"); refused == (change.Setting == kafkaclient.Existence) {
			t.Errorf("Apply reports %s", change)
		}
	}
	wantTopic(t, brokers, "new.dlq", "retention=2592000000")
}
