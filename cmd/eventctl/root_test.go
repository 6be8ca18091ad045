package main

import (
	"crypto/tls"
	"encoding/pem"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

func (p printed) oneLine() printed {
	p.t.Helper()
	if p.stdout != "" || strings.Count(p.stderr, "\n") != 1 || !strings.HasPrefix(p.stderr, "eventctl: ") {
		p.t.Errorf("want one line on stderr, got %q and %q", p.stdout, p.stderr)
	}
	return p
}

func TestBadUsageIsOneLineAndStatus2BeforeAnyConnection(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"":                                   "a command is missing",
		"frobnicate":                         `unknown command "frobnicate"`,
		"dlq":                                "want one of audit, causes, discard, list",
		"dlq lst":                            `unknown command "lst"`,
		"status --nope":                      "unknown flag: --nope",
		"status":                             "DATABASE_URL",
		"status --schema a;b":                "schema name",
		"status --max-age 0":                 "--max-age",
		"find":                               "accepts 1 arg",
		"dlq show x":                         "--group is required",
		"dlq list --since yesterday":         "want an age",
		"dlq list --since -1h":               "want an age",
		"dlq list --state gone":              "--state",
		"dlq list --limit -1":                "--limit",
		"dlq replay x --group g":             "--reason is required",
		"dlq discard x --reason r":           "--group is required",
		"dlq replay --group g --reason r":    "either event ids or --all",
		"dlq replay x --all":                 "either event ids or --all",
		"dlq discard x --dry-run":            "go with --all",
		"dlq discard x --type t":             "go with --all",
		"dlq replay --all --state waiting":   "only dead, retrying and snoozed",
		"dlq redrive --group g --reason r":   "--topic is required",
		"dlq redrive --topic t --from t":     "are the same",
		"reconcile --group g":                "KAFKA_BROKERS",
		"reconcile --group g --repair":       "--reason is required",
		"group unregister --group g":         "--type, --topic or --all",
		"group unregister --type= --group g": "--type, --topic or --all",
		"group unregister --all --type t":    "none of the others",
		"group unregister --all --version 1": "goes with --type",
		"outbox discard 1":                   "--reason",
		"outbox retry":                       "or --all",
		"console --listen nonsense":          "want a loopback",
		"reconcile --group g --brokers localhost:1 --tls-ca no-such-file": "--tls-ca",
	} {
		shell{t: t}.run(exitUsage, line).oneLine().has(want)
	}
}

func TestWhatIsUnknownIsOneLineAndStatus1(t *testing.T) {
	g, sh := incident(t)
	for line, want := range map[string]string{
		"dlq show nope --group g":                        "group g has no event nope",
		"dlq show a1 --group h":                          `unknown group "h": this database has g`,
		"dlq list --group h":                             "unknown group",
		"dlq audit --group h":                            "unknown group",
		"group list --group h":                           "unknown group",
		"dlq replay --all --group h --reason r":          "unknown group",
		"dlq replay nope --group g --reason r":           "no event nope",
		"dlq discard nope --group g --reason r":          "no event nope",
		"group unregister --group g --type t --reason r": "no such handler",
		"outbox discard 7 --reason r":                    "no pending row or event 7",
		"find nope":                                      "no trace of nope",
		"status --schema " + g.Schema + "_bare":          `run "eventctl migrate"`,
	} {
		sh.run(exitFailed, line).oneLine().has(want)
	}
}

func TestPasswordsStayOutOfErrors(t *testing.T) {
	g, sh := incident(t)
	address, err := url.Parse(g.URL)
	g.Must(err)
	address.User = url.UserPassword("nobody_"+g.Schema, "hunter2")
	sh.run(exitFailed, "status --database-url", address.String()).oneLine().has("cannot connect to Postgres at").lacks("hunter2")

	proxy := faultproxy.New(t, address.Host)
	proxy.Refuse()
	address.Host = proxy.Addr()
	sh.run(exitFailed, "status --database-url", address.String()).oneLine().has("cannot connect to Postgres at " + proxy.Addr()).lacks("hunter2")
	for _, args := range [][]string{
		{"status", "--database-url", "postgres://me:hunter2@" + proxy.Addr() + "x/db"},
		{"status", "--database-url", "postgres://me:hunter2%zz@" + proxy.Addr()},
		{"status", "--database-url", "postgres://" + proxy.Addr() + "/hunter2@" + proxy.Addr() + "/db"},
		{"status", "--database-url", "password='hunter2 port=x"},
		{"status", address.String()},
		{"password=hunter2"},
		{"status", "--brokers", "sasl://me:hunter2@" + proxy.Addr()},
	} {
		sh.run(exitUsage, "", args...).oneLine().lacks("hunter2")
	}
	sh.with("DATABASE_URL", address.String()).with("KAFKA_SASL_PASSWORD", "hunter2").run(exitFine, "status --help").lacks("hunter2")
}

// serverCertificate borrows httptest's certificate for 127.0.0.1.
func serverCertificate(t *testing.T) (config *tls.Config, caPEM []byte) {
	t.Helper()
	server := httptest.NewTLSServer(nil)
	server.Close()
	config = &tls.Config{Certificates: server.TLS.Certificates, MinVersion: tls.VersionTLS12}
	return config, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
}

func TestKafkaIsReachedWithTLSAndSASLFromFlagsOrTheEnvironment(t *testing.T) {
	g, sh := incident(t)
	server, ca := serverCertificate(t)
	cluster, err := launch.StartFake(kfake.TLS(server), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "ops", "hunter2"), kfake.SeedTopics(1, "made", "made.dlq"))
	g.Must(err)
	t.Cleanup(cluster.Close)
	file := filepath.Join(t.TempDir(), "ca.pem")
	g.Must(os.WriteFile(file, ca, 0o600))
	sh = sh.with("KAFKA_BROKERS", cluster.ListenAddrs()[0])

	sh.run(exitFine, "reconcile --group g --sasl-mechanism scram-sha-512 --sasl-username ops --sasl-password hunter2 --tls-ca", file)
	sh.run(exitUsage, "reconcile --group g --sasl-username ops").oneLine().has("--sasl-mechanism")
	sh = sh.with("KAFKA_TLS_CA", file).with("KAFKA_SASL_MECHANISM", "SCRAM-SHA-512").with("KAFKA_SASL_USERNAME", "ops").with("KAFKA_SASL_PASSWORD", "hunter2")
	sh.run(exitFine, "dlq redrive --topic made --group g --reason r").has("Sent 0 letters")
	sh.run(exitFailed, "reconcile --group g --sasl-password hunter3").oneLine().has("cannot connect to Kafka").lacks("hunter")
}

func TestMigrateAndItsPrintedScriptBothPrepareASchema(t *testing.T) {
	t.Parallel()
	address, schema := testenv.SchemaURL(t)
	sh := shell{t, map[string]string{"DATABASE_URL": address, "EVENTKIT_SCHEMA": schema}}
	sh.run(exitFailed, "status")
	sh.run(exitFine, "migrate")
	sh.run(exitFine, "migrate --json").values("schema", schema)
	sh.run(exitFine, "status").has("Nothing is stuck.")

	pool, other := testenv.Schema(t)
	if _, err := pool.Exec(t.Context(), shell{t: t}.run(exitFine, "migrate --print --schema", other).stdout); err != nil {
		t.Fatal(err)
	}
	sh.run(exitFine, "status --schema", other)
}
