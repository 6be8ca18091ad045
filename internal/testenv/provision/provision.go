// Package provision shares one server among a program's tests, and gives each test a
// database or a schema of its own on it.
package provision

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// The variables that name servers for tests. They differ from the ones that
// services read, so that tests never reach a real database by accident.
const (
	DatabaseVariable = "EVENTKIT_TEST_DATABASE_URL"
	BrokersVariable  = "EVENTKIT_TEST_KAFKA_BROKERS"
)

// FakeWarning is printed whenever kfake stands in for Kafka.
const FakeWarning = `
********************************************************************************
*  THE BROKER IS NOT KAFKA. It is kfake, an imitation that accepts things that *
*  Kafka refuses. For the real one, start Docker, or install Java 17 and       *
*  Maven, or set EVENTKIT_TEST_KAFKA_BROKERS.                                  *
********************************************************************************
`

// Server is a Postgres or a Kafka that tests may use.
type Server struct {
	Address string // a URL, or brokers joined by commas
	Source  string // where it came from, for people
	Fake    bool   // it is kfake
	Close   func()
}

// A Source gives a server, or an error that wraps ErrUnavailable to pass its turn.
type Source func(context.Context) (Server, error)

// ErrUnavailable says that this machine does not have a source.
var ErrUnavailable = errors.New("unavailable")

// first asks the sources in order. Any other failure than ErrUnavailable is
// final: a server that should work and does not must not be papered over.
func first(ctx context.Context, sources ...Source) (server Server, err error) {
	for _, next := range sources {
		if server, err = next(ctx); !errors.Is(err, ErrUnavailable) {
			break
		}
	}
	return server, err
}

// Shared is a server that is started on first use and kept for the whole program.
type Shared struct {
	sources []Source

	mu      sync.Mutex
	started bool
	server  Server
	err     error
}

// From returns a server that comes from the first of sources that is available.
func From(sources ...Source) *Shared { return &Shared{sources: sources} }

// Get returns the server, and starts it if this is the first call. Later callers
// share that call's result, so ctx should not be a single test's.
func (s *Shared) Get(ctx context.Context) (Server, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.started {
		ctx, cancel := context.WithTimeout(ctx, 15*time.Minute) // allows for a first download
		defer cancel()
		s.server, s.err = first(ctx, s.sources...)
		s.started = true
	}
	return s.server, s.err
}

// Close stops the server if Get started one.
func (s *Shared) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server.Close != nil {
		s.server.Close()
	}
	s.started, s.server, s.err = false, Server{}, nil
}

// GivenPostgres is the server in DatabaseVariable.
func GivenPostgres(ctx context.Context) (Server, error) {
	url := os.Getenv(DatabaseVariable)
	if url == "" {
		return Server{}, ErrUnavailable
	}
	if !strings.HasPrefix(url, "postgres://") && !strings.HasPrefix(url, "postgresql://") {
		return Server{}, fmt.Errorf("%s must be a URL that starts with postgres://", DatabaseVariable)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	version, err := launch.PostgresVersion(ctx, url)
	if err != nil {
		return Server{}, fmt.Errorf("%s: %w", DatabaseVariable, err)
	}
	return Server{Address: url, Source: version + ", from " + DatabaseVariable}, nil
}

// LocalPostgres starts a process. download is that of launch.PostgresConfig.
func LocalPostgres(download func(string) (string, error)) Source {
	return func(ctx context.Context) (Server, error) {
		server, err := launch.StartPostgres(ctx, launch.PostgresConfig{Settings: PostgresSettings, Download: download})
		if err != nil {
			return Server{}, err
		}
		return Server{Address: server.URL, Source: server.Version + ", a local process", Close: server.Close}, nil
	}
}

// PostgresSettings suit many parallel tests on data that nobody keeps.
var PostgresSettings = map[string]string{"max_connections": "600", "max_prepared_transactions": "20", "fsync": "off"}

// GivenKafka is the cluster in BrokersVariable.
func GivenKafka(ctx context.Context) (Server, error) {
	brokers := strings.ReplaceAll(os.Getenv(BrokersVariable), " ", "")
	if brokers == "" {
		return Server{}, ErrUnavailable
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cluster, err := launch.DescribeKafka(ctx, strings.Split(brokers, ",")...)
	if err != nil {
		return Server{}, fmt.Errorf("%s: %w", BrokersVariable, err)
	}
	return Server{Address: brokers, Source: brokers + ", from " + BrokersVariable, Fake: cluster.Fake}, nil
}

// LocalKafka starts Apache Kafka as a process.
func LocalKafka(ctx context.Context) (Server, error) {
	cluster, err := launch.StartKafka(ctx, launch.KafkaConfig{})
	if errors.Is(err, launch.ErrNotInstalled) {
		return Server{}, ErrUnavailable
	}
	if err != nil {
		return Server{}, err
	}
	return Server{Address: cluster.Brokers[0], Source: "Apache Kafka " + launch.KafkaVersion + ", a local process", Close: cluster.Close}, nil
}

// FakeKafka starts kfake, with a warning.
func FakeKafka(context.Context) (Server, error) {
	cluster, err := launch.StartFake()
	if err != nil {
		return Server{}, err
	}
	fmt.Fprint(os.Stderr, FakeWarning)
	return Server{Address: cluster.ListenAddrs()[0], Source: "kfake, an imitation", Fake: true, Close: cluster.Close}, nil
}
