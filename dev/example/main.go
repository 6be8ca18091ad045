// Command example is "make example": it runs one of the examples on the servers in
// DATABASE_URL and KAFKA_BROKERS, and starts private ones for those that are not set.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/internal/testservers"
)

var names = []string{"quickstart", "kazmaps", "archive"}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "make example:", err)
		os.Exit(1)
	}
}

// run takes the example's name, and then its own arguments.
func run(ctx context.Context, args []string) error {
	if len(args) == 0 || !slices.Contains(names, args[0]) {
		return fmt.Errorf("set NAME to one of %s", strings.Join(names, ", "))
	}
	dir, remove, err := launch.TempDir("example")
	if err != nil {
		return err
	}
	defer remove()
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/kazmaps/eventkit").Output()
	if err != nil {
		return fmt.Errorf("finding the library's directory: %w", err)
	}
	program := filepath.Join(dir, args[0])
	build := exec.Command("go", "build", "-ldflags=-w", "-o", program, "./examples/"+args[0]) //nolint:gosec // one of names
	build.Dir = strings.TrimSpace(string(root))
	if err := launch.Run(ctx, build); err != nil {
		return err
	}
	servers, err := testservers.StartServers(ctx, os.Stdout)
	if err != nil {
		return err
	}
	defer servers.Close()
	env := []string{"DATABASE_URL=" + servers.DatabaseURL, "KAFKA_BROKERS=" + strings.Join(servers.Brokers, ",")}
	if os.Getenv("DATABASE_URL") == "" && os.Getenv("KAFKA_BROKERS") == "" {
		fmt.Printf("For eventctl in another terminal: export DATABASE_URL='%s' %s\n", servers.DatabaseURL, env[1])
	}

	cmd := exec.Command(program, args[1:]...) //nolint:gosec // built just now
	cmd.Dir = build.Dir
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	process, err := launch.Start(cmd, "")
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return process.Stop(os.Interrupt, time.Minute) // before its servers go
	case <-process.Done():
		return process.Wait()
	}
}
