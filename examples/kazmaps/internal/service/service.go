// Package service is the skeleton that the four services share: a pool, an outbox,
// a consumer and an HTTP server, started and stopped together.
package service

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/outbox"
	"github.com/kazmaps/eventkit/topics"
)

// Service is what a service registers its routes and handlers with.
type Service struct {
	Outbox   *outbox.Outbox
	Consumer *inbox.Consumer

	pool *pgxpool.Pool
	mux  *http.ServeMux
}

// Main runs a service on ADDR, DATABASE_URL and KAFKA_BROKERS until it is
// interrupted. Its tables live in the Postgres schema <name>_service. own lists
// its topics beyond the built-in catalog's.
func Main(name, tables string, register func(*Service), own ...topics.Topic) {
	if err := run(name, tables, register, own); err != nil {
		slog.Error("stopped", "service", name, "error", err)
		os.Exit(1)
	}
}

func run(name, tables string, register func(*Service), own []topics.Topic) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	address := os.Getenv("ADDR")
	if address == "" {
		return errors.New("set ADDR to the host:port to listen on")
	}
	pool, err := openSchema(ctx, name+"_service", tables)
	if err != nil {
		return err
	}
	defer pool.Close()
	broker, err := kafka.Connect(ctx, kafka.Config{Brokers: strings.Split(os.Getenv("KAFKA_BROKERS"), ",")})
	if err != nil {
		return err
	}
	defer broker.Close()

	s := &Service{pool: pool, mux: http.NewServeMux()}
	if s.Outbox, err = outbox.New(pool, outbox.Config{Service: name}); err != nil {
		return err
	}
	if s.Consumer, err = inbox.New(pool, inbox.Config{Service: name}); err != nil {
		return err
	}
	if err := errors.Join(s.Outbox.Migrate(ctx), broker.EnsureTopics(ctx, append(event.KazMaps.Topics(), own...)...)); err != nil {
		return err
	}
	register(s)
	s.mux.HandleFunc("GET /ready", s.ready)

	server := &http.Server{Addr: address, Handler: envelope.Middleware(s.mux), ReadHeaderTimeout: 10 * time.Second}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.Outbox.Relay(ctx, broker) })
	group.Go(func() error { return s.Consumer.Run(ctx, broker) })
	group.Go(func() error { return Serve(ctx, server) })
	return group.Wait()
}

// Serve runs server until ctx ends.
func Serve(ctx context.Context, server *http.Server) error {
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func openSchema(ctx context.Context, schema, tables string) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(os.Getenv("DATABASE_URL"))
	if err != nil {
		return nil, err
	}
	config.ConnConfig.RuntimeParams["search_path"] = schema
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if _, err := pool.Exec(ctx, "CREATE SCHEMA IF NOT EXISTS "+pgx.Identifier{schema}.Sanitize()+";"+tables); err != nil {
		pool.Close()
		return nil, err
	}
	return pool, nil
}

func (s *Service) ready(w http.ResponseWriter, r *http.Request) {
	if err := errors.Join(s.Outbox.Health(r.Context()), s.Consumer.Health(r.Context())); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}
