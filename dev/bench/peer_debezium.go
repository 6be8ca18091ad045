package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

const (
	debeziumVersion = "3.7.1.Final"

	roleDebezium role = "debezium"

	createDebeziumOutbox = `CREATE TABLE debezium_outbox (id text PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text NOT NULL,
		payload text NOT NULL, type text NOT NULL, version text NOT NULL, source text NOT NULL, correlation text NOT NULL,
		trace text NOT NULL, occurred text NOT NULL)`
	insertDebezium = `INSERT INTO debezium_outbox VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`
)

// debeziumHeaders are the table's last columns, and the headers that they become.
var debeziumHeaders = [][2]string{
	{"type", envelope.HeaderEventType}, {"version", envelope.HeaderSchemaVersion}, {"source", envelope.HeaderSource},
	{"correlation", envelope.HeaderCorrelationID}, {"trace", envelope.HeaderTraceParent}, {"occurred", envelope.HeaderOccurredAt},
}

// writeDebezium commits the events in [from, to).
func writeDebezium(ctx context.Context, pool *pgxpool.Pool, topic string, w workload, from, to int) error {
	var batch pgx.Batch
	for n := from; n < to; n++ {
		r, err := w.record(ctx, n)
		if err != nil {
			return err
		}
		row := []any{r.Headers[envelope.HeaderEventID], topic, string(r.Key), string(r.Value)}
		for _, h := range debeziumHeaders {
			row = append(row, r.Headers[h[1]])
		}
		batch.Queue(insertDebezium, row...)
	}
	return pool.SendBatch(ctx, &batch).Close()
}

// connect is a Kafka Connect worker. One JVM serves all runs, so that it stays warm.
type connect struct {
	*launch.Process
	url, log string
}

func (l *lab) startConnect(ctx context.Context) (*connect, error) {
	progress("starting Kafka Connect")
	classPath, err := launch.Jars(ctx, "io.debezium:debezium-connector-postgres:"+debeziumVersion,
		"org.apache.kafka:connect-runtime:"+launch.KafkaVersion, "org.apache.kafka:kafka-clients:"+launch.KafkaVersion,
		"org.slf4j:slf4j-simple:1.7.36")
	if err != nil {
		return nil, err
	}
	port, err := launch.FreePort()
	if err != nil {
		return nil, err
	}
	c := &connect{url: "http://127.0.0.1:" + strconv.Itoa(port), log: filepath.Join(l.dir, "connect.log")}
	properties := filepath.Join(l.dir, "connect.properties")
	err = os.WriteFile(properties, []byte(strings.Join([]string{
		"bootstrap.servers=" + l.Broker,
		"listeners=" + c.url,
		"offset.storage.file.filename=" + filepath.Join(l.dir, "connect.offsets"),
		"plugin.discovery=service_load",
		"topic.creation.enable=false",
		"topic.tracking.enable=false",
		"key.converter=org.apache.kafka.connect.storage.StringConverter",
		"value.converter=org.apache.kafka.connect.storage.StringConverter",
		"header.converter=org.apache.kafka.connect.storage.StringConverter",
		"producer.acks=all",
		"producer.enable.idempotence=true",
		"producer.max.in.flight.requests.per.connection=5",
	}, "\n")), 0o600)
	if err != nil {
		return nil, err
	}
	java := launch.Java(classPath, "-Xmx1g", "-XX:+UseParallelGC", "-Djava.io.tmpdir="+l.dir, "org.apache.kafka.connect.cli.ConnectStandalone", properties)
	if c.Process, err = launch.Start(java, c.log); err != nil {
		return nil, err
	}
	l.atClose.add(c.Kill)
	ctx = whileAlive(ctx, c.Process, "Kafka Connect")
	return c, c.explain(await(ctx, 200*time.Millisecond, func() (bool, error) {
		_, err := c.call(ctx, http.MethodGet, "/health", nil)
		return err == nil, nil
	}))
}

