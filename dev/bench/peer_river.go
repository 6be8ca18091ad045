package main

import (
	"context"
	"fmt"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/kazmaps/eventkit/dev/bench/report"
)

const (
	// riverWorkers is as many as HandleJob has by default.
	riverWorkers = 25
	// riverBatch is as many as eventkit stores in a transaction.
	riverBatch = 500
	// riverTail is how many jobs River may take 250 ms to record, for want of more. The clock does not wait for them.
	riverTail = 100

	countCompleted = `SELECT count(*) FROM river_job WHERE state = 'completed'`
)

var riverTables = fixture{"River's tables", &blank, func(ctx context.Context, db database) error {
	migrator, err := rivermigrate.New(riverpgxv5.New(db.Pool), nil)
	if err == nil {
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	return err
}}

// riverRun times River as it inserts and works so many jobs.
func riverRun(jobs int) trial {
	return func(ctx context.Context, l *lab) (report.Sample, error) {
		db, err := l.fresh(ctx, riverTables)
		if err != nil {
			return nil, err
		}
		timed := l.size(jobs)
		w := workload{Events: timed + riverTail, Aggregates: aggregates}
		sample, err := l.timed(ctx, db, job{Role: roleRiver, Workload: w, Until: timed, Warm: warmUp(timed)})
		if err != nil {
			return nil, err
		}
		repeated, err := db.count(ctx, "SELECT count(*) FROM river_job WHERE attempt > 1")
		if err == nil && repeated > 0 {
			err = fmt.Errorf("%d jobs ran more than once", repeated)
		}
		return sample, err
	}
}

type riverJob struct{ review }

func (riverJob) Kind() string { return eventTypes[0] }

// workRiver inserts the jobs while it works them, as eventkit does. It makes them up, so it reads nothing from Kafka.
func (w *worker) workRiver(ctx context.Context) error {
	watch := w.startStopwatch(ctx, countCompleted)
	watch.startedByIntake = true
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, j *river.Job[riverJob]) error {
		watch.count(j.Args.review)
		return nil
	}))
	client, err := river.NewClient(riverpgxv5.New(w.pool), &river.Config{
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: riverWorkers}},
		FetchCooldown: river.FetchCooldownMin, FetchPollInterval: 5 * time.Millisecond, Logger: w.logger,
	})
	if err != nil {
		return err
	}
	insert := func(from, to int) error {
		for ; from < to; from += riverBatch {
			var batch []river.InsertManyParams
			for n := from; n < min(from+riverBatch, to); n++ {
				batch = append(batch, river.InsertManyParams{Args: riverJob{w.Workload.review(n)}})
			}
			if _, err := client.InsertManyFast(ctx, batch); err != nil {
				return err
			}
		}
		return nil
	}

	if err := insert(0, w.Warm); err != nil {
		return err
	}
	// Autovacuum is off, and River must not keep plans that were made for an empty table.
	if _, err := w.pool.Exec(ctx, "ANALYZE river_job"); err != nil {
		return err
	}
	lasting := context.WithoutCancel(ctx)
	if err := client.Start(lasting); err != nil {
		return err
	}
	defer func() { _ = client.Stop(lasting) }()
	if err := watch.beginAfter(ctx, w.Warm); err != nil {
		return err
	}
	if err := insert(w.Warm, w.Workload.Events); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
