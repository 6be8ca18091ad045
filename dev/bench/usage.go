package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dev/bench/report"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// tick is the unit of CPU time in Linux's /proc. Without /proc, CPU and memory are left out.
const tick = 10 * time.Millisecond

// usage is the microseconds of CPU so far of a contender and the servers, and the bytes of WAL.
type usage map[report.Metric]float64

func (l *lab) usage(ctx context.Context, pid int) usage {
	u := usage{}
	var wal float64
	if l.admin.QueryRow(ctx, "SELECT (pg_current_wal_insert_lsn() - '0/0')::float8").Scan(&wal) == nil {
		u[report.WAL] = wal
	}
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		stat, _ := os.ReadFile(filepath.Clean(path)) // the process may have ended
		id, parent, cpu := parseStat(string(stat))
		switch micros := float64(cpu.Microseconds()); {
		case id == 0:
		case id == pid:
			u[report.OwnCPU] = micros
		case id == l.KafkaPID:
			u[report.KafkaCPU] = micros
		case id == l.PostgresPID || parent == l.PostgresPID:
			u[report.PostgresCPU] += micros
		}
	}
	return u
}

// idleCost returns the microseconds of CPU that the database's connections use in a second.
// It reads the scheduler's count, since a few ticks would be too coarse.
func (db database) idleCost(ctx context.Context, span time.Duration) (float64, error) {
	rows, _ := db.Query(ctx, "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()")
	pids, err := pgx.CollectRows(rows, pgx.RowTo[int])
	if err != nil {
		return 0, err
	}
	used := func() (nanos float64) {
		for _, pid := range pids {
			stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", pid))
			running, _, _ := strings.Cut(string(stat), " ")
			n, _ := strconv.ParseFloat(running, 64)
			nanos += n
		}
		return nanos
	}
	before := used()
	err = sleep(ctx, span)
	return (used() - before) / 1000 / span.Seconds(), err
}

// parseStat reads a line of /proc/PID/stat. The CPU time includes children that have ended.
func parseStat(stat string) (pid, parent int, cpu time.Duration) {
	id, _, _ := strings.Cut(stat, " ")
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) < 15 {
		return 0, 0, 0
	}
	pid, _ = strconv.Atoi(id)
	parent, _ = strconv.Atoi(fields[1])
	for _, field := range fields[11:15] {
		ticks, _ := strconv.Atoi(field)
		cpu += time.Duration(ticks) * tick
	}
	return pid, parent, cpu
}

// cost returns the usage for each of the events since before, and the process's peak memory.
func (l *lab) cost(ctx context.Context, pid int, before usage, events int) report.Sample {
	sample := report.Sample{}
	if events > 0 {
		for metric, used := range l.usage(ctx, pid) {
			sample[metric] = (used - before[metric]) / float64(events)
		}
	}
	if bytes := procBytes(fmt.Sprintf("/proc/%d/status", pid), "VmHWM"); bytes > 0 {
		sample[report.PeakMemory] = bytes / 1e6
	}
	return sample
}

func procField(path, name string) string {
	text, _ := os.ReadFile(filepath.Clean(path))
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func procBytes(path, name string) float64 {
	kib, _ := strconv.ParseFloat(strings.TrimSuffix(procField(path, name), " kB"), 64)
	return kib * 1024
}

func machine(postgresVersion string) string {
	hardware := fmt.Sprintf("%d cores (%s)", runtime.NumCPU(), cmp.Or(procField("/proc/cpuinfo", "model name"), runtime.GOARCH))
	if memory := procBytes("/proc/meminfo", "MemTotal"); memory > 0 {
		hardware += fmt.Sprintf(" and %.0f GiB", memory/(1<<30))
	}
	postgres, _, _ := strings.Cut(postgresVersion, " ")
	return fmt.Sprintf("%s, shared by the contender, PostgreSQL %s and Kafka %s; %s on %s",
		hardware, postgres, launch.KafkaVersion, runtime.Version(), runtime.GOOS)
}

// commit names the code that is measured. The docs do not count, since a run rewrites them.
func commit(ctx context.Context) string {
	name := cmp.Or(git(ctx, "rev-parse", "--short", "HEAD"), "unknown")
	if git(ctx, "status", "--porcelain", "--", ":/", ":(top,exclude)docs", ":(top,exclude)*.md") != "" {
		name += "-dirty"
	}
	return name
}

// git returns a command's output, which is empty outside a repository.
func git(ctx context.Context, args ...string) string {
	out, _ := exec.CommandContext(ctx, "git", args...).Output() //nolint:gosec // our own arguments
	return strings.TrimSpace(string(out))
}
