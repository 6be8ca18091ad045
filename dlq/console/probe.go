package console

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/singleflight"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	// A page waits this long for a server to answer at all, and briefly for one that last did not.
	reachTimeout = 5 * time.Second
	reachAgain   = 300 * time.Millisecond
)

var errNoAnswer = fmt.Errorf("no answer within %s", reachTimeout)

// probe fails soon for a server that is away, where a query could wait for a minute.
type probe struct {
	ping func(context.Context) error
	// describe names the server in a ping's error.
	describe func(error) error

	pings singleflight.Group
	down  atomic.Pointer[error] // the result of the last ping, if it failed
}

func postgresProbe(pool *pgxpool.Pool) *probe {
	server := &pool.Config().ConnConfig.Config
	return &probe{ping: pool.Ping, describe: func(err error) error { return admin.CannotConnect(server, err) }}
}

// kafkaProbe never fails without a broker, or for one that is not ours.
func kafkaProbe(broker Broker) *probe {
	p := &probe{
		ping:     func(context.Context) error { return nil },
		describe: func(err error) error { return fmt.Errorf("cannot connect to Kafka: %w", err) },
	}
	if ours, ok := transport.LogOf(broker).(interface{ Ping(context.Context) error }); ok {
		p.ping = ours.Ping
	}
	return p
}

func (p *probe) reach(ctx context.Context) error {
	// The ping outlasts a page that gives up on it, so that the next page has its answer.
	answer := p.pings.DoChan("", func() (any, error) { return nil, p.run(context.WithoutCancel(ctx)) })
	patience, silence := reachTimeout, p.failure(errNoAnswer)
	if down := p.down.Load(); down != nil {
		patience, silence = reachAgain, *down
	}
	select {
	case result := <-answer:
		return result.Err
	case <-time.After(patience):
		return silence
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *probe) run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	err := p.ping(ctx)
	if err == nil {
		p.down.Store(nil)
		return nil
	}
	if ctx.Err() != nil {
		err = errNoAnswer
	}
	err = p.failure(err)
	p.down.Store(&err)
	return err
}

func (p *probe) failure(err error) error {
	return refusal{p.describe(err), http.StatusServiceUnavailable}
}

// reachKafka returns the broker, or nil and a notice on the page if that is down. What
// Postgres knows matters most then, and need not wait for it.
func (p *page) reachKafka(ctx context.Context) Broker {
	if err := p.kafka.reach(ctx); err != nil {
		p.report(ctx, "", err)
		return nil
	}
	return p.config.Broker
}
