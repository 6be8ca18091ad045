package eventkit_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

// setEnv leaves the given variables as the only ones that a service reads.
func setEnv(t *testing.T, pairs ...string) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "KAFKA_") || name == "EVENTKIT_SCHEMA" {
			t.Setenv(name, "")
		}
	}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
}

func TestAMissingOrWrongVariableIsNamed(t *testing.T) {
	url, _ := testenv.SchemaURL(t)
	down, downURL := faultproxy.Postgres(t, url)
	down.Refuse()
	missing := filepath.Join(t.TempDir(), "missing")
	for _, c := range []struct{ set, want string }{
		{"DATABASE_URL=", "DATABASE_URL is not set"},
		{"DATABASE_URL=postgres://app:SECRET@" + down.Addr() + ":x/app", "DATABASE_URL is not valid"},
		{"DATABASE_URL=postgres://app:12/SECRET@" + down.Addr() + "/app", "DATABASE_URL is not valid"},
		{"DATABASE_URL=" + downURL, "connecting to DATABASE_URL"},
		{"EVENTKIT_SCHEMA=a;b", "EVENTKIT_SCHEMA"},
		{"KAFKA_BROKERS=,", "KAFKA_BROKERS is not set"},
		{"KAFKA_BROKERS=localhost", "KAFKA_BROKERS[0] is not one host:port"},
		{"KAFKA_BROKERS=sasl://app:SECRET@" + down.Addr(), "KAFKA_BROKERS[0] is not one host:port"},
		{"KAFKA_TLS=maybe", "KAFKA_TLS is"},
		{"KAFKA_TLS_CA=" + missing, "KAFKA_TLS_CA: open"},
		{"KAFKA_TLS_CA=go.mod", "KAFKA_TLS_CA: go.mod has no PEM certificate"},
		{"KAFKA_TLS_CERT=go.mod", "KAFKA_TLS_KEY is not the path"},
		{"KAFKA_TLS_CERT=go.mod KAFKA_TLS_KEY=-----BEGIN-SECRET", "KAFKA_TLS_KEY is not the path"},
		{"KAFKA_SASL_USERNAME=app KAFKA_SASL_PASSWORD=SECRET", "KAFKA_SASL_MECHANISM is not one of"},
		{"KAFKA_SASL_MECHANISM=plain KAFKA_SASL_USERNAME=app", "KAFKA_SASL_PASSWORD is empty"},
		{"KAFKA_SASL_USERNAME=app KAFKA_OAUTH_TOKEN=SECRET", "KAFKA_OAUTH_TOKEN and KAFKA_SASL_USERNAME are both set"},
		{"KAFKA_OAUTH_TOKEN_FILE=" + missing, "KAFKA_OAUTH_TOKEN_FILE: open"},
		{"KAFKA_COMPRESSION=zip", "KAFKA_COMPRESSION is"},
		{"KAFKA_TIMEOUT=30", "KAFKA_TIMEOUT is"},
		{"KAFKA_TIMEOUT=1ms", "KAFKA_TIMEOUT is"},
	} {
		t.Run(c.want, func(t *testing.T) {
			setEnv(t, append([]string{"DATABASE_URL=" + downURL, "KAFKA_BROKERS=" + down.Addr()}, strings.Fields(c.set)...)...)
			_, err := eventkit.Open(t.Context(), eventkit.Config{Service: "shop"})
			if wantError(t, err, c.want); strings.Contains(fmt.Sprint(err), "SECRET") {
				t.Errorf("%v quotes a secret", err)
			}
		})
	}
}

func TestAWrongConfigIsNamed(t *testing.T) {
	t.Parallel()
	for want, change := range map[string]func(*eventkit.Config){
		"Config.Service is empty": func(c *eventkit.Config) { c.Service = "" },
		"Config.Topics[0]":        func(c *eventkit.Config) { c.Topics = []topics.Topic{{Name: "a b"}} },
		"Config.DrainTimeout":     func(c *eventkit.Config) { c.DrainTimeout = -1 },
		"Config.Concurrency":      func(c *eventkit.Config) { c.Inbox.Concurrency = -1 },
		"Config.Partitioner":      func(c *eventkit.Config) { c.Kafka.Partitioner = "other" },
	} {
		config := configFor(t)
		change(&config)
		_, err := eventkit.Open(t.Context(), config)
		wantError(t, err, want)
		testenv.Check(t, config.Pool.Ping(t.Context())) // a pool that was given stays open
	}
}

func TestTheEnvironmentIsEnough(t *testing.T) {
	url, schema := testenv.SchemaURL(t)
	setEnv(t, "DATABASE_URL="+url, "EVENTKIT_SCHEMA="+schema, "KAFKA_BROKERS= "+strings.Join(testenv.Kafka(t), ", ")+"\n")
	s := open(t, eventkit.Config{Service: "shop", Logger: testenv.Logger(t)})
	stop := run(t, s)
	awaitHealth(t, s, http.StatusOK, "postgres: ok", "kafka: ok", "relay: ok")
	stop()
	if n := pendingRows(t, s); n != 0 || s.Pool.Config().MaxConns != 24 {
		t.Errorf("the outbox has %d rows, and the pool %d connections", n, s.Pool.Config().MaxConns)
	}
	if testenv.Check(t, s.Close()); s.Pool.Ping(t.Context()) == nil {
		t.Error("the pool is open after Close")
	}

	busy := eventkit.Config{Service: "shop", Inbox: inbox.Config{Concurrency: 40}}
	if size := open(t, busy).Pool.Config().MaxConns; size != 48 {
		t.Errorf("40 handlers get %d connections", size)
	}
	t.Setenv("DATABASE_URL", url+"&pool_max_conns=4")
	if size := open(t, busy).Pool.Config().MaxConns; size != 4 {
		t.Errorf("pool_max_conns=4 gives %d connections", size)
	}
	// What is set in code is kept beside the environment's brokers.
	_, err := eventkit.Open(t.Context(), eventkit.Config{Service: "shop", Kafka: kafka.Config{Compression: "other"}})
	wantError(t, err, `Config.Compression is "other"`)
}
