package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/dlq/console"
	"github.com/kazmaps/eventkit/internal/schema"
)

func (a *app) consoleCommand() *cobra.Command {
	var (
		address, actor string
		readOnly       bool
	)
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve the operators' web page on loopback",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if host, _, err := net.SplitHostPort(address); err != nil || !isLoopback(host) {
				return usagef("--listen is %q, want a loopback host:port: the page has no login", address)
			}
			config := console.Config{Logger: slog.New(slog.NewTextHandler(a.out.stderr, nil))}
			if name := a.actor(actor); !readOnly {
				config.Operator = func(*http.Request) string { return name }
			}
			page, err := a.console(cmd.Context(), config)
			if err != nil {
				return err
			}
			return a.serve(cmd.Context(), address, loopbackOnly(page))
		},
	}
	cmd.Flags().StringVar(&address, "listen", "127.0.0.1:8642", "loopback `host:port`; port 0 picks a free one")
	cmd.Flags().BoolVar(&readOnly, "read-only", false, "offer no replay or discard")
	registerActor(cmd, &actor)
	return cmd
}

func (a *app) console(ctx context.Context, config console.Config) (http.Handler, error) {
	name, err := a.schema()
	if err != nil {
		return nil, err
	}
	pool, err := a.postgres(ctx)
	if err != nil {
		return nil, err
	}
	if err := schema.Check(ctx, pool, name); err != nil {
		return nil, err
	}
	switch config.Broker, err = a.optionalBroker(ctx); {
	case isUsage(err):
		return nil, err
	case err != nil:
		a.out.warn("%s; the page will show no lag", errorLine(err))
	}
	config.Schema = name.String()
	return console.New(pool, config)
}

func (a *app) serve(ctx context.Context, address string, handler http.Handler) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	location := "http://" + listener.Addr().String() + "/"
	a.out.line("The console is at %s", location)
	a.out.object(struct {
		URL string `json:"url"`
	}{location})
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, BaseContext: func(net.Listener) context.Context { return ctx }}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// loopbackOnly refuses foreign Host names: a site can point its own name at 127.0.0.1,
// and would then count as the page's origin.
func loopbackOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isLoopback((&url.URL{Host: r.Host}).Hostname()) {
			http.Error(w, "the console answers only as localhost", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}
