package kafka

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"time"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
)

// Config says how to reach a cluster. Only Brokers is required.
type Config struct {
	// Brokers are the host:port of some of the cluster's brokers.
	Brokers []string
	// ClientID shows in the brokers' logs and quotas. The default is "eventkit".
	ClientID string
	// TLS turns encryption on. An empty tls.Config trusts the system's roots.
	TLS *tls.Config
	// SASL is a login with a password. The default is none.
	SASL SASL
	// OAuthToken logs in with SASL OAUTHBEARER, which Amazon MSK's IAM uses too, in
	// place of SASL. It is called for each new connection, perhaps concurrently, and
	// before a session expires, so it should cache a token that is costly to get.
	OAuthToken func(context.Context) (string, error) `json:"-"`
	// Compression is how published batches are compressed. The default is not at all.
	// Subscribers read every kind, whatever is set here.
	Compression Compression
	// Partitioner maps keys to partitions. The default is Murmur2. All publishers
	// of a topic must agree, or a key's records are not in one partition.
	Partitioner Partitioner
	// ReplicationFactor is for the topics that EnsureTopics creates, unless they
	// name their own. The default is 3, or the number of brokers if that is less.
	ReplicationFactor int
	// PublishTimeout is how long a publishing call waits with nothing acknowledged, unless
	// its context ends first. The default is 30 s.
	PublishTimeout time.Duration
	// SessionTimeout is how long a group waits for a silent member before it gives
	// its partitions to the others. The default is 10 s. Brokers accept 6 s to
	// 30 min unless they are configured otherwise.
	SessionTimeout time.Duration
	// RequestTimeout is how long a broker may take to accept a connection or answer a
	// request before the connection is replaced. The default is 10 s. Raise it for a
	// slow link, and to 60 s for Azure Event Hubs.
	RequestTimeout time.Duration
	// RebalanceTimeout is how long a rebalance may wait for the group's slowest member.
	// The default is 1 min. Raise it if other clients in the group take longer to rejoin.
	RebalanceTimeout time.Duration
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

// Compression names a codec, as Kafka's compression.type does.
type Compression string

// The codecs. Zstd packs tightest, and LZ4 and Snappy cost the least time.
const (
	Gzip   Compression = "gzip"
	Snappy Compression = "snappy"
	LZ4    Compression = "lz4"
	Zstd   Compression = "zstd"
)

func (c Config) client() kafkaclient.Config {
	return kafkaclient.Config{
		Brokers: c.Brokers, ClientID: c.ClientID, TLS: c.TLS, OAuthToken: c.OAuthToken,
		SASL:        kafkaclient.SASL{Mechanism: string(c.SASL.Mechanism), Username: c.SASL.Username, Password: c.SASL.Password},
		Partitioner: string(c.Partitioner), Compression: string(c.Compression), ReplicationFactor: c.ReplicationFactor,
		PublishTimeout: c.PublishTimeout, RequestTimeout: c.RequestTimeout,
		SessionTimeout: c.SessionTimeout, RebalanceTimeout: c.RebalanceTimeout, Logger: c.Logger,
	}
}
