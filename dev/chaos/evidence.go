package chaos

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// keepEvidence saves what explains a failed run: the tables, each replica's
// goroutines, and all logs. What cannot be had is left out.
func (w *world) keepEvidence() {
	dir, err := os.MkdirTemp("", "eventkit-chaos-evidence-")
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	for db, tables := range map[*pgxpool.Pool][]string{
		w.producers.db: {"facts", "eventkit.outbox_pending", "eventkit.outbox_relays", "eventkit.outbox_scheduled", "pg_stat_activity"},
		w.consumers.db: {"effects", "dead_letters", "eventkit.stored_events", "eventkit.queues", "eventkit.positions", "eventkit.inbox",
			"eventkit.replicas", "eventkit.steps", "eventkit.holds", "eventkit.losses", "pg_locks"},
	} {
		for _, table := range tables {
			if db != nil {
				save(filepath.Join(dir, table+".csv"), func(file io.Writer) {
					_ = db.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
						_, err := conn.Conn().PgConn().CopyTo(ctx, file, "COPY (TABLE "+table+") TO STDOUT (FORMAT csv, HEADER)")
						return err
					})
				})
			}
		}
	}

	for _, r := range w.replicas() {
		if process := r.dismiss(); process != nil {
			process.Signal(syscall.SIGCONT)
			_ = process.Stop(syscall.SIGQUIT, 5*time.Second)
		}
	}
	logs, _ := filepath.Glob(filepath.Join(w.dir, "*.log"))
	for _, f := range w.fleets() {
		if f.postgres != nil {
			keepFile(f.postgres.Log(), filepath.Join(dir, "postgres-"+f.role+".log"))
		}
	}
	if w.kafka != nil {
		logs = append(logs, w.kafka.Log(0), w.kafka.Log(1), w.kafka.Log(2))
	}
	for _, log := range logs {
		keepFile(log, filepath.Join(dir, filepath.Base(log)))
	}
	fmt.Fprintf(w.out, "Logs and tables are kept in %s. Begin with timeline.log.\n", dir)
}

func save(path string, write func(io.Writer)) {
	if file, err := os.Create(filepath.Clean(path)); err == nil {
		write(file)
		_ = file.Close()
	}
}

func keepFile(from, to string) {
	if data, err := os.ReadFile(filepath.Clean(from)); err == nil {
		save(to, func(file io.Writer) { _, _ = file.Write(data) })
	}
}
