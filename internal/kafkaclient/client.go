// Package kafkaclient is what eventkit adds to franz-go, which does the connections,
// authentication, batching, fetching and group membership.
//
// A [Producer] lets no record overtake a failed one of its key, and makes a rejected
// record fail alone. A [Subscriber] keeps a window of unacknowledged messages, commits the
// acknowledged prefix, and reports gaps. The [Client] itself reads offsets and records
// without a group, and administers topics. Package kafka is its public face, and eventctl
// uses it directly.
package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// ErrClosed is the error of every call after Close.
var ErrClosed = errors.New("the broker is closed")

// Client is a connection to a cluster. It is safe for concurrent use.
type Client struct {
	config Config
	kgo    *kgo.Client
	admin  *kadm.Client
}

// New checks config and returns a Client that connects when it is first used.
func New(config Config) (*Client, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	// Callers repeat whole operations with persist, and each try must see fresh metadata.
	client, err := config.dial(kgo.RequestRetries(3), kgo.MetadataMinAge(10*time.Millisecond))
	if err != nil {
		return nil, err
	}
	return &Client{config: config, kgo: client, admin: kadm.NewClient(client)}, nil
}

// Connect is New, and returns once a broker has answered.
func Connect(ctx context.Context, config Config) (*Client, error) {
	c, err := New(config)
	if err != nil {
		return nil, err
	}
	if err = c.kgo.Ping(ctx); err == nil {
		return c, nil
	}
	c.Close()
	switch {
	case errors.Is(err, errNoToken):
		return nil, err
	case !errors.Is(err, kerr.SaslAuthenticationFailed) && !errors.Is(err, kerr.UnsupportedSaslMechanism):
		return nil, fmt.Errorf("no broker of %s answered (check the addresses, TLS and SASL): %w", strings.Join(config.Brokers, ", "), err)
	case config.OAuthToken != nil:
		return nil, fmt.Errorf("the token from Config.OAuthToken was refused: %w", err)
	}
	return nil, fmt.Errorf("the login in Config.SASL was refused: %w", err)
}

// Close fails the requests in flight. Producers and subscribers are closed separately.
func (c *Client) Close() { c.kgo.Close() }
