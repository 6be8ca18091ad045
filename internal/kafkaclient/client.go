// Package kafkaclient talks to a Kafka cluster: connections, metadata, offsets,
// reading without a group, and topic administration. Package kafka builds its
// publisher and subscriber on it, and eventctl uses it directly.
//
// It uses sarama for connections and the wire protocol only. sarama's client,
// producer and consumer take no context, and decide on their own when metadata
// is fresh enough and how much to buffer.
package kafkaclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

const (
	// RequestTimeout bounds a request that a broker answers without waiting.
	RequestTimeout = 5 * time.Second
	longestRequest = time.Hour
	maxIdle        = 8 // connections kept for each broker
)

// ErrClosed is the error of every call after Close.
var ErrClosed = errors.New("the broker is closed")

// Client is a pool of connections to a cluster. Each request has a connection to
// itself, so a long poll delays nothing. It is safe for concurrent use.
type Client struct {
	config Config

	mu        sync.Mutex
	closed    bool
	idle      map[string][]*link
	open      map[*link]struct{}
	known     []string // brokers of the latest metadata
	preferred string   // where to ask first what any broker can answer
}

type link struct {
	conn   net.Conn
	broker *sarama.Broker
}

func (l *link) close() {
	// The socket goes first: sarama holds its lock while it waits for a reply.
	_ = l.conn.Close()
	_ = l.broker.Close()
}

// Connect checks config and returns once a broker has answered.
func Connect(ctx context.Context, config Config) (*Client, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	config.Brokers = slices.Clone(config.Brokers)
	config.ClientID = cmp.Or(config.ClientID, "eventkit")
	config.TLS = config.TLS.Clone()
	c := &Client{config: config, idle: map[string][]*link{}, open: map[*link]struct{}{}}
	if _, err := c.Metadata(ctx, nil); err != nil {
		c.Close()
		if errors.Is(err, sarama.ErrSASLAuthenticationFailed) || errors.Is(err, sarama.ErrUnsupportedSASLMechanism) {
			return nil, fmt.Errorf("the login in Config.SASL was refused: %w", err)
		}
		return nil, fmt.Errorf("no broker answered (check the addresses, TLS and SASL): %w", err)
	}
	return c, nil
}

// Close closes all connections, which fails the requests in flight.
func (c *Client) Close() {
	c.mu.Lock()
	links := slices.Collect(maps.Keys(c.open))
	c.closed = true
	clear(c.idle)
	clear(c.open)
	c.mu.Unlock()
	for _, l := range links {
		l.close()
	}
}

// Call sends one request, such as (*sarama.Broker).Fetch, to the broker at addr.
// It gives up when ctx ends or after timeout. The request may be sent twice.
func Call[Request, Response any](ctx context.Context, c *Client, addr string, timeout time.Duration,
	send func(*sarama.Broker, Request) (Response, error), request Request,
) (response Response, err error) {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	exchange := func(b *sarama.Broker) (err error) {
		response, err = send(b, request)
		return err
	}
	reused, err := c.use(limited, addr, exchange)
	if err != nil && reused && limited.Err() == nil {
		// The broker may have restarted, or closed the connection as idle.
		_, err = c.use(limited, addr, exchange)
	}
	switch {
	case err == nil:
		return response, nil
	case ctx.Err() != nil:
		return response, ctx.Err()
	case limited.Err() != nil:
		c.suspect(addr)
		return response, fmt.Errorf("broker %s: no answer within %s", addr, timeout.Round(time.Millisecond))
	}
	return response, fmt.Errorf("broker %s: %w", addr, err)
}

// CallAny is Call for a request that any broker can answer. It tries each known
// broker once.
func CallAny[Request, Response any](ctx context.Context, c *Client,
	send func(*sarama.Broker, Request) (Response, error), request func() Request,
) (response Response, err error) {
	for _, addr := range c.candidates() {
		response, err = Call(ctx, c, addr, RequestTimeout, send, request())
		if err == nil {
			c.mu.Lock()
			c.preferred = addr
			c.mu.Unlock()
			break
		}
		if ctx.Err() != nil {
			break
		}
	}
	return response, err
}

// candidates lists all addresses once each, in a ring that starts at the preferred one.
func (c *Client) candidates() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ring()
}

func (c *Client) ring() []string {
	all := slices.Concat(c.known, c.config.Brokers)
	slices.Sort(all)
	all = slices.Compact(all)
	first := max(0, slices.Index(all, c.preferred))
	return slices.Concat(all[first:], all[:first])
}

// suspect drops the idle connections to a broker that failed, which have probably
// failed with it, and stops asking it first.
func (c *Client) suspect(addr string) {
	c.mu.Lock()
	links := c.idle[addr]
	delete(c.idle, addr)
	if ring := c.ring(); ring[0] == addr {
		c.preferred = ring[1%len(ring)]
	}
	c.mu.Unlock()
	for _, l := range links {
		c.discard(l)
	}
}

func (c *Client) use(ctx context.Context, addr string, exchange func(*sarama.Broker) error) (reused bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	l, reused, err := c.take(ctx, addr)
	if err != nil {
		return false, err
	}
	if !reused {
		err = l.broker.Open(c.config.sarama(l.conn))
	}
	disarm := context.AfterFunc(ctx, l.close)
	if err == nil {
		err = exchange(l.broker)
	}
	if intact := disarm(); intact && err == nil {
		c.release(addr, l)
		return reused, nil
	}
	c.discard(l)
	if err != nil && ctx.Err() == nil {
		c.suspect(addr)
	}
	return reused, err
}

func (c *Client) take(ctx context.Context, addr string) (l *link, reused bool, err error) {
	c.mu.Lock()
	if idle := c.idle[addr]; len(idle) > 0 {
		l, c.idle[addr] = idle[len(idle)-1], idle[:len(idle)-1]
	}
	closed := c.closed
	c.mu.Unlock()
	if l != nil {
		return l, true, nil
	}
	if closed {
		return nil, false, ErrClosed
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, false, err
	}
	l = &link{conn: conn, broker: sarama.NewBroker(addr)}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		l.close()
		return nil, false, ErrClosed
	}
	c.open[l] = struct{}{}
	return l, false, nil
}

func (c *Client) release(addr string, l *link) {
	c.mu.Lock()
	keep := !c.closed && len(c.idle[addr]) < maxIdle
	if keep {
		c.idle[addr] = append(c.idle[addr], l)
	}
	c.mu.Unlock()
	if !keep {
		c.discard(l)
	}
}

func (c *Client) discard(l *link) {
	c.mu.Lock()
	delete(c.open, l)
	c.mu.Unlock()
	l.close()
}
