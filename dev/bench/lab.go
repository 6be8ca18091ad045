package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dev/bench/report"
	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/kafka"
)

const (
	module = "github.com/kazmaps/eventkit/"
	// runLimit ends a run that is stuck. It includes making the run's backlog.
	runLimit = 5 * time.Minute
)

// lab is the parent's hold on the servers, and on what it has prepared there.
type lab struct {
	servers
	options options
	dir     string

	admin   *pgxpool.Pool
	kafka   sarama.Client
	topics  sarama.ClusterAdmin
	cluster *kafkaclient.Client
	broker  *kafka.Broker

	prefix string // of all that this lab creates
	serial int

	relayTopic string
	templates  map[string]string
	streams    map[workload]*stream
	topicOf    map[string]string // for the key of a fixture, the topic that its consumer has read
	standing   map[snapshotRun]*standing
	endured    func() ([]report.Sample, error) // by phase
	programs   map[string]string
	connect    *connect

	current   string // names the run
	afterRun  cleanups
	afterHeat cleanups
	atClose   cleanups
}

func openLab(ctx context.Context, o options) (_ *lab, err error) {
	l := &lab{
		options: o, prefix: "bench" + strings.ToLower(rand.Text()[:6]),
		templates: map[string]string{}, programs: map[string]string{},
		streams: map[workload]*stream{}, topicOf: map[string]string{}, standing: map[snapshotRun]*standing{},
	}
	defer func() {
		if err != nil {
			l.atClose.run()
		}
	}()
	var remove func()
	if l.dir, remove, err = launch.TempDir("bench"); err != nil {
		return nil, err
	}
	l.atClose.add(remove)
	if o.reuse != "" {
		l.servers, err = readServers(o.reuse)
	} else {
		progress("starting Postgres and Kafka")
		l.servers, err = startServers(ctx, &l.atClose)
	}
	if err != nil {
		return nil, err
	}
	if err := l.dial(ctx); err != nil {
		return nil, err
	}
	l.relayTopic = l.unique()
	if err := l.createTopic(ctx, l.relayTopic, partitions); err != nil {
		return nil, err
	}
	if o.reuse == "" {
		err = l.warmBroker(ctx)
	}
	return l, err
}

func (l *lab) dial(ctx context.Context) (err error) {
	if l.admin, err = pgxpool.New(ctx, l.DatabaseURL); err != nil {
		return err
	}
	l.atClose.add(l.admin.Close)
	brokers := []string{l.Broker}
	if l.cluster, err = kafkaclient.Connect(ctx, kafkaclient.Config{Brokers: brokers, ClientID: "bench"}); err != nil {
		return err
	}
	l.atClose.add(l.cluster.Close)
	if l.broker, err = kafka.Connect(ctx, kafka.Config{Brokers: brokers}); err != nil {
		return err
	}
	l.atClose.add(func() { _ = l.broker.Close() })
	if l.kafka, err = sarama.NewClient(brokers, sarama.NewConfig()); err != nil {
		return err
	}
	l.atClose.add(func() { _ = l.kafka.Close() })
	l.topics, err = sarama.NewClusterAdminFromClient(l.kafka)
	return err
}

// close leaves reused servers as they were found.
func (l *lab) close(ctx context.Context) {
	defer l.atClose.run()
	if l.options.reuse == "" {
		return
	}
	for _, name := range l.templates {
		l.drop(ctx, name)
	}
	all, _ := l.topics.ListTopics()
	for name := range all {
		if strings.HasPrefix(name, l.prefix) {
			_ = l.topics.DeleteTopic(name)
		}
	}
}

// try runs one trial, and removes what only that run needed.
func (l *lab) try(ctx context.Context, c contender, round int) (report.Sample, error) {
	limit := time.Duration(float64(runLimit) * max(l.options.scale, 1))
	if l.options.whole {
		limit *= 10
	}
	if l.options.suite == "endurance" {
		limit += l.options.length
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("not finished after %s", limit))
	defer cancel()
	defer l.afterRun.run()
	l.current = fmt.Sprintf("%s.%d", c.name, round)
	return c.run(ctx, l)
}

// program returns the path of a program, which it builds on first use.
func (l *lab) program(name string, build func(path string) error) (string, error) {
	if l.programs[name] == "" {
		progress("building %s", name)
		path := filepath.Join(l.dir, l.unique())
		if err := build(path); err != nil {
			return "", err
		}
		l.programs[name] = path
	}
	return l.programs[name], nil
}

// unique returns a name that suits a database, a topic, a group or a replication slot.
func (l *lab) unique() string {
	l.serial++
	return l.prefix + "x" + strconv.Itoa(l.serial)
}

// size scales a number of events. Zero stays zero.
func (l *lab) size(events int) int {
	return max(int(float64(events)*l.options.scale), min(events, 50))
}

// shortened scales short, the size that stands in for full to save time. Without one,
// or with -whole, it scales full.
func (l *lab) shortened(full, short int) int {
	if short == 0 || l.options.whole {
		return l.size(full)
	}
	return l.size(short)
}

// settle writes out what earlier work left in the page cache, which would slow the next run's commits.
func settle(ctx context.Context) error { return exec.CommandContext(ctx, "sync").Run() }

// await polls until done says so or fails, or ctx ends.
func await(ctx context.Context, every time.Duration, done func() (bool, error)) error {
	for {
		ok, err := done()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if ok || err != nil {
			return err
		}
		if err := sleep(ctx, every); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
