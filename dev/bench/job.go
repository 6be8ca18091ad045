package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/pprof"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

const jobVariable = "EVENTKIT_BENCH_JOB"

// role is what a child does.
type role string

const (
	roleRelay       role = "relay"
	roleForwarder   role = "forwarder"
	roleAdd         role = "add"
	roleInsert      role = "insert"
	roleWriter      role = "writer"
	roleHandle      role = "handle"
	roleAppend      role = "append"
	roleHandleBatch role = "handle-batch"
	roleHandWritten role = "hand-written"
	roleJob         role = "job"
	roleRiver       role = "river"
	roleLoad        role = "load"
	roleNoteDelay   role = "note-delay"
)

func (r role) isPeer() bool {
	return r == roleForwarder || r == roleInsert || r == roleHandWritten || r == roleRiver
}

var roles = map[role]func(*worker, context.Context) error{
	roleRelay:       (*worker).relay,
	roleForwarder:   (*worker).forward,
	roleAdd:         (*worker).add,
	roleInsert:      (*worker).insert,
	roleWriter:      (*worker).writeSteadily,
	roleHandle:      (*worker).consume,
	roleAppend:      (*worker).consume,
	roleHandleBatch: (*worker).consume,
	roleHandWritten: (*worker).consumeByHand,
	roleJob:         (*worker).consume,
	roleRiver:       (*worker).workRiver,
	roleLoad:        (*worker).load,
	roleNoteDelay:   (*worker).consume,
}

// job is a child's orders.
type job struct {
	Role                              role
	DatabaseURL, Broker, Topic, Group string
	Workload                          workload

	Table      role     // whose table a writer writes to
	WithRelay  bool     // a writer also runs the relay
	Until      int      // a consumer reports once it has applied this many events
	Warm       int      // the events that come before the clock starts
	First      int      // the number of the first event that a consumer gets
	AllTypes   bool     // a consumer has a handler for each type, whatever its workload has
	Withheld   []string // the topics of which it gets no record
	TellCalls  bool     // it reports when each event's handler was called
	Coalesce   int
	Wait       time.Duration // in each call of the handler
	WorstOrder bool
	FailFirst  bool          // each aggregate's first event becomes a dead letter
	Length     time.Duration // of a load
	Retention  time.Duration // of claims
	Watch      time.Duration // count the statements of this long, after a pause to settle
	Trace      bool          // report the longest statement at the end

	Profile    string
	Unprofiled bool
}

// outcome is a line from a child. The first is empty, and says that it is ready.
// So is the next if the job has a warm-up, and says that this is over.
type outcome struct {
	Events     int
	Elapsed    time.Duration
	Times      []time.Time // of each event's commit, or call
	Statements int64
	Longest    time.Duration
}

// worker is the child's side of a job.
type worker struct {
	job
	pool   *pgxpool.Pool
	logger *slog.Logger
	probe  probe
}

// runJob does a job, and stays until the parent, which reads its CPU and memory, stops it.
func runJob(ctx context.Context, encoded string) (err error) {
	w := &worker{logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))}
	if err := json.Unmarshal([]byte(encoded), &w.job); err != nil || roles[w.Role] == nil {
		return fmt.Errorf("%s holds no job: unset it", jobVariable)
	}
	if w.FailFirst {
		w.logger = slog.New(slog.DiscardHandler)
	}
	if err := w.connect(ctx); err != nil {
		return err
	}
	defer w.pool.Close()
	if w.Profile != "" {
		stop, err := profile(w.Profile)
		if err != nil {
			return err
		}
		defer stop()
	}
	w.tell(outcome{})
	if w.Watch > 0 {
		go w.countStatements(ctx)
	}
	if err := roles[w.Role](w, ctx); err != nil && !errors.Is(err, context.Canceled) {
		return fmt.Errorf("%s: %w", w.Role, err)
	}
	<-ctx.Done()
	if w.Trace {
		w.tell(outcome{Longest: w.probe.longestStatement()})
	}
	return nil
}

func (w *worker) tell(o outcome) { _ = json.NewEncoder(os.Stdout).Encode(o) }

// connect opens the whole pool, so that no contender's time includes that.
func (w *worker) connect(ctx context.Context) error {
	config, err := pgxpool.ParseConfig(w.DatabaseURL)
	if err != nil {
		return err
	}
	config.MaxConns = poolSize
	if w.Watch > 0 || w.Trace {
		w.probe.attach(config.ConnConfig)
	}
	if w.pool, err = pgxpool.NewWithConfig(ctx, config); err != nil {
		return err
	}
	for range poolSize {
		conn, err := w.pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
	}
	return nil
}

func profile(path string) (stop func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	file, err := os.Create(filepath.Clean(path))
	if err != nil {
		return nil, err
	}
	return func() {
		pprof.StopCPUProfile()
		_ = file.Close()
	}, pprof.StartCPUProfile(file)
}
