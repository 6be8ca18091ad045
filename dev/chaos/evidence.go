package chaos

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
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
	save := func(name string, write func(io.Writer)) {
		if file, err := os.Create(filepath.Join(dir, name)); err == nil { //nolint:gosec // our own directory
			write(file)
			_ = file.Close()
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for db, tables := range map[*pgxpool.Pool][]string{
		w.producerDB: {"facts", "eventkit.outbox_pending", "eventkit.outbox_relays", "pg_stat_activity"},
		w.consumerDB: {"effects", "dead_letters", "eventkit.parked", "eventkit.inbox", "eventkit.replicas", "pg_locks"},
	} {
		for _, table := range tables {
			if db != nil {
				save(table+".csv", func(file io.Writer) {
					_ = db.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
						_, err := conn.Conn().PgConn().CopyTo(ctx, file, "COPY (TABLE "+table+") TO STDOUT (FORMAT csv, HEADER)")
						return err
					})
				})
			}
		}
	}

	var logs []string
	for _, r := range slices.Concat(w.producers, w.consumers) {
		if process := r.process.Swap(nil); process != nil {
			_ = process.Stop(syscall.SIGQUIT, 5*time.Second)
		}
		logs = append(logs, r.log())
	}
	if w.postgres != nil {
		logs = append(logs, w.postgres.Log())
	}
	if w.kafka != nil {
		logs = append(logs, w.kafka.Log(0), w.kafka.Log(1), w.kafka.Log(2))
	}
	for _, log := range logs {
		if data, err := os.ReadFile(filepath.Clean(log)); err == nil {
			save(filepath.Base(log), func(file io.Writer) { _, _ = file.Write(data) })
		}
	}
	fmt.Fprintf(w.out, "Logs and tables are kept in %s. The run began at %s.\n", dir, w.began.Format("15:04:05.0"))
}
