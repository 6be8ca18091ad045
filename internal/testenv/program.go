package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// Build compiles the main package pkg, and returns the path of the program.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	Check(t, launch.Run(t.Context(), exec.Command("go", "build", "-ldflags=-w", "-o", program, pkg))) //nolint:gosec // the test's own package
	return program
}

// Program is a process that a test started.
type Program struct {
	*launch.Process
	log string
}

// Start runs a program with env added to the environment. It is killed at
// cleanup, and its output is shown if the test failed.
func Start(t testing.TB, env []string, program string, args ...string) Program {
	t.Helper()
	cmd := exec.Command(program, args...) //nolint:gosec // the test's own program
	cmd.Env = append(os.Environ(), env...)
	log := filepath.Join(t.TempDir(), "output")
	process, err := launch.Start(cmd, log)
	Check(t, err)
	p := Program{process, log}
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("the program's output:\n%s", p.Output())
		}
	})
	return p
}

// Output returns what the program has printed so far.
func (p Program) Output() string {
	output, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(output)
}

// Await is Eventually, but fails at once if the program has ended.
func (p Program) Await(t testing.TB, what string, cond func() bool) {
	t.Helper()
	Eventually(t, what, func() bool {
		select {
		case <-p.Done():
			t.Fatalf("the program ended (%v) before: %s", p.Wait(), what)
		default:
		}
		return cond()
	})
}
