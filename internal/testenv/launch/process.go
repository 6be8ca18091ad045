// Package launch runs real servers on loopback for tests, the demo, the
// benchmark and the chaos run: Postgres, PgBouncer, Apache Kafka and kfake.
//
// Nothing it starts outlives the program. Each process and each directory has a
// watchdog, a shell that reads a pipe from this program and cleans up when the
// pipe closes, which happens however the program ends.
package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// startLimit bounds a server's start. It is generous for the sake of busy machines.
const startLimit = 4 * time.Minute

// SIGQUIT comes first so that Postgres releases its shared memory.
const killGroup = `trap '' HUP INT QUIT TERM; read _; kill -CONT 0; kill -QUIT 0; sleep 1; kill -KILL 0`

// Process is a running program that ends, with its children, when this one does.
type Process struct {
	cmd  *exec.Cmd
	log  string
	done chan struct{}
	err  error
}

// Start runs cmd in a process group of its own. Unless log is empty, whichever
// of its output streams is unset is appended to that file.
func Start(cmd *exec.Cmd, log string) (*Process, error) {
	if log != "" {
		file, err := os.OpenFile(filepath.Clean(log), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if cmd.Stdout == nil {
			cmd.Stdout = file
		}
		if cmd.Stderr == nil {
			cmd.Stderr = file
		}
	}
	// The watchdog leads the group, so the process is never unguarded.
	guard, err := watch(killGroup)
	if err != nil {
		return nil, err
	}
	joinGroup(cmd, guard.cmd.Process.Pid)
	cmd.WaitDelay = time.Second
	if err := cmd.Start(); err != nil {
		guard.dismiss()
		return nil, fmt.Errorf("start %s: %w", cmd.Path, err)
	}
	p := &Process{cmd: cmd, log: log, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.err = cmd.Wait()
		guard.dismiss()
	}()
	return p, nil
}

// Run runs cmd to its end, or until ctx is done. Its error quotes the end of
// whichever output streams the caller left unset.
func Run(ctx context.Context, cmd *exec.Cmd) error {
	var output strings.Builder
	if cmd.Stdout == nil {
		cmd.Stdout = &output
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &output
	}
	p, err := Start(cmd, "")
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, p.Kill)()
	if err := p.Wait(); err != nil {
		return fmt.Errorf("%s: %w%s", filepath.Base(cmd.Path), errors.Join(err, ctx.Err()), lastLines(output.String()))
	}
	return nil
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait blocks until the process has ended, and returns how it did.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Signal sends sig, unless the process has ended.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Kill is kill -9. It returns once the process has ended.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.done
}

// Stop sends sig, kills the process if it is still there after grace, and
// returns how it ended.
func (p *Process) Stop(sig os.Signal, grace time.Duration) error {
	p.Signal(sig)
	defer time.AfterFunc(grace, p.Kill).Stop()
	return p.Wait()
}

// await polls ready until it succeeds, and gives up early if the process ends.
func (p *Process) await(ctx context.Context, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for {
		attempt, cancelAttempt := context.WithTimeout(ctx, 5*time.Second)
		err := ready(attempt)
		cancelAttempt()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-p.done:
			err = fmt.Errorf("ended while starting (%s)", p.cmd.ProcessState)
		case <-ctx.Done():
			err = fmt.Errorf("not ready: %w: %w", ctx.Err(), err)
		}
		log, _ := os.ReadFile(p.log)
		return fmt.Errorf("%s: %w%s", filepath.Base(p.cmd.Path), err, lastLines(string(log)))
	}
}

func lastLines(output string) string {
	if output = strings.TrimSpace(output); output == "" {
		return ""
	}
	lines := strings.Split(output, "\n")
	return "\n\t" + strings.Join(lines[max(0, len(lines)-25):], "\n\t")
}

// command makes a Cmd without a context, since Start and Run decide when it ends.
func command(program string, args ...string) *exec.Cmd {
	return exec.Command(program, args...) //nolint:gosec // running the caller's programs is this package's job
}
