package kafka

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"time"

	"github.com/IBM/sarama"
)

// Config says how to reach a cluster. Only Brokers is required.
type Config struct {
	// Brokers are the host:port of some of the cluster's brokers.
	Brokers []string
	// ClientID shows in the brokers' logs and quotas. The default is "eventkit".
	ClientID string
	// TLS turns encryption on. An empty tls.Config trusts the system's roots.
	TLS *tls.Config
	// SASL is the login. The default is none.
	SASL SASL
	// Partitioner maps keys to partitions. The default is Murmur2. All publishers
	// of a topic must agree, or a key's records are not in one partition.
	Partitioner Partitioner
	// ReplicationFactor is for the topics that EnsureTopics creates, unless they
	// name their own. The default is 3, or the number of brokers if that is less.
	ReplicationFactor int
	// PublishTimeout is how long a publishing call rides out an outage, unless its
	// context ends first. The default is 30 s.
	PublishTimeout time.Duration
	// SessionTimeout is how long a group waits for a silent member before it gives
	// its partitions to the others. The default is 10 s. Brokers accept 6 s to
	// 30 min unless they are configured otherwise.
	SessionTimeout time.Duration
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// SASL is a login. Printing or logging one does not show its password.
type SASL struct {
	Mechanism Mechanism
	Username  string
	Password  string `json:"-"`
}

// String returns the mechanism and the user.
func (s SASL) String() string { return fmt.Sprintf("{%s %s}", s.Mechanism, s.Username) }

// GoString is String for the %#v verb.
func (s SASL) GoString() string { return "kafka.SASL" + s.String() }

// Mechanism is a SASL mechanism, by the name that Kafka gives it.
type Mechanism string

// The supported mechanisms. Plain sends the password as it is: use it with TLS.
const (
	Plain       Mechanism = "PLAIN"
	SCRAMSHA256 Mechanism = "SCRAM-SHA-256"
	SCRAMSHA512 Mechanism = "SCRAM-SHA-512"
)

// Partitioner names a way to map keys to partitions.
type Partitioner string

const (
	// Murmur2 agrees with Kafka's Java client.
	Murmur2 Partitioner = "murmur2"
	// FNV agrees with sarama's default, and so with the stock Watermill publisher.
	FNV Partitioner = "fnv"
)

// hasher returns a function from a key to its partition, for one goroutine at a time.
func (p Partitioner) hasher() func(key []byte, partitions int) int {
	partitioner := sarama.NewMurmur2Partitioner("")
	if p == FNV {
		partitioner = sarama.NewHashPartitioner("")
	}
	var key sarama.ByteEncoder
	msg := &sarama.ProducerMessage{Key: &key}
	return func(k []byte, partitions int) int {
		key = k
		id, _ := partitioner.Partition(msg, int32(partitions)) //nolint:gosec // counted by the protocol, in an int32; bytes always encode
		return int(id)
	}
}

const maxSessionTimeout = 30 * time.Minute

// resolve fills in the defaults, or names the field that is wrong. The fields
// about connections are checked by package cluster.
func (c Config) resolve() (Config, error) {
	c.Partitioner = cmp.Or(c.Partitioner, Murmur2)
	c.PublishTimeout = cmp.Or(c.PublishTimeout, 30*time.Second)
	c.SessionTimeout = cmp.Or(c.SessionTimeout, 10*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	switch {
	case c.Partitioner != Murmur2 && c.Partitioner != FNV:
		return c, fmt.Errorf("Config.Partitioner is %q, want %q or %q", c.Partitioner, Murmur2, FNV)
	case c.PublishTimeout < time.Millisecond:
		return c, fmt.Errorf("Config.PublishTimeout is %s, want at least 1ms", c.PublishTimeout)
	case c.SessionTimeout < time.Second || c.SessionTimeout > maxSessionTimeout:
		return c, fmt.Errorf("Config.SessionTimeout is %s, want 1s to %s", c.SessionTimeout, maxSessionTimeout)
	}
	return c, nil
}
