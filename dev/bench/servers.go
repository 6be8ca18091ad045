package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/internal/testservers"
)

// distance is how long a proxy holds back the replies of a server that is far away.
const distance = time.Millisecond

// servers describes the benchmark's Postgres and Kafka.
type servers struct {
	DatabaseURL, PostgresVersion string
	// Broker and DelayedBroker are two listeners of one broker, the second behind a proxy.
	Broker, DelayedBroker string
	PostgresPID, KafkaPID int
}

// cleanups is a list of deferred calls that outlives one function.
type cleanups []func()

func (c *cleanups) add(f func()) { *c = append(*c, f) }

// take moves the calls of another list to this one.
func (c *cleanups) take(from *cleanups) { *c, *from = append(*c, *from...), nil }

func (c *cleanups) run() {
	for i := len(*c) - 1; i >= 0; i-- {
		(*c)[i]()
	}
	*c = nil
}

func startServers(ctx context.Context, undo *cleanups) (servers, error) {
	var s servers
	postgres, err := launch.StartPostgres(ctx, launch.PostgresConfig{Download: testservers.DownloadPostgres, Settings: map[string]string{
		"fsync": "on", "synchronous_commit": "on", "wal_level": "logical",
		"shared_buffers": "512MB",
		// Copying a run's database makes a checkpoint. No other is to strike during the run.
		"checkpoint_timeout": "1h", "max_wal_size": "8GB", "min_wal_size": "2GB",
	}})
	if err != nil {
		return s, err
	}
	undo.add(postgres.Close)
	// Fixtures are vacuumed by hand. It is not among the Settings, since the endurance run turns it on.
	if err := postgres.Set(ctx, "autovacuum", "off"); err != nil {
		return s, err
	}

	var addresses [3]string
	for i := range addresses {
		port, err := launch.FreePort()
		if err != nil {
			return s, err
		}
		addresses[i] = fmt.Sprintf("127.0.0.1:%d", port)
	}
	delayed, internal, controller := addresses[0], addresses[1], addresses[2]
	proxy, err := faultproxy.Start(delayed)
	if err != nil {
		return s, err
	}
	undo.add(proxy.Close)
	proxy.Delay(distance)

	// A client goes to the address that its listener advertises, so the proxy needs a
	// listener of its own. Advertise is called before the properties are read.
	properties := map[string]string{
		"controller.quorum.voters":       "1@" + controller,
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,DELAYED:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
		"log.segment.delete.delay.ms":    "0",
	}
	broker, err := launch.StartKafka(ctx, launch.KafkaConfig{FullSpeed: true, Properties: properties, Advertise: func(direct string) (string, error) {
		shared := "PLAINTEXT://" + direct + ",INTERNAL://" + internal + ",CONTROLLER://" + controller + ",DELAYED://"
		properties["listeners"], properties["advertised.listeners"] = shared+delayed, shared+proxy.Addr()
		return direct, nil
	}})
	if err != nil {
		return s, err
	}
	undo.add(broker.Close)
	return servers{
		DatabaseURL: postgres.URL, PostgresVersion: postgres.Version, PostgresPID: postgres.PID(),
		Broker: broker.Brokers[0], DelayedBroker: proxy.Addr(), KafkaPID: broker.PID(0),
	}, nil
}

// serve keeps warm servers up for runs with -reuse.
func serve(ctx context.Context, file string, scale float64) error {
	l, err := openLab(ctx, options{scale: scale})
	if err != nil {
		return err
	}
	defer l.close(ctx)
	data, err := json.Marshal(l.servers)
	if err != nil {
		return err
	}
	if err := os.WriteFile(file, data, 0o600); err != nil {
		return err
	}
	progress("process %d is serving: run with -reuse %s", os.Getpid(), file)
	<-ctx.Done()
	return os.Remove(file)
}

func readServers(file string) (servers, error) {
	var s servers
	data, err := os.ReadFile(filepath.Clean(file))
	if err == nil {
		err = json.Unmarshal(data, &s)
	}
	if err == nil && (s.DatabaseURL == "" || s.Broker == "" || s.DelayedBroker == "") {
		err = errors.New("it names no servers")
	}
	if err != nil {
		return s, fmt.Errorf("-reuse wants the file of a running -serve: %w", err)
	}
	return s, nil
}
