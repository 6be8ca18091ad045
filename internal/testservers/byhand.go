package testservers

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// Servers are the Postgres and the broker of a program that a person runs by hand.
type Servers struct {
	DatabaseURL string
	Brokers     []string

	closers []func()
}

// StartServers takes DATABASE_URL and KAFKA_BROKERS where they are set, and otherwise
// starts a private Postgres and a kfake. It tells out which, in a line each.
func StartServers(ctx context.Context, out io.Writer) (*Servers, error) {
	s := &Servers{DatabaseURL: os.Getenv("DATABASE_URL")}
	if s.DatabaseURL != "" {
		fmt.Fprintln(out, "Postgres: the one in DATABASE_URL")
	} else {
		postgres, err := launch.StartPostgres(ctx, launch.PostgresConfig{Download: DownloadPostgres})
		if err != nil {
			return nil, err
		}
		s.DatabaseURL, s.closers = postgres.URL, append(s.closers, postgres.Close)
		fmt.Fprintf(out, "Postgres: a private %s, since DATABASE_URL is not set\n", strings.Fields(postgres.Version)[0])
	}
	if brokers := os.Getenv("KAFKA_BROKERS"); brokers != "" {
		s.Brokers = strings.Split(brokers, ",")
		fmt.Fprintln(out, "Broker:   the one in KAFKA_BROKERS")
		return s, nil
	}
	fake, err := launch.StartFake()
	if err != nil {
		s.Close()
		return nil, err
	}
	s.Brokers, s.closers = fake.ListenAddrs(), append(s.closers, fake.Close)
	fmt.Fprintln(out, "Broker:   kfake, an in-process imitation of Kafka, since KAFKA_BROKERS is not set")
	return s, nil
}

// Close stops the servers that StartServers started, and deletes their data.
func (s *Servers) Close() {
	for _, stop := range s.closers {
		stop()
	}
}
