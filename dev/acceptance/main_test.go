package acceptance

import (
	"bytes"
	"context"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

const module = "github.com/kazmaps/eventkit"

func TestMain(m *testing.M) { testenv.Main(m) }

// built is a program that is removed when the test binary ends, as long as it is referred to.
type built struct {
	path   string
	remove func()
}

var buildEventctl = sync.OnceValues(func() (built, error) {
	dir, remove, err := launch.TempDir("eventctl")
	if err == nil {
		err = launch.Run(context.Background(), exec.Command("go", "build", "-ldflags=-w", "-o", dir, module+"/cmd/eventctl"))
	}
	return built{filepath.Join(dir, "eventctl"), remove}, err
})

// run runs a program, and returns its exit status and all that it printed.
func run(t *testing.T, program string, args ...string) (status int, output string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*testenv.Patience)
	defer cancel()
	var printed bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = &printed, &printed
	if err := cmd.Run(); err != nil && (cmd.ProcessState == nil || !cmd.ProcessState.Exited()) {
		t.Fatalf("%s %q: %v\n%s", program, args, err, &printed)
	}
	return cmd.ProcessState.ExitCode(), printed.String()
}

func mustRun(t *testing.T, program string, args ...string) string {
	t.Helper()
	status, output := run(t, program, args...)
	if status != 0 {
		t.Fatalf("%s %q: exit status %d\n%s", filepath.Base(program), args, status, output)
	}
	return output
}
