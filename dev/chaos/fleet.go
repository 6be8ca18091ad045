package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

const replicaVariable = "EVENTKIT_CHAOS_REPLICA"

func beReplica(spec string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var r bank.Replica
	if err := json.Unmarshal([]byte(spec), &r); err != nil {
		return err
	}
	return r.Run(ctx)
}

// A fleet's role is also the name of its database.
const (
	producerRole = "producer"
	consumerRole = "consumer"
)

// fleet is a service's two regular replicas, a guest that comes and goes, and their Postgres.
type fleet struct {
	role     string
	replicas []*replica

	postgres *launch.Postgres
	// front is the run's own way to it, which follows a failover. db goes through that.
	front *faultproxy.Proxy
	db    *pgxpool.Pool
}

func (f *fleet) regulars() []*replica { return f.replicas[:2] }
func (f *fleet) guest() *replica      { return f.replicas[2] }

func (f *fleet) startReplicas(w *world) error {
	for _, suffix := range []string{"-1", "-2", "-guest"} {
		proxy, err := faultproxy.Start(f.postgres.Addr)
		if err != nil {
			return err
		}
		name := f.role + suffix
		f.replicas = append(f.replicas, &replica{world: w, name: name, proxy: proxy, spec: bank.Replica{
			Name: name, Producer: f.role == producerRole, Brokers: w.kafka.Brokers, Outside: w.dir,
			DatabaseURL: databaseURL(proxy.Addr(), f.role) + "&pool_max_conns=8",
		}})
	}
	return f.start()
}

func (f *fleet) start() error { return errors.Join(f.replicas[0].start(), f.replicas[1].start()) }

func (f *fleet) stop(ctx context.Context) error {
	return errors.Join(f.replicas[0].stop(ctx), f.replicas[1].stop(ctx))
}

// administer runs a statement on the server, outside the fleet's database.
func (f *fleet) administer(ctx context.Context, statement string) error {
	conn, err := pgx.Connect(ctx, f.postgres.URL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}

func (f *fleet) close() {
	for _, r := range f.replicas {
		r.kill()
		r.proxy.Close()
	}
	if f.db != nil {
		f.db.Close()
	}
	if f.front != nil {
		f.front.Close()
	}
	if f.postgres != nil {
		f.postgres.Close()
	}
}

// replica is a place for a process, with a proxy of its own to Postgres. Only one
// fault at a time starts and ends its processes.
type replica struct {
	world *world
	name  string
	proxy *faultproxy.Proxy
	// spec changes only while it is stopped.
	spec bank.Replica

	mu sync.Mutex
	// process is nil while none is meant to run.
	process *launch.Process
}

func (r *replica) start() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.launch()
}

func (r *replica) launch() error {
	spec := r.spec
	spec.Seed = r.world.seed + r.world.starts.Add(1)
	encoded, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(program) //nolint:gosec // this very program
	cmd.Env = []string{replicaVariable + "=" + string(encoded)}
	if r.process, err = launch.Start(cmd, filepath.Join(r.world.dir, r.name+".log")); err != nil {
		return err
	}
	r.world.trace("%s is process %d", r.name, r.process.PID())
	go r.supervise(r.process)
	return nil
}

// supervise restarts a process that an event has killed. Any other end that nobody asked for ends the run.
func (r *replica) supervise(process *launch.Process) {
	err := process.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.process != process:
	case exitCode(err) == bank.LethalExit:
		r.world.say("  an event has killed %s", r.name)
		if err := r.launch(); err != nil {
			r.world.abort(err)
		}
	default:
		r.world.abort(errors.Join(fmt.Errorf("%s ended by itself", r.name), err))
	}
}

// exitCode is -1 for a signal.
func exitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return 0
}

func (r *replica) current() *launch.Process {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.process
}

// dismiss returns the process, if there is one, for the caller to end.
func (r *replica) dismiss() *launch.Process {
	r.mu.Lock()
	defer r.mu.Unlock()
	process := r.process
	r.process = nil
	return process
}

func (r *replica) kill() {
	if process := r.dismiss(); process != nil {
		r.world.trace("%s is killed", r.name)
		process.Kill()
	}
}

// restart makes the change, if there is one, between a clean stop and the next start.
func (r *replica) restart(ctx context.Context, change func()) error {
	if err := r.stop(ctx); err != nil {
		return err
	}
	if change != nil {
		change()
	}
	return r.start()
}

// stop asks the replica to end, which it must do cleanly whatever else is going on.
func (r *replica) stop(ctx context.Context) error {
	process := r.dismiss()
	if process == nil {
		return nil
	}
	r.world.trace("%s is asked to stop", r.name)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	process.Signal(syscall.SIGTERM)
	defer context.AfterFunc(ctx, func() { process.Signal(syscall.SIGQUIT) })() // its goroutines go to its log
	err := process.Wait()
	if code := exitCode(err); code == -1 || code == bank.LethalExit {
		return nil // the signal came before the process could catch it, or an event killed it
	}
	if err != nil {
		return fmt.Errorf("%s did not stop cleanly: %w", r.name, errors.Join(err, ctx.Err()))
	}
	return nil
}

// activeRelay returns the regular producer that holds the lease.
func (w *world) activeRelay(ctx context.Context) (active *replica, err error) {
	err = until(ctx, "a relay holds the lease", func(ctx context.Context) error {
		var holder string
		if err := w.producers.db.QueryRow(ctx, "SELECT holder FROM eventkit.outbox_relays WHERE expires_at > now()").Scan(&holder); err != nil {
			return err
		}
		for _, active = range w.producers.regulars() {
			if process := active.current(); process != nil && strings.Contains(holder, fmt.Sprintf("/%d/", process.PID())) {
				return nil
			}
		}
		return fmt.Errorf("the holder is %q", holder)
	})
	return active, err
}
