package chaos

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
	"github.com/kazmaps/eventkit/dev/chaos/check"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/internal/testservers"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

const (
	partitions = 4
	// probeTopic is where a fresh client tries whether Kafka works.
	probeTopic = "probe"
)

// recordDeaths notes every dead letter, also one that is replayed before its copy is sent.
const recordDeaths = `
	CREATE FUNCTION token_of(payload bytea) RETURNS bigint
	RETURN coalesce(substring(encode(payload, 'escape') FROM '"token":(\d+)')::bigint, 0);
	CREATE FUNCTION record_death() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		INSERT INTO public.dead_letters VALUES (
			public.token_of((SELECT record_value FROM eventkit.events WHERE event_id = NEW.event_id AND group_name = NEW.group_name)),
			NEW.group_name || ': ' || NEW.cause);
		RETURN NULL;
	END $$;
	CREATE TRIGGER record_death AFTER INSERT OR UPDATE ON eventkit.failures
	FOR EACH ROW WHEN (NEW.state = 'dead') EXECUTE FUNCTION record_death();`

// world is everything that runs. Replicas reach Postgres and Kafka only through proxies.
type world struct {
	out   io.Writer
	began time.Time
	seed  uint64
	abort context.CancelCauseFunc

	dir       string // has the programs, the logs and the outside
	removeDir func()
	outside   *bank.Outside
	timeline  *log.Logger

	kafka         *launch.Kafka
	brokerProxies []*faultproxy.Proxy
	admin         *kadm.Client

	producers, consumers *fleet
	teller               *bank.Teller
	starts               atomic.Uint64 // of replicas

	// history is held while the consumers' database goes back in time, and by the steps that
	// this must not undo: their operator would have to take them again.
	history sync.Mutex

	mu sync.Mutex
	// dead has the dead letters so far, of which the database may have lost some.
	dead map[check.DeadLetter]bool
}

func (w *world) fleets() []*fleet { return []*fleet{w.producers, w.consumers} }

func (w *world) replicas() []*replica {
	return slices.Concat(w.producers.replicas, w.consumers.replicas)
}

// say prints a line of progress.
func (w *world) say(format string, args ...any) {
	fmt.Fprintf(w.out, "%6.1fs  %s\n", time.Since(w.began).Seconds(), fmt.Sprintf(format, args...))
	w.trace(format, args...)
}

// trace adds to the timeline, which has the same clock as the other logs.
func (w *world) trace(format string, args ...any) { w.timeline.Printf(format, args...) }

func (w *world) program(name string) string { return filepath.Join(w.dir, name) }

func (w *world) build(ctx context.Context) error {
	timeline, err := os.Create(filepath.Join(w.dir, "timeline.log"))
	if err != nil {
		return err
	}
	w.timeline = log.New(timeline, "", log.Ltime|log.Lmicroseconds)
	if w.outside, err = bank.OpenOutside(w.dir); err != nil {
		return err
	}
	w.say("starting two Postgres servers and three Kafka brokers")
	parts, partCtx := errgroup.WithContext(ctx)
	parts.Go(func() error { return w.buildKafka(partCtx) })
	parts.Go(func() error { return w.buildDatabases(partCtx) })
	if err := parts.Wait(); err != nil {
		return err
	}
	for _, f := range w.fleets() {
		if err := f.startReplicas(w); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) buildDatabases(ctx context.Context) (err error) {
	build := exec.Command("go", "build", "-o", w.dir, "github.com/kazmaps/eventkit/cmd/eventctl") //nolint:gosec // our own directory
	if err := launch.Run(ctx, build); err != nil {
		return err
	}
	if err := w.buildDatabase(ctx, w.producers, bank.ProducerTables); err != nil {
		return err
	}
	if err := w.buildDatabase(ctx, w.consumers, bank.ConsumerTables+recordDeaths); err != nil {
		return err
	}
	w.teller, err = bank.NewTeller(w.producers.db)
	return err
}

func (w *world) buildDatabase(ctx context.Context, f *fleet, tables string) (err error) {
	f.postgres, err = launch.StartPostgres(ctx, launch.PostgresConfig{Download: testservers.DownloadPostgres, Settings: map[string]string{
		// Connections that went silent stay open on the server.
		"max_connections": "600",
		"shared_buffers":  "512MB",
		// A standby needs what was written between its backup and its start.
		"wal_keep_size": "1GB",
	}})
	if err != nil {
		return err
	}
	if f.front, err = faultproxy.Start(f.postgres.Addr); err != nil {
		return err
	}
	if err := f.administer(ctx, "CREATE DATABASE "+f.role); err != nil {
		return err
	}
	if err := w.eventctl(ctx, f, "migrate"); err != nil {
		return err
	}
	if f.db, err = pgxpool.New(ctx, databaseURL(f.front.Addr(), f.role)+"&pool_max_conns=8"); err != nil {
		return err
	}
	_, err = f.db.Exec(ctx, tables)
	return err
}

func databaseURL(addr, name string) string {
	return "postgres://postgres@" + addr + "/" + name + "?sslmode=disable&connect_timeout=5"
}

func (w *world) buildKafka(ctx context.Context) (err error) {
	w.kafka, err = launch.StartKafka(ctx, launch.KafkaConfig{
		Nodes:  3,
		HeapMB: 768,
		// A dead broker is noticed after 6 s instead of 9, which fits more of them in a run.
		Properties: map[string]string{"broker.session.timeout.ms": "6000", "broker.heartbeat.interval.ms": "1000"},
		Advertise: func(addr string) (string, error) {
			proxy, err := faultproxy.Start(addr)
			if err != nil {
				return "", err
			}
			w.brokerProxies = append(w.brokerProxies, proxy)
			return proxy.Addr(), nil
		},
	})
	if err != nil {
		return err
	}
	client, err := w.kafkaClient()
	if err != nil {
		return err
	}
	w.admin = kadm.NewClient(client)
	wanted := []topics.Topic{{Name: probeTopic, Partitions: 3}, {Name: bank.IdleTopic, Partitions: 1}}
	for _, name := range bank.Topics {
		wanted = append(wanted, topics.Topic{Name: name, Partitions: partitions})
	}
	return until(ctx, "the topics exist", func(ctx context.Context) error {
		broker, err := kafka.Connect(ctx, kafka.Config{Brokers: w.kafka.Brokers})
		if err != nil {
			return err
		}
		defer broker.Close()
		return broker.EnsureTopics(ctx, wanted...)
	})
}

// kafkaClient returns a client that is not the library's.
func (w *world) kafkaClient(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(w.kafka.Brokers...), kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(100*time.Millisecond), kgo.RequestTimeoutOverhead(3*time.Second),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }))...)
}

// eventctl runs the operators' command on a fleet's database.
func (w *world) eventctl(ctx context.Context, f *fleet, args ...string) error {
	cmd := exec.Command(w.program("eventctl"), append(args, "--database-url", databaseURL(f.front.Addr(), f.role))...) //nolint:gosec // built by this run
	// The user's own settings name real systems.
	cmd.Env = []string{}
	if err := launch.Run(ctx, cmd); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(args, " "), err)
	}
	return nil
}

func (w *world) close() {
	w.producers.close()
	w.consumers.close()
	if w.admin != nil {
		w.admin.Close()
	}
	for _, proxy := range w.brokerProxies {
		proxy.Close()
	}
	if w.kafka != nil {
		w.kafka.Close()
	}
	w.removeDir()
}
