// Package provision decides where tests get their servers from: the environment,
// then containers, then local processes, and for Kafka at last kfake.
package provision

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/launch"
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

// A source gives a server, or an error that wraps errUnavailable to pass its turn.
type source func(context.Context) (Server, error)

var errUnavailable = errors.New("unavailable")

// first asks the sources in order. Any other failure than errUnavailable is
// final: a server that should work and does not must not be papered over.
func first(ctx context.Context, sources ...source) (server Server, err error) {
	for _, next := range sources {
		if server, err = next(ctx); !errors.Is(err, errUnavailable) {
			break
		}
	}
	return server, err
}

// Shared is a server that is started on first use and kept for the whole program.
type Shared struct {
	sources []source

	mu      sync.Mutex
	started bool
	server  Server
	err     error
}

// The program's servers.
var (
	Postgres = &Shared{sources: []source{givenPostgres, postgresContainer, localPostgres}}
	Kafka    = &Shared{sources: []source{givenKafka, kafkaContainer, localKafka, fakeKafka}}
)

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

func givenPostgres(ctx context.Context) (Server, error) {
	url := os.Getenv(DatabaseVariable)
	if url == "" {
		return Server{}, errUnavailable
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

func localPostgres(ctx context.Context) (Server, error) {
	server, err := launch.StartPostgres(ctx, launch.PostgresConfig{Settings: postgresSettings})
	if err != nil {
		return Server{}, err
	}
	return Server{Address: server.URL, Source: server.Version + ", a local process", Close: server.Close}, nil
}

// postgresSettings suit many parallel tests on data that nobody keeps.
var postgresSettings = map[string]string{"max_connections": "600", "max_prepared_transactions": "20", "fsync": "off"}

func givenKafka(ctx context.Context) (Server, error) {
	brokers := strings.ReplaceAll(os.Getenv(BrokersVariable), " ", "")
	if brokers == "" {
		return Server{}, errUnavailable
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cluster, err := launch.DescribeKafka(ctx, strings.Split(brokers, ",")...)
	if err != nil {
		return Server{}, fmt.Errorf("%s: %w", BrokersVariable, err)
	}
	return Server{Address: brokers, Source: brokers + ", from " + BrokersVariable, Fake: cluster.Fake}, nil
}

func localKafka(ctx context.Context) (Server, error) {
	cluster, err := launch.StartKafka(ctx, launch.KafkaConfig{})
	if errors.Is(err, launch.ErrNotInstalled) {
		return Server{}, errUnavailable
	}
	if err != nil {
		return Server{}, err
	}
	return Server{Address: cluster.Brokers[0], Source: "Apache Kafka " + launch.KafkaVersion + ", a local process", Close: cluster.Close}, nil
}

func fakeKafka(context.Context) (Server, error) {
	cluster, err := launch.StartFake()
	if err != nil {
		return Server{}, err
	}
	fmt.Fprint(os.Stderr, FakeWarning)
	return Server{Address: cluster.ListenAddrs()[0], Source: "kfake, an imitation", Fake: true, Close: cluster.Close}, nil
}
