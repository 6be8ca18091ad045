// Kazmaps starts the user, review, media and notification services, each as a
// process of its own, and stands in for moderation, a push provider and a booking service.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/kafka"
)

var (
	services = []string{"user", "review", "media", "notification"}
	everyone = slices.Concat(services, []string{"moderation", "provider", "booking"})
)

func main() {
	firstPort := flag.Int("port", 8081, "the first of seven loopback ports; 0 picks free ones")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *firstPort); err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "kazmaps:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, firstPort int) error {
	config, err := kafka.ConfigFromEnv()
	if err != nil {
		return fmt.Errorf("%w; or have servers started with: make example NAME=kazmaps", err)
	}
	bin, err := os.MkdirTemp("", "kazmaps")
	if err != nil {
		return err
	}
	defer os.RemoveAll(bin)
	if err := build(ctx, bin); err != nil {
		return err
	}
	addresses, err := pickAddresses(ctx, firstPort)
	if err != nil {
		return err
	}

	broker, err := kafka.Connect(ctx, config)
	if err != nil {
		return err
	}
	defer broker.Close()
	// Moderation's stand-in has no outbox to wait in, so its topics have to exist first.
	if err := broker.EnsureTopics(ctx, event.KazMaps.Topics()...); err != nil {
		return err
	}

	env := append(os.Environ(), "MEDIA_URL=http://"+addresses["media"], "PROVIDER_URL=http://"+addresses["provider"])
	group, ctx := errgroup.WithContext(ctx)
	for _, name := range services {
		cmd := exec.CommandContext(ctx, filepath.Join(bin, name)) //nolint:gosec // built just now
		cmd.Env = slices.Concat(env, []string{"ADDR=" + addresses[name]})
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		group.Go(func() error { return supervise(ctx, cmd) })
	}
	for name, handler := range map[string]http.Handler{"moderation": moderation(broker), "provider": new(provider).routes(), "booking": booking(broker)} {
		server := &http.Server{Addr: addresses[name], Handler: handler, ReadHeaderTimeout: 10 * time.Second}
		group.Go(func() error { return serve(ctx, server) })
	}
	group.Go(func() error {
		for _, name := range everyone {
			if err := awaitReady(ctx, addresses[name]); err != nil {
				return err
			}
			fmt.Printf("%-13s http://%s\n", name, addresses[name])
		}
		fmt.Println("Ready. Ctrl-C stops everything.")
		return nil
	})
	return group.Wait()
}

// serve runs a stand-in's server until ctx ends.
func serve(ctx context.Context, server *http.Server) error {
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func build(ctx context.Context, dir string) error {
	cmd := exec.CommandContext(ctx, "go", "build", "-ldflags=-w", "-o", dir) //nolint:gosec // our own directory
	for _, name := range services {
		cmd.Args = append(cmd.Args, "github.com/kazmaps/eventkit/examples/kazmaps/"+name)
	}
	cmd.Stderr = os.Stderr
	return cmd.Run()
}

func pickAddresses(ctx context.Context, firstPort int) (map[string]string, error) {
	addresses := map[string]string{}
	for i, name := range everyone {
		port := firstPort + i
		if firstPort == 0 {
			port = 0
		}
		// All stay open until the end, so that no port is picked twice.
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:"+strconv.Itoa(port))
		if err != nil {
			return nil, fmt.Errorf("%w: choose other ports with -port", err)
		}
		defer listener.Close()
		addresses[name] = listener.Addr().String()
	}
	return addresses, nil
}

// supervise runs a service until ctx ends. It is an error if it ends sooner.
func supervise(ctx context.Context, cmd *exec.Cmd) error {
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 30 * time.Second
	err := cmd.Run()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return errors.Join(fmt.Errorf("the %s service ended", filepath.Base(cmd.Path)), err)
}

func awaitReady(ctx context.Context, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/ready", nil)
	if err != nil {
		return err
	}
	for {
		if response, err := http.DefaultClient.Do(request); err == nil {
			if err := response.Body.Close(); err != nil || response.StatusCode == http.StatusOK {
				return err
			}
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
