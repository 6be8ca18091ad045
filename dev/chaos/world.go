package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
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
		INSERT INTO public.dead_letters VALUES (public.token_of(NEW.record_value), NEW.group_name || ': ' || NEW.cause);
		RETURN NULL;
	END $$;
	CREATE TRIGGER record_death AFTER INSERT OR UPDATE ON eventkit.parked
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

	postgres      *launch.Postgres  // the primary
	front         *faultproxy.Proxy // the run's own way to it, which follows a failover
	kafka         *launch.Kafka
	brokerProxies []*faultproxy.Proxy
	admin         *kadm.Client

	producerDB, consumerDB *pgxpool.Pool
	teller                 *bank.Teller
	producers, consumers   fleet
	starts                 atomic.Uint64 // of replicas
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
	w.say("starting Postgres and three Kafka brokers, and building the released commit")
	parts, partCtx := errgroup.WithContext(ctx)
	parts.Go(func() error { return w.buildReleased(partCtx) })
	parts.Go(func() error { return w.buildKafka(partCtx) })
	parts.Go(func() error { return w.buildPostgres(partCtx) })
	if err := parts.Wait(); err != nil {
		return err
	}
	if err := errors.Join(w.producers.build(w, true), w.consumers.build(w, false)); err != nil {
		return err
	}
	for _, r := range append(w.producers.regulars(), w.consumers.regulars()...) {
		if err := r.start(); err != nil {
			return err
		}
	}
	return nil
}

// buildReleased builds that commit's own chaos run, whose replicas start as ours do.
func (w *world) buildReleased(ctx context.Context) error {
	root, err := exec.CommandContext(ctx, "git", "rev-parse", "--show-toplevel").Output()
	if err != nil {
		return fmt.Errorf("find the repository, which has the released commit: %w", err)
	}
	return launch.BuildReleased(ctx, strings.TrimSpace(string(root)), "github.com/kazmaps/eventkit/internal/cmd/chaos", w.program("released"))
}

func (w *world) buildPostgres(ctx context.Context) (err error) {
	build := exec.Command("go", "build", "-o", w.dir, "github.com/kazmaps/eventkit/cmd/eventctl") //nolint:gosec // our own directory
	if err := launch.Run(ctx, build); err != nil {
		return err
	}
	w.postgres, err = launch.StartPostgres(ctx, launch.PostgresConfig{Download: testservers.DownloadPostgres, Settings: map[string]string{
		// Connections that went silent stay open on the server.
		"max_connections": "600",
		"shared_buffers":  "512MB",
		// A standby needs what was written between its backup and its start.
		"wal_keep_size": "1GB",
	}})
	if err != nil {
		return err
	}
	if w.front, err = faultproxy.Start(w.postgres.Addr); err != nil {
		return err
	}
	server, err := pgxpool.New(ctx, w.postgres.URL)
	if err != nil {
		return err
	}
	defer server.Close()
	create := func(name, tables string) (*pgxpool.Pool, error) {
		if _, err := server.Exec(ctx, "CREATE DATABASE "+name); err != nil {
			return nil, err
		}
		if err := w.eventctl(ctx, name, "migrate"); err != nil {
			return nil, err
		}
		pool, err := pgxpool.New(ctx, databaseURL(w.front.Addr(), name)+"&pool_max_conns=8")
		if err == nil {
			_, err = pool.Exec(ctx, tables)
		}
		return pool, err
	}
	if w.producerDB, err = create("producer", bank.ProducerTables); err != nil {
		return err
	}
	if w.consumerDB, err = create("consumer", bank.ConsumerTables+recordDeaths); err != nil {
		return err
	}
	w.teller, err = bank.NewTeller(w.producerDB)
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
	wanted := []topics.Topic{{Name: probeTopic, Partitions: 3}}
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

// eventctl runs the operators' command on a database.
func (w *world) eventctl(ctx context.Context, database string, args ...string) error {
	cmd := exec.Command(w.program("eventctl"), append(args, "--database-url", databaseURL(w.front.Addr(), database))...) //nolint:gosec // built by this run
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
	for _, pool := range []*pgxpool.Pool{w.producerDB, w.consumerDB} {
		if pool != nil {
			pool.Close()
		}
	}
	if w.front != nil {
		w.front.Close()
	}
	if w.postgres != nil {
		w.postgres.Close()
	}
	w.removeDir()
}
