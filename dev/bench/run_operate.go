package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"os"
	"os/exec"
	"time"

	"github.com/kazmaps/eventkit/dev/bench/report"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// operate returns the slowest of a tool's answers on each of the large fixtures.
func operate(slowest func(context.Context, eventctl, database) (time.Duration, error)) trial {
	return func(ctx context.Context, l *lab) (report.Sample, error) {
		program, err := l.program("eventctl", func(path string) error {
			return launch.Run(ctx, exec.Command("go", "build", "-o", path, module+"cmd/eventctl")) //nolint:gosec // our own directory
		})
		if err != nil {
			return nil, err
		}
		var longest time.Duration
		for _, f := range []fixture{
			l.outboxFixture(workload{Events: l.size(million), Aggregates: aggregates}),
			claimsFixture(l.size(million)),
			parkedRun{parked: manyParked}.fixture(l),
			parkedRun{parked: manyParked, chain: true}.fixture(l),
		} {
			// The tools only read, so they need no copy.
			name, err := l.template(ctx, f)
			if err != nil {
				return nil, err
			}
			db, err := l.open(ctx, name, "")
			if err != nil {
				return nil, err
			}
			took, err := slowest(ctx, eventctl{program, l.Broker}, db)
			db.Close()
			if err != nil {
				return nil, fmt.Errorf("with %s: %w", f.key, err)
			}
			progress("  %4.0f ms with %s", milliseconds(took), f.key)
			longest = max(longest, took)
		}
		return report.Sample{report.Longest: milliseconds(longest)}, nil
	}
}

type eventctl struct{ program, broker string }

func (e eventctl) command(db database, args ...string) *exec.Cmd {
	return exec.Command(e.program, append(args, "--database-url", db.url, "--brokers", e.broker)...) //nolint:gosec // built above
}

func timeStatus(ctx context.Context, e eventctl, db database) (time.Duration, error) {
	var out bytes.Buffer
	cmd := e.command(db, "status", "--json")
	cmd.Stdout = &out
	start := time.Now()
	err := launch.Run(ctx, cmd)
	took := time.Since(start)
	// It exits with 1 both when it finds something stuck and when it fails.
	if !bytes.Contains(out.Bytes(), []byte(`"summary"`)) {
		return 0, errors.Join(errors.New("eventctl status gave no summary"), err)
	}
	return took, nil
}

// timeConsole opens each view once, and returns the time of the slowest.
func timeConsole(ctx context.Context, e eventctl, db database) (time.Duration, error) {
	printed, stdout, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer printed.Close()
	cmd := e.command(db, "console", "--json", "--listen", "127.0.0.1:0")
	cmd.Stdout, cmd.Stderr = stdout, os.Stderr
	console, err := launch.Start(cmd, "")
	_ = stdout.Close() // the process has its own
	if err != nil {
		return 0, err
	}
	defer console.Kill()
	ctx = whileAlive(ctx, console, "eventctl console")
	var announced struct{ URL string }
	if err := json.NewDecoder(printed).Decode(&announced); err != nil {
		return 0, fmt.Errorf("reading the console's address: %w", err)
	}

	var dead string
	if err := db.QueryRow(ctx, "SELECT coalesce(min(event_id), '') FROM eventkit.failures WHERE state = 'dead'").Scan(&dead); err != nil {
		return 0, err
	}
	views := []string{"", "view=letters", "view=letters&state=all", "view=audit", "view=search&q=" + cmp.Or(dead, envelope.NewID())}
	if dead != "" {
		views = append(views, "view=event&group="+service+"&id="+dead)
	}
	var longest time.Duration
	for _, view := range views {
		start := time.Now()
		if err := visit(ctx, announced.URL+"&"+view); err != nil {
			return 0, err
		}
		longest = max(longest, time.Since(start))
	}
	return longest, nil
}

// visit reads a page as a browser does, which keeps the cookie that it is given on the way.
func visit(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	jar, _ := cookiejar.New(nil) // it cannot fail
	response, err := (&http.Client{Jar: jar}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the console's page %s: %s", response.Request.URL.RawQuery, response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
