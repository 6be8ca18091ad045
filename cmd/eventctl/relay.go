package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/kazmaps/eventkit/internal/wire/names"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/outbox"
)

type relayFlags struct {
	service, address string
	partitioner      partitionerFlag
}

func (a *app) relayCommand() *cobra.Command {
	var flags relayFlags
	cmd := &cobra.Command{
		Use:   "relay --service S",
		Short: "Send a service's outbox to Kafka, for a service that adds its events in SQL",
		Long: `Send a service's outbox to Kafka until SIGTERM or Ctrl-C, and ride out outages of Postgres and Kafka.
Several may run at once: one is active, and the others stand by. The log goes to standard error.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := names.Check("--service", flags.service); err != nil {
				return usageError{err}
			}
			return a.relay(cmd.Context(), flags)
		},
	}
	cmd.Flags().StringVar(&flags.service, "service", "", "the service, as it is given to add_event (required)")
	cmd.Flags().StringVar(&flags.address, "listen", "", "`host:port` at which to serve /healthz and /metrics")
	flags.partitioner.register(cmd)
	return cmd
}

func (a *app) relay(ctx context.Context, flags relayFlags) error {
	logger := slog.New(slog.NewTextHandler(a.out.stderr, nil))
	db, err := a.usualDatabase(ctx)
	if err != nil {
		return err
	}
	config, err := a.publisherConfig(flags.partitioner.value())
	if err != nil {
		return err
	}
	config.Logger = logger
	broker, err := kafka.New(config)
	if err != nil {
		return brokerError(err)
	}
	defer broker.Close()

	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry))
	if err != nil {
		return err
	}
	box, err := outbox.New(db.Pool, outbox.Config{
		Service: flags.service, Schema: db.Schema.String(), Logger: logger,
		MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)),
	})
	if err != nil {
		return err
	}
	if flags.address != "" {
		stop, err := serveRelay(ctx, flags.address, box, registry, logger)
		if err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
		defer stop()
	}
	return box.Relay(ctx, broker)
}

// serveRelay serves health and metrics until stop is called.
func serveRelay(ctx context.Context, address string, box *outbox.Outbox, metrics prometheus.Gatherer, logger *slog.Logger) (stop func(), err error) {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	// Every other path is the health check, whatever a platform calls it.
	routes.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		if err := box.Health(r.Context()); err != nil {
			http.Error(w, errorLine(err), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	logger.InfoContext(ctx, "serving /healthz and /metrics", "url", "http://"+listener.Addr().String())
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			logger.ErrorContext(ctx, "/healthz and /metrics are no longer served", "error", err)
		}
	}()
	return func() { _ = server.Close() }, nil
}
