package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/kazmaps/eventkit/dev/bench/report"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// child is the parent's handle on a contender's process.
type child struct {
	*launch.Process
	// ctx ends with the process, so that nothing waits for a contender that has crashed.
	ctx      context.Context
	outcomes chan outcome
	started  usage
}

// start runs the job in a new process, and returns once that has its connections.
func (l *lab) start(ctx context.Context, db database, j job) (*child, error) {
	if j.DatabaseURL == "" {
		j.DatabaseURL = db.url
	}
	if j.Broker == "" {
		j.Broker = l.Broker
	}
	if j.Topic == "" {
		j.Topic = l.relayTopic
	}
	if j.Group == "" {
		j.Group = l.unique()
	}
	if l.options.profiles != "" && !j.Unprofiled && !j.Role.isPeer() {
		j.Profile = filepath.Join(l.options.profiles, l.current+".prof")
	}
	encoded, err := json.Marshal(j)
	if err != nil {
		return nil, err
	}
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	read, write, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer write.Close()
	cmd := exec.Command(program) //nolint:gosec // this program
	cmd.Env = append(os.Environ(), jobVariable+"="+string(encoded), topicVariable+"="+j.Topic)
	cmd.Stdout, cmd.Stderr = write, os.Stderr
	process, err := launch.Start(cmd, "")
	if err != nil {
		_ = read.Close()
		return nil, err
	}
	l.afterRun.add(process.Kill)

	c := &child{Process: process, ctx: whileAlive(ctx, process, string(j.Role)), outcomes: make(chan outcome, 3)}
	go func() {
		defer read.Close()
		for lines := json.NewDecoder(read); ; {
			var o outcome
			if lines.Decode(&o) != nil {
				return
			}
			c.outcomes <- o
		}
	}()
	_, err = c.outcome()
	c.started = l.usage(ctx, c.PID())
	return c, err
}

func whileAlive(ctx context.Context, process *launch.Process, name string) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		cancel(fmt.Errorf("the process of %s ended early (%v)", name, process.Wait())) //nolint:errorlint // it may be nil
	}()
	return ctx
}

func (c *child) outcome() (outcome, error) {
	select {
	case o := <-c.outcomes:
		return o, nil
	case <-c.ctx.Done():
		return outcome{}, context.Cause(c.ctx)
	}
}

// stop ends the child cleanly.
func (c *child) stop() error { return c.Stop(syscall.SIGTERM, time.Minute) }

// warmUp is how many of a run's events come before the clock starts. They cover joining the
// group, preparing statements and filling each connection's caches.
func warmUp(events int) int { return events / 10 }

// timed runs a job that times itself.
func (l *lab) timed(ctx context.Context, db database, j job) (report.Sample, error) {
	c, err := l.start(ctx, db, j)
	if err != nil {
		return nil, err
	}
	if j.Warm > 0 {
		if _, err := c.outcome(); err != nil {
			return nil, err
		}
		c.started = l.usage(ctx, c.PID())
	}
	o, err := c.outcome()
	if err != nil {
		return nil, err
	}
	sample := l.cost(ctx, c.PID(), c.started, o.Events)
	sample[report.Events], sample[report.Rate] = float64(o.Events), float64(o.Events)/o.Elapsed.Seconds()
	return sample, c.stop()
}

// lastOutcome returns what a child said as it stopped.
func (c *child) lastOutcome(ctx context.Context) (outcome, error) {
	c.ctx = ctx
	return c.outcome()
}
