package launch

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
)

// KafkaConfig says how to start Apache Kafka. The zero value works.
type KafkaConfig struct {
	// Nodes is the number of brokers, each also a KRaft controller. Default 1.
	// With 3, topics have three replicas and need two in sync.
	Nodes int
	// Properties add to and override each node's server.properties.
	Properties map[string]string
	// Env is added to each node's environment.
	Env []string
	// HeapMB is each node's largest heap. Default 1024.
	HeapMB int
	// FullSpeed keeps the JVM's optimising compiler and default collector, which
	// start slower. Benchmarks want it.
	FullSpeed bool
	// User and Password, if set, add a listener that demands TLS and then SASL:
	// PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, or OAUTHBEARER with a BearerToken.
	User, Password string
	// Advertise, if set, maps a node's plaintext address to the one that clients
	// are told to use, such as that of a proxy. Nodes reach each other directly.
	Advertise func(addr string) (string, error)
	// ControllerLink, if set, makes the first node the only controller. It maps that
	// one's address to the one that the other nodes use, such as that of a proxy.
	ControllerLink func(addr string) (string, error)
}

// Kafka is a private cluster of Apache Kafka. It creates no topic unasked.
type Kafka struct {
	Brokers       []string    // plaintext addresses as advertised; node id i+1 is at index i
	SecureBrokers []string    // those of the TLS and SASL listener, if there is one
	TLS           *tls.Config // trusts the secure listener
	CAFile        string      // the same trust, as a PEM file

	config    KafkaConfig
	classPath string
	dir       string
	remove    func()
	nodes     []kafkaNode
	link      string // the result of ControllerLink
}

type kafkaNode struct {
	client, internal, controller, secure string
	process                              *Process
}

// StartKafka makes a new cluster and returns once every node serves clients.
// The error wraps ErrNotInstalled if Java or Maven is missing.
func StartKafka(ctx context.Context, config KafkaConfig) (_ *Kafka, err error) {
	k := &Kafka{config: config, nodes: make([]kafkaNode, cmp.Or(config.Nodes, 1))}
	if k.classPath, err = KafkaJars(ctx); err != nil {
		return nil, err
	}
	if k.dir, k.remove, err = TempDir("kafka"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			k.Close()
			err = fmt.Errorf("start Kafka: %w", err)
		}
	}()
	if err := k.assignAddresses(); err != nil {
		return nil, err
	}
	if config.User != "" {
		if err := k.makeCertificate(); err != nil {
			return nil, err
		}
	}
	formats, formatCtx := errgroup.WithContext(ctx)
	all := make([]int, len(k.nodes))
	for i := range all {
		all[i] = i
		formats.Go(func() error { return k.format(formatCtx, i) })
	}
	if err := formats.Wait(); err != nil {
		return nil, err
	}
	return k, k.Restart(ctx, all...)
}

func (k *Kafka) assignAddresses() (err error) {
	for i := range k.nodes {
		node := &k.nodes[i]
		for _, addr := range []*string{&node.client, &node.internal, &node.controller, &node.secure} {
			port, err := FreePort()
			if err != nil {
				return err
			}
			*addr = address(port)
		}
		advertised := node.client
		if k.config.Advertise != nil {
			if advertised, err = k.config.Advertise(node.client); err != nil {
				return err
			}
		}
		k.Brokers = append(k.Brokers, advertised)
		if k.config.User != "" {
			k.SecureBrokers = append(k.SecureBrokers, node.secure)
		}
	}
	if k.config.ControllerLink != nil {
		k.link, err = k.config.ControllerLink(k.nodes[0].controller)
	}
	return err
}

func (k *Kafka) format(ctx context.Context, node int) error {
	if err := os.WriteFile(k.path(node, ".properties"), k.properties(node), 0o600); err != nil {
		return err
	}
	args := slices.Concat(quickJVM, []string{"kafka.tools.StorageTool", "format", "-t", "ZXZlbnRraXQtbG9vcGJhYw", "-c", k.path(node, ".properties")})
	if k.config.User != "" {
		for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
			args = append(args, "--add-scram", fmt.Sprintf("%s=[name=%q,password=%q]", mechanism, k.config.User, k.config.Password))
		}
	}
	return Run(ctx, Java(k.classPath, args...))
}

// Restart starts the nodes at the given indexes on the same ports and data, after
// killing those that run, and returns once they serve clients. That needs a
// majority of all nodes, so restart together those that are down together.
func (k *Kafka) Restart(ctx context.Context, nodes ...int) error {
	k.Kill(nodes...)
	// Kafka's compression libraries unpack themselves into java.io.tmpdir.
	jvm := []string{fmt.Sprintf("-Xmx%dm", cmp.Or(k.config.HeapMB, 1024)), "-Djava.io.tmpdir=" + k.dir}
	if !k.config.FullSpeed {
		jvm = append(jvm, quickJVM...)
	}
	for _, i := range nodes {
		cmd := Java(k.classPath, slices.Concat(jvm, []string{"kafka.Kafka", k.path(i, ".properties")})...)
		cmd.Env = append(cmd.Environ(), k.config.Env...)
		process, err := Start(cmd, k.Log(i))
		if err != nil {
			return err
		}
		k.nodes[i].process = process
	}
	for _, i := range nodes {
		err := k.nodes[i].process.await(ctx, func(ctx context.Context) error {
			cluster, err := DescribeKafka(ctx, k.nodes[i].client)
			for _, other := range nodes {
				if err == nil && !slices.Contains(cluster.Brokers, k.Brokers[other]) {
					err = fmt.Errorf("node %d has not joined", other+1)
				}
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Kill is kill -9 for the nodes at the given indexes.
func (k *Kafka) Kill(nodes ...int) {
	for _, i := range nodes {
		if process := k.nodes[i].process; process != nil {
			process.Kill()
		}
	}
}

// Log is the path of the log of the node at the given index.
func (k *Kafka) Log(node int) string { return k.path(node, ".log") }

// Segment is the path of the first log file of a partition at the node with the given index.
func (k *Kafka) Segment(node int, topic string, partition int) string {
	return filepath.Join(k.path(node, ""), fmt.Sprint(topic, "-", partition), "00000000000000000000.log")
}

func (k *Kafka) path(node int, suffix string) string {
	return filepath.Join(k.dir, "node"+strconv.Itoa(node+1)+suffix)
}

// Close stops the cluster and deletes its data.
func (k *Kafka) Close() {
	for i := range k.nodes {
		k.Kill(i)
	}
	k.remove()
}
