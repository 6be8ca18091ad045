package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// ErrClosed is the error of every call after Close.
var ErrClosed = errors.New("the broker is closed")

// Client is a connection to a cluster. It is safe for concurrent use.
type Client struct {
	config Config
	kgo    *kgo.Client
	admin  *kadm.Client
	// live are the brokers' addresses as last seen. Writers and subscribers are made at any
	// time, and by then the configured brokers may be the ones that are down.
	live atomic.Pointer[[]string]
}

// New checks config and returns a Client that connects when it is first used.
func New(config Config) (*Client, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	c := &Client{config: config}
	c.live.Store(new([]string))
	// Callers repeat whole operations with persist, and each try must see fresh metadata.
	if c.kgo, err = c.dial(kgo.RequestRetries(3), kgo.MetadataMinAge(10*time.Millisecond)); err != nil {
		return nil, err
	}
	c.admin = kadm.NewClient(c.kgo)
	return c, nil
}

// Connect is New, and returns once a broker has answered.
func Connect(ctx context.Context, config Config) (*Client, error) {
	c, err := New(config)
	if err != nil {
		return nil, err
	}
	if err := c.Ping(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Ping returns nil if a broker answers, and otherwise says what to check.
func (c *Client) Ping(ctx context.Context) error {
	err := c.kgo.Ping(ctx)
	switch {
	case err == nil:
		_, _ = c.lookUp(ctx, nil) // only to learn of the other brokers
		return nil
	case errors.Is(err, errNoToken):
		return err
	case !errors.Is(err, kerr.SaslAuthenticationFailed) && !errors.Is(err, kerr.UnsupportedSaslMechanism):
		return fmt.Errorf("no broker of %s answered (check the addresses, TLS and SASL): %w", strings.Join(c.config.Brokers, ", "), err)
	case c.config.OAuthToken != nil:
		return fmt.Errorf("the token from Config.OAuthToken was refused: %w", err)
	}
	return fmt.Errorf("the login in Config.SASL was refused: %w", err)
}

// Close fails the requests in flight. Producers and subscribers are closed separately.
func (c *Client) Close() { c.kgo.Close() }

// dial returns a franz-go client with the options that all of ours share.
func (c *Client) dial(options ...kgo.Opt) (*kgo.Client, error) {
	// From version 10 commits name their topics by ids, which older brokers do not give us.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetCommit.Int16(), 9)
	versions.SetMaxKeyVersion(kmsg.OffsetFetch.Int16(), 9)
	return kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(slices.Concat(*c.live.Load(), c.config.Brokers)...), kgo.ClientID(c.config.ClientID),
		kgo.Dialer(c.config.connect), kgo.SASL(c.config.login()...),
		kgo.RequestTimeoutOverhead(c.config.RequestTimeout), kgo.RetryBackoffFn(backoff.Delay),
		kgo.MaxVersions(versions), kgo.BrokerMaxReadBytes(2 * hugeBytes), kgo.DisableClientMetrics(),
	}, options...)...)
}
