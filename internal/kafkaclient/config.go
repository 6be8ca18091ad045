package kafkaclient

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Config says how to reach a cluster. Its fields mean what those of kafka.Config do.
type Config struct {
	Brokers           []string
	ClientID          string
	TLS               *tls.Config
	SASL              SASL
	OAuthToken        func(context.Context) (string, error)
	Partitioner       string
	Compression       string
	ReplicationFactor int
	Logger            *slog.Logger

	PublishTimeout, RequestTimeout, SessionTimeout, RebalanceTimeout time.Duration
}

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

// resolve fills in the defaults, or names the field that is wrong.
func (c Config) resolve() (Config, error) {
	c.Brokers = slices.Clone(c.Brokers)
	c.ClientID = cmp.Or(c.ClientID, "eventkit")
	c.TLS = c.TLS.Clone()
	c.Partitioner = cmp.Or(c.Partitioner, "murmur2")
	c.Compression = cmp.Or(c.Compression, "none")
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.PublishTimeout = cmp.Or(c.PublishTimeout, 30*time.Second)
	c.RequestTimeout = cmp.Or(c.RequestTimeout, 10*time.Second)
	c.SessionTimeout = cmp.Or(c.SessionTimeout, 10*time.Second)
	c.RebalanceTimeout = cmp.Or(c.RebalanceTimeout, time.Minute)

	_, knownCodec := codecs[c.Compression]
	switch bad := slices.IndexFunc(c.Brokers, invalidAddress); {
	case len(c.Brokers) == 0:
		return c, errors.New("Config.Brokers is empty, want at least one host:port")
	case bad >= 0:
		// Not quoted: a URL pasted here may hold a password.
		return c, fmt.Errorf("Config.Brokers[%d] is not one host:port, such as localhost:9092", bad)
	case len(c.ClientID) > 255:
		return c, fmt.Errorf("Config.ClientID has %d bytes, want at most 255", len(c.ClientID))
	case partitioners[c.Partitioner] == nil:
		return c, fmt.Errorf(`Config.Partitioner is %q, want "murmur2" or "fnv"`, c.Partitioner)
	case !knownCodec:
		return c, fmt.Errorf("Config.Compression is %q, want none, gzip, snappy, lz4 or zstd", c.Compression)
	case c.ReplicationFactor < 0 || c.ReplicationFactor > math.MaxInt16:
		return c, fmt.Errorf("Config.ReplicationFactor is %d, want 1 to the number of brokers", c.ReplicationFactor)
	case c.PublishTimeout < time.Millisecond:
		return c, fmt.Errorf("Config.PublishTimeout is %s, want at least 1ms", c.PublishTimeout)
	}
	return c, cmp.Or(
		checkTimeout("Config.RequestTimeout", c.RequestTimeout, 15*time.Minute),
		checkTimeout("Config.SessionTimeout", c.SessionTimeout, 30*time.Minute),
		checkTimeout("Config.RebalanceTimeout", c.RebalanceTimeout, 30*time.Minute),
		c.checkLogin())
}

func checkTimeout(field string, d, longest time.Duration) error {
	if d < time.Second || d > longest {
		return fmt.Errorf("%s is %s, want 1s to %s", field, d, longest)
	}
	return nil
}

func invalidAddress(addr string) bool {
	host, port, err := net.SplitHostPort(addr)
	if err != nil || host == "" || strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r == '@' || r == '/' || r == ',' }) {
		return true
	}
	n, err := strconv.ParseUint(port, 10, 16)
	return err != nil || n == 0
}
