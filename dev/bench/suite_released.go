package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/dev/bench/report"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// releasedSuite runs the same trials on this commit and on the released one, whose own
// benchmark takes the same jobs. That knows no warm-up, so neither side gets one.
func releasedSuite() suite {
	against := func(name, work string, run trial, limit float64) row {
		old := func(ctx context.Context, l *lab) (report.Sample, error) {
			l.released = true
			defer func() { l.released = false }()
			return run(ctx, l)
		}
		return row{name, work, report.Rate, contender{name, run}, contender{name + "-released", old}, atLeast(limit)}
	}
	memory := func(of row) row {
		return row{of.name + "-memory", "Its memory", report.PeakMemory, of.ours, nobody, below(memoryLimit)}
	}
	const backlog = 120_000
	drain := against("drain", "The relay draining a backlog over 1,000 aggregates", relayRun{backlog: backlog}.eventkit, 0.9)
	delayed := against("delayed", "The same with the broker's replies delayed 1 ms", relayRun{backlog: backlog, delayed: true}.eventkit, 0.9)
	single := against("one-aggregate", "The same on one aggregate", relayRun{backlog: backlog / 2, single: true}.eventkit, 0.9)
	batch := against("batch", "`HandleBatch`", consumerRun{role: roleHandleBatch, backlog: 50_000, cold: true}.run, 0.9)
	return suite{
		rehearsed(drain, memory(drain)),
		rows(delayed, memory(delayed)),
		rows(single, memory(single)),
		rows(against("handle", "`Handle`", consumerRun{role: roleHandle, backlog: 10_000, cold: true}.run, 0.9)),
		rows(batch, memory(batch)),
		rows(against("add", "A transaction with `Add`", addRun{events: 7_000, cold: true}.eventkit, 1)),
	}
}

// releasedProgram builds one of the released commit's programs, once.
func (l *lab) releasedProgram(ctx context.Context, pkg string) (string, error) {
	return l.program("released "+pkg, func(path string) error {
		return launch.BuildReleased(ctx, git(ctx, "rev-parse", "--show-toplevel"), module+pkg, path)
	})
}

// releasedBlank is blank with the released commit's own schema, so that what later
// migrations cost does not slow it too.
func (l *lab) releasedBlank() fixture {
	return fixture{key: "the released tables", fill: func(ctx context.Context, db database) error {
		eventctl, err := l.releasedProgram(ctx, "cmd/eventctl")
		if err != nil {
			return err
		}
		if err := launch.Run(ctx, exec.Command(eventctl, "migrate", "--database-url", db.url)); err != nil { //nolint:gosec // built above
			return err
		}
		return db.run(ctx, createTables)
	}}
}

// asReleased returns f on the released schema. Of f's rows it has those of the outbox.
func (l *lab) asReleased(f fixture) fixture {
	return fixture{f.key + ", as released", new(l.releasedBlank()), func(ctx context.Context, db database) error {
		name, err := l.template(ctx, f)
		if err != nil {
			return err
		}
		source, err := l.open(ctx, name, "")
		if err != nil {
			return err
		}
		defer source.Close()
		read, write := io.Pipe()
		var reading errgroup.Group
		reading.Go(func() error {
			return write.CloseWithError(source.AcquireFunc(ctx, func(c *pgxpool.Conn) error {
				_, err := c.Conn().PgConn().CopyTo(ctx, write, fmt.Sprintf("COPY (SELECT %s FROM eventkit.outbox ORDER BY id) TO STDOUT", outboxColumns))
				return err
			}))
		})
		err = db.AcquireFunc(ctx, func(c *pgxpool.Conn) error {
			_, err := c.Conn().PgConn().CopyFrom(ctx, read, fmt.Sprintf("COPY eventkit.outbox (%s) FROM STDIN", outboxColumns))
			return err
		})
		return errors.Join(err, read.Close(), reading.Wait())
	}}
}
