package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/dlq/console"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/monitor"
	"github.com/kazmaps/eventkit/internal/schema"
)

func (a *app) consoleCommand() *cobra.Command {
	var (
		address, actor string
		readOnly       bool
		named          databaseFlags
		maxAge         time.Duration
		catalogs       catalogFlag
	)
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve the operators' web page on loopback",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if host, _, err := net.SplitHostPort(address); err != nil || !isLoopback(host) {
				return usagef("--listen is %q, want a loopback host:port: the page is plain HTTP", address)
			}
			if maxAge <= 0 {
				return usagef("--max-age is %s, want a positive duration", maxAge)
			}
			config := console.Config{MaxAge: maxAge, Logger: slog.New(slog.NewTextHandler(a.out.stderr, nil))}
			if name := a.actor(actor); !readOnly {
				config.Operator = func(*http.Request) string { return name }
			}
			known, err := catalogs.load()
			if err != nil {
				return err
			}
			page, err := a.console(cmd.Context(), named, config)
			if err != nil {
				return err
			}
			page.(admin.CatalogUser).UseCatalog(known) //nolint:errcheck // it always is one
			return a.serve(cmd.Context(), address, page)
		},
	}
	cmd.Flags().StringVar(&address, "listen", "127.0.0.1:8642", "loopback `host:port`; port 0 picks a free one")
	cmd.Flags().BoolVar(&readOnly, "read-only", false, "offer no actions")
	cmd.Flags().DurationVar(&maxAge, "max-age", monitor.DefaultMaxAge, "how long an event may be under way before it is a problem")
	named.register(cmd)
	catalogs.register(cmd)
	registerActor(cmd, &actor)
	return cmd
}

// console waits for no broker and for no database that --database names: the page
// is needed most when one is down. It says so, and recovers when they are back.
func (a *app) console(ctx context.Context, named databaseFlags, config console.Config) (http.Handler, error) {
	if len(a.brokerAddresses()) > 0 {
		settings, err := a.brokerConfig()
		if err != nil {
			return nil, err
		}
		client, err := kafkaclient.New(settings)
		if err != nil {
			return nil, brokerError(err)
		}
		a.closers = append(a.closers, client.Close)
		config.Broker = client
	}
	all, err := a.databases(ctx, named)
	if err != nil {
		return nil, err
	}
	if len(named) == 0 {
		// With one database, a mistake in its URL is better told at the prompt.
		db := all[0]
		if err := ping(ctx, db.Pool); err != nil {
			return nil, err
		}
		if err := schema.Check(ctx, db.Pool, db.Schema); err != nil {
			return nil, err
		}
		config.Schema = db.Schema.String()
		return console.New(db.Pool, config)
	}
	databases := make([]console.Database, len(all))
	for i, db := range all {
		databases[i] = console.Database{Name: db.Name, Pool: db.Pool, Schema: db.Schema.String()}
	}
	return console.NewMulti(databases, config)
}

func (a *app) serve(ctx context.Context, address string, page http.Handler) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	login := newLogin()
	location := login.address(listener.Addr().String())
	a.out.line("The console is at %s", location)
	a.out.object(struct {
		URL string `json:"url"`
	}{location})
	server := &http.Server{Handler: login.guard(page), ReadHeaderTimeout: 10 * time.Second, BaseContext: func(net.Listener) context.Context { return ctx }}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
