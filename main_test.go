package eventkit_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/internal/testenv/provision"
	"github.com/kazmaps/eventkit/topics"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// note is an event with a topic for each Own, so that tests can share a broker.
type note[Own any] struct {
	N int `json:"n"`
}

var topicsByType sync.Map

func (note[Own]) Spec() event.Spec {
	topic, _ := topicsByType.LoadOrStore(reflect.TypeFor[Own](), "note-"+provision.Unique())
	name, _ := topic.(string)
	return event.Spec{Type: name, Publisher: "shop"}
}

func (note[Own]) AggregateID() string { return "note:1" }

// configFor is the configuration of a service with a schema and a group of its own.
func configFor(t *testing.T, payloads ...event.Payload) eventkit.Config {
	pool, schema := testenv.Schema(t)
	config := eventkit.Config{Service: "shop", Pool: pool, Logger: testenv.Logger(t)}
	config.Kafka.Brokers = testenv.Kafka(t)
	config.Outbox.Schema, config.Inbox.Schema = schema, schema
	config.Inbox.Group = testenv.Name(t, "shop")
	for _, p := range payloads {
		config.Topics = append(config.Topics, topics.Topic{Name: p.Spec().Type, Partitions: 1})
	}
	return config
}

func open(t *testing.T, config eventkit.Config) *eventkit.Service {
	t.Helper()
	s, err := eventkit.Open(t.Context(), config)
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, s.Close()) })
	return s
}

func run(t *testing.T, s *eventkit.Service, servers ...*http.Server) (stop func()) {
	return testenv.Go(t, func(ctx context.Context) error { return s.Run(ctx, servers...) })
}

func add(ctx context.Context, s *eventkit.Service, p event.Payload) error {
	return pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error { return s.Outbox.Add(ctx, tx, event.New(p)) })
}

func newServer(t *testing.T, handler http.HandlerFunc) *http.Server {
	port, err := launch.FreePort()
	testenv.Check(t, err)
	return &http.Server{Addr: "127.0.0.1:" + strconv.Itoa(port), Handler: handler, ReadHeaderTimeout: testenv.Patience}
}

func listens(server *http.Server) bool {
	conn, err := net.Dial("tcp", server.Addr)
	return err == nil && conn.Close() == nil
}

// post returns the answer's body, or the error's text.
func post(server *http.Server) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Post("http://"+server.Addr, "", nil)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

// awaitHealth waits for the status, with a body that has each part.
func awaitHealth(t *testing.T, s *eventkit.Service, status int, parts ...string) {
	t.Helper()
	testenv.Eventually(t, "health is "+strconv.Itoa(status)+" with "+strings.Join(parts, ", "), func() bool {
		answer := httptest.NewRecorder()
		s.Health().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
		for _, part := range parts {
			if !strings.Contains(answer.Body.String(), part) {
				return false
			}
		}
		return answer.Code == status
	})
}

func pendingRows(t *testing.T, s *eventkit.Service) (n int) {
	t.Helper()
	testenv.Check(t, s.Pool.QueryRow(t.Context(), `SELECT count(*) FROM outbox`).Scan(&n))
	return n
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}
