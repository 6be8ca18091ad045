//go:build unix

package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

// debianPython is the one for which the package python3-psycopg installs.
const debianPython = "/usr/bin/python3"

// runningRelay is eventctl relay in a process of its own.
type runningRelay struct {
	testenv.Program
	url string
}

func startRelay(t *testing.T, databaseURL, brokers string) runningRelay {
	t.Helper()
	program := testenv.Start(t, []string{"DATABASE_URL=" + databaseURL, "KAFKA_BROKERS=" + brokers},
		testenv.Build(t, "github.com/kazmaps/eventkit/cmd/eventctl"), "relay", "--service", "moderation", "--listen", "127.0.0.1:0")
	address := regexp.MustCompile(`http://127\.0\.0\.1:\d+`)
	program.Await(t, "its address", func() bool { return address.MatchString(program.Output()) })
	return runningRelay{program, address.FindString(program.Output())}
}

func (r runningRelay) awaitPage(t *testing.T, path string, status int, want string) {
	t.Helper()
	r.Await(t, fmt.Sprintf("%s to answer %d with %q", path, status, want), func() bool {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, r.url+path, nil)
		testenv.Check(t, err)
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		testenv.Check(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		testenv.Check(t, err)
		return response.StatusCode == status && regexp.MustCompile(want).Match(body)
	})
}

func TestPhotosThatPythonApprovesAndThenRejectsEndUpRejected(t *testing.T) {
	t.Parallel()
	if exec.Command(debianPython, "-c", "import psycopg").Run() != nil {
		testenv.Lacks(t, "python3-psycopg is not installed")
	}
	const photos = 200
	ctx, url, brokers := t.Context(), testenv.Database(t), testenv.Kafka(t)
	sh, pool := shell{t, map[string]string{"DATABASE_URL": url}}, testenv.Pool(t, url)
	sh.run(exitFine, "migrate")
	_, err := pool.Exec(ctx, `CREATE TABLE decisions (photo_id bigint, decision text); CREATE TABLE seen (n serial, event_id text, photo_id bigint, decision text)`)
	testenv.Check(t, err)
	broker, err := kafka.Connect(ctx, kafka.Config{Brokers: brokers, Logger: testenv.Logger(t)})
	testenv.Check(t, err)
	t.Cleanup(func() { _ = broker.Close() })
	testenv.Check(t, broker.EnsureTopics(ctx, topics.Topic{Name: topics.ModerationApproved}, topics.Topic{Name: topics.ModerationRejected}))

	args := []string{filepath.Join(testenv.Root(t), "examples", "python", "moderate.py")}
	for photo := range photos {
		args = append(args, strconv.Itoa(photo+1), "approved", strconv.Itoa(photo+1), "rejected")
	}
	python := exec.CommandContext(ctx, debianPython, args...)
	python.Env, python.Stderr = []string{"DATABASE_URL=" + url}, t.Output()
	output, err := python.Output()
	testenv.Check(t, err)
	added := strings.Fields(string(output))

	relay := startRelay(t, url, strings.Join(brokers, ","))
	consumer, err := inbox.New(pool, inbox.Config{Service: "media", Group: testenv.Name(t, "media"), Logger: testenv.Logger(t)})
	testenv.Check(t, err)
	const see = `INSERT INTO seen (event_id, photo_id, decision) VALUES ($1, $2, $3)`
	inbox.Handle(consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[event.ModerationApproved]) error {
		_, err := tx.Exec(ctx, see, e.ID, e.Payload.PhotoID, "approved")
		return err
	})
	inbox.Handle(consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[event.ModerationRejected]) error {
		_, err := tx.Exec(ctx, see, e.ID, e.Payload.PhotoID, "rejected")
		return err
	})
	testenv.Go(t, func(ctx context.Context) error { return consumer.Run(ctx, broker) })

	// The topics are shared, so only Python's own events count.
	var all, inOrder int
	relay.Await(t, "all decisions to take effect", func() bool {
		testenv.Check(t, pool.QueryRow(ctx, `
			SELECT coalesce(sum(cardinality(history)), 0), count(*) FILTER (WHERE history = '{approved,rejected}')
			FROM (SELECT array_agg(decision ORDER BY n) AS history FROM seen WHERE event_id = ANY ($1) GROUP BY photo_id) photo`, added).Scan(&all, &inOrder))
		return all >= 2*photos
	})
	if inOrder != photos {
		t.Errorf("%d of %d photos were approved and then rejected", inOrder, photos)
	}

	relay.awaitPage(t, "/healthz", http.StatusOK, "ok")
	relay.awaitPage(t, "/metrics", http.StatusOK, `eventkit_outbox_relay_active\{eventkit_service="moderation".*\} 1`)
	relay.Signal(syscall.SIGTERM)
	testenv.Check(t, relay.Wait())
	var holder string
	testenv.Check(t, pool.QueryRow(ctx, `SELECT holder FROM eventkit.outbox_relays`).Scan(&holder))
	if holder != "" {
		t.Errorf("%s still has the lease", holder)
	}
}

func TestTheRelayStartsWhileKafkaIsDownAndSaysSo(t *testing.T) {
	t.Parallel()
	url, down := testenv.Database(t), faultproxy.New(t, "")
	down.Refuse()
	sh := shell{t, map[string]string{"DATABASE_URL": url, "KAFKA_BROKERS": down.Addr()}}
	sh.run(exitUsage, "relay").has("--service is empty")
	sh.run(exitFailed, "relay --service moderation").has("eventctl migrate")
	sh.run(exitFailed, "relay --service moderation --listen", down.Addr()).has("--listen")

	sh.run(exitFine, "migrate")
	_, err := testenv.Pool(t, url).Exec(t.Context(), `SELECT eventkit.add_event('moderation', 'moderation.approved', 'photo:1', '{"photo_id": 1}')`)
	testenv.Check(t, err)
	relay := startRelay(t, url, down.Addr())
	relay.awaitPage(t, "/metrics", http.StatusOK, `eventkit_outbox_depth\{.*\} 1`)
	relay.awaitPage(t, "/healthz", http.StatusServiceUnavailable, "publishing from the outbox")
	relay.Signal(syscall.SIGTERM)
	testenv.Check(t, relay.Wait())
}
