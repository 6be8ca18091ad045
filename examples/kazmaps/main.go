// Kazmaps starts the user, review, media and notification services, each as a
// process of its own, and stands in for the external moderation service.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/internal/testservers"
)

var (
	services = []string{"user", "review", "media", "notification"}
	everyone = slices.Concat(services, []string{"moderation"})
)

func main() {
	firstPort := flag.Int("port", 8081, "the first of five loopback ports; 0 picks free ones")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *firstPort); err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "kazmaps:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, firstPort int) error {
	servers, err := testservers.StartServers(ctx, os.Stdout)
	if err != nil {
		return err
	}
	defer servers.Close()
	bin, remove, err := launch.TempDir("kazmaps")
	if err != nil {
		return err
	}
	defer remove()
	if err := build(ctx, bin); err != nil {
		return err
	}
	addresses, err := pickAddresses(firstPort)
	if err != nil {
		return err
	}

	env := append(os.Environ(), "DATABASE_URL="+servers.DatabaseURL, "KAFKA_BROKERS="+strings.Join(servers.Brokers, ","),
		"MEDIA_URL=http://"+addresses["media"])
	group, ctx := errgroup.WithContext(ctx)
	for _, name := range services {
		cmd := exec.Command(filepath.Join(bin, name)) //nolint:gosec // built just now
		cmd.Env = slices.Concat(env, []string{"ADDR=" + addresses[name]})
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		group.Go(func() error { return supervise(ctx, cmd) })
	}
	group.Go(func() error { return moderate(ctx, addresses["moderation"], servers.Brokers) })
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

func build(ctx context.Context, dir string) error {
	cmd := exec.Command("go", "build", "-ldflags=-w", "-o", dir) //nolint:gosec // our own directory
	for _, name := range services {
		cmd.Args = append(cmd.Args, "github.com/kazmaps/eventkit/examples/kazmaps/"+name)
	}
	return launch.Run(ctx, cmd)
}

func pickAddresses(firstPort int) (map[string]string, error) {
	addresses := map[string]string{}
	for i, name := range everyone {
		port := firstPort + i
		if firstPort == 0 {
			var err error
			if port, err = launch.FreePort(); err != nil {
				return nil, err
			}
		}
		addresses[name] = "127.0.0.1:" + strconv.Itoa(port)
	}
	return addresses, nil
}

// supervise runs a service until ctx ends. It is an error if it ends sooner.
func supervise(ctx context.Context, cmd *exec.Cmd) error {
	process, err := launch.Start(cmd, "")
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return process.Stop(syscall.SIGTERM, 30*time.Second)
	case <-process.Done():
		return fmt.Errorf("the %s service ended: %s", filepath.Base(cmd.Path), cmd.ProcessState)
	}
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