// explain adds the end of the worker's log to an error.
func (c *connect) explain(err error) error {
	if err == nil {
		return nil
	}
	log, _ := os.ReadFile(c.log)
	return fmt.Errorf("%w\n%s", err, log[max(0, len(log)-3000):])
}

func (c *connect) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	return call(ctx, method, c.url+path, body)
}

// call returns the body of a successful answer.
func call(ctx context.Context, method, url string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %.1000s", method, url, response.Status, answer)
	}
	return answer, err
}

// connector is Debezium's outbox router on one run's database.
type connector struct {
	*connect
	db   database
	path string
}

// startConnector returns once the router is streaming. It is tuned for latency if
// prompt, and otherwise for throughput.
func (l *lab) startConnector(ctx context.Context, db database, prompt bool) (connector, error) {
	var placement []string
	for _, h := range debeziumHeaders {
		placement = append(placement, h[0]+":header:"+h[1])
	}
	server := db.Config().ConnConfig
	config := map[string]string{
		"connector.class":   "io.debezium.connector.postgresql.PostgresConnector",
		"database.hostname": server.Host, "database.port": strconv.Itoa(int(server.Port)),
		"database.user": server.User, "database.dbname": db.name, "database.sslmode": "disable",
		"topic.prefix": db.name, "slot.name": db.name, "plugin.name": "pgoutput", "snapshot.mode": "no_data",
		"table.include.list": "public.debezium_outbox", "publication.autocreate.mode": "filtered",
		"tombstones.on.delete": "false", "extended.headers.enabled": "false",

		"transforms": "outbox", "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
		"transforms.outbox.route.topic.replacement":           "${routedByValue}",
		"transforms.outbox.table.fields.additional.placement": strings.Join(placement, ","),

		"poll.interval.ms": "10", "max.batch.size": "4096", "max.queue.size": "16384",
		"producer.override.linger.ms": "20", "producer.override.batch.size": "524288",
	}
	if prompt {
		config["poll.interval.ms"], config["producer.override.linger.ms"], config["producer.override.batch.size"] = "1", "0", "16384"
	}
	body, err := json.Marshal(config)
	if err != nil {
		return connector{}, err
	}
	c := connector{l.connect, db, "/connectors/" + db.name}
	if _, err := c.call(ctx, http.MethodPut, c.path+"/config", body); err != nil {
		return c, err
	}
	l.afterRun.add(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		_, _ = c.call(ctx, http.MethodDelete, c.path, nil)
		_ = c.awaitSlot(ctx, false) // a database with an active slot cannot be dropped
	})

	// An event that comes through proves that the router has a position to resume from.
	before, err := l.ends(ctx, l.relayTopic)
	if err == nil {
		err = c.awaitSlot(ctx, true)
	}
	if err == nil {
		err = writeDebezium(ctx, db.Pool, l.relayTopic, workload{Aggregates: 1}, 0, 1)
	}
	if err == nil {
		_, err = l.awaitRecords(ctx, before, 1)
	}
	return c, c.explain(err)
}

func (c connector) awaitSlot(ctx context.Context, streaming bool) error {
	return await(ctx, 50*time.Millisecond, func() (bool, error) {
		if status, _ := c.call(ctx, http.MethodGet, c.path+"/status", nil); bytes.Contains(status, []byte("FAILED")) {
			return false, fmt.Errorf("the connector failed: %.2000s", status)
		}
		senders, err := c.db.count(ctx, `SELECT count(*) FROM pg_replication_slots s JOIN pg_stat_replication r ON r.pid = s.active_pid
			WHERE s.slot_name = $1 AND r.state <> 'startup'`, c.db.name)
		return senders > 0 == streaming, err
	})
}

// halt stops the router altogether: a paused one would go on reading ahead.
func (c connector) halt(ctx context.Context) error {
	if _, err := c.call(ctx, http.MethodPut, c.path+"/stop", nil); err != nil {
		return err
	}
	return c.awaitSlot(ctx, false)
}

func (c connector) resume(ctx context.Context) error {
	_, err := c.call(ctx, http.MethodPut, c.path+"/resume", nil)
	return err
}
