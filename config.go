package eventkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/pgurl"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/wire/names"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/outbox"
	"github.com/kazmaps/eventkit/topics"
)

// Config configures a [Service]. Only Service is required.
type Config struct {
	// Service is the service's name: the Publisher of the events that it adds, and its consumer group.
	Service string
	// Topics are created, if they are missing, once Kafka answers.
	Topics []topics.Topic
	// Pool is yours to close. By default Open makes one from DATABASE_URL, with 8 connections
	// more than Inbox.Concurrency unless the URL sets pool_max_conns.
	Pool *pgxpool.Pool
	// Kafka, if it names no broker, takes the fields that are not set from [kafka.ConfigFromEnv].
	Kafka kafka.Config
	// Outbox and Inbox need no Service. Their Schema defaults to EVENTKIT_SCHEMA, as eventctl's does.
	Outbox outbox.Config
	Inbox  inbox.Config
	// DrainTimeout is how long requests get to finish at a stop. Default 8 s.
	DrainTimeout time.Duration
	// Logger is the default of Kafka, Outbox and Inbox too. Default slog.Default().
	Logger *slog.Logger
}

// resolve fills in the defaults, all but the pool.
func (c Config) resolve() (Config, error) {
	if err := names.Check("Config.Service", c.Service); err != nil {
		return c, err
	}
	if c.DrainTimeout < 0 {
		return c, fmt.Errorf("Config.DrainTimeout is %s, want a positive duration", c.DrainTimeout)
	}
	for i, topic := range c.Topics {
		if err := topics.Validate(topic.Name); err != nil {
			return c, fmt.Errorf("Config.Topics[%d]: %w", i, err)
		}
	}
	tables := os.Getenv("EVENTKIT_SCHEMA")
	if _, err := schema.Parse(tables); err != nil {
		return c, fmt.Errorf("EVENTKIT_SCHEMA: %w", err)
	}
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 8*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())

	c.Outbox.Service = cmp.Or(c.Outbox.Service, c.Service)
	c.Outbox.Schema = cmp.Or(c.Outbox.Schema, tables)
	c.Outbox.Logger = cmp.Or(c.Outbox.Logger, c.Logger)
	c.Inbox.Service = cmp.Or(c.Inbox.Service, c.Service)
	c.Inbox.Group = cmp.Or(c.Inbox.Group, c.Inbox.Service)
	c.Inbox.Schema = cmp.Or(c.Inbox.Schema, tables)
	c.Inbox.Logger = cmp.Or(c.Inbox.Logger, c.Logger)
	c.Kafka.Logger = cmp.Or(c.Kafka.Logger, c.Logger)
	if len(c.Kafka.Brokers) > 0 {
		return c, nil
	}
	var err error
	c.Kafka, err = withEnv(c.Kafka)
	return c, err
}

func withEnv(c kafka.Config) (kafka.Config, error) {
	env, err := kafka.ConfigFromEnv()
	if err != nil {
		return c, err
	}
	c.Brokers = env.Brokers
	c.TLS = cmp.Or(c.TLS, env.TLS)
	c.Compression = cmp.Or(c.Compression, env.Compression)
	c.RequestTimeout = cmp.Or(c.RequestTimeout, env.RequestTimeout)
	c.PublishTimeout = cmp.Or(c.PublishTimeout, env.PublishTimeout)
	if c.SASL == (kafka.SASL{}) && c.OAuthToken == nil {
		c.SASL, c.OAuthToken = env.SASL, env.OAuthToken
	}
	return c, nil
}

const (
	// defaultConcurrency is the default of inbox.Config.Concurrency.
	defaultConcurrency = 16
	// spareConnections are for requests, the relay and the consumers' own statements.
	spareConnections = 8
	connectTimeout   = 10 * time.Second
)

// poolFromEnv connects to DATABASE_URL.
func poolFromEnv(ctx context.Context, concurrency int) (*pgxpool.Pool, error) {
	url := os.Getenv("DATABASE_URL")
	if url == "" {
		return nil, errors.New("DATABASE_URL is not set, want postgres://user@host:5432/database")
	}
	config, err := pgurl.Parse(url)
	if err != nil {
		return nil, fmt.Errorf("DATABASE_URL %w", err)
	}
	// A pool's config does not say whether its size was given, but a single connection's does.
	if single, err := pgx.ParseConfig(url); err == nil && single.RuntimeParams["pool_max_conns"] == "" {
		handlers := cmp.Or(concurrency, defaultConcurrency)
		config.MaxConns = int32(min(max(handlers, 1), math.MaxInt16)) + spareConnections
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, connectTimeout)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("DATABASE_URL: %w", err)
	}
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		return nil, fmt.Errorf("connecting to DATABASE_URL: %w", err)
	}
	return pool, nil
}
