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
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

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

// fleet is a service's two regular replicas, and a guest that comes and goes.
type fleet []*replica

func (f fleet) regulars() fleet { return slices.Clone(f[:2]) }
func (f fleet) guest() *replica { return f[2] }

func (f *fleet) build(w *world, producer bool) error {
	role := "consumer"
	if producer {
		role = "producer"
	}
	for _, suffix := range []string{"-1", "-2", "-guest"} {
		proxy, err := faultproxy.Start(w.postgres.Addr)
		if err != nil {
			return err
		}
		*f = append(*f, &replica{world: w, name: role + suffix, proxy: proxy, spec: bank.Replica{
			Producer: producer, Brokers: w.kafka.Brokers, DatabaseURL: databaseURL(proxy.Addr(), role) + "&pool_max_conns=8",
		}})
	}
	return nil
}

func (f fleet) close() {
	for _, r := range f {
		r.kill()
		r.proxy.Close()
	}
}

// replica is a place for a process, with a proxy of its own to Postgres. Only one
// goroutine at a time starts and ends its processes.
type replica struct {
	world *world
	name  string
	proxy *faultproxy.Proxy
	spec  bank.Replica
	// process is nil while none is meant to run.
	process atomic.Pointer[launch.Process]
}

func (r *replica) log() string { return filepath.Join(r.world.dir, r.name+".log") }

func (r *replica) start() error {
	r.spec.Seed = r.world.seed + r.world.starts.Add(1)
	spec, err := json.Marshal(r.spec)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self) //nolint:gosec // this very program
	cmd.Env = []string{replicaVariable + "=" + string(spec)}
	process, err := launch.Start(cmd, r.log())
	if err != nil {
		return err
	}
	r.process.Store(process)
	go func() {
		if err := process.Wait(); r.process.Load() == process {
			r.world.abort(errors.Join(fmt.Errorf("%s ended by itself", r.name), err))
		}
	}()
	return nil
}

func (r *replica) signal(sig syscall.Signal) {
	if process := r.process.Load(); process != nil {
		process.Signal(sig)
	}
}

func (r *replica) kill() {
	if process := r.process.Swap(nil); process != nil {
		process.Kill()
	}
}

// stop asks the replica to end, which it must do cleanly whatever else is going on.
func (r *replica) stop(ctx context.Context) error {
	process := r.process.Swap(nil)
	if process == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	process.Signal(syscall.SIGTERM)
	defer context.AfterFunc(ctx, func() { process.Signal(syscall.SIGQUIT) })() // its goroutines go to its log
	err := process.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == -1 {
		return nil // the signal came before the process could catch it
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
		if err := w.producerDB.QueryRow(ctx, "SELECT holder FROM eventkit.outbox_relays WHERE expires_at > now()").Scan(&holder); err != nil {
			return err
		}
		for _, active = range w.producers.regulars() {
			if process := active.process.Load(); process != nil && strings.Contains(holder, fmt.Sprintf("/%d/", process.PID())) {
				return nil
			}
		}
		return fmt.Errorf("the holder is %q", holder)
	})
	return active, err
}
