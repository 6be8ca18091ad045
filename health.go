package eventkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	postgresTimeout = 2 * time.Second
	// detailsTimeout keeps what only the body tells from making a probe time out.
	detailsTimeout = 500 * time.Millisecond
	kafkaInterval  = 5 * time.Second
	kafkaTimeout   = time.Minute
)

// Health returns a handler for a readiness probe. It answers 503 if Postgres is unusable or the
// service is stopping, and otherwise 200: events can be added while Kafka is down.
//
// The body has a line each for Postgres, Kafka, the relay and the groups, with "ok" or the error.
// Errors can name hosts, so keep the route from the public.
func (s *Service) Health() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		if s.stopping.Load() {
			http.Error(w, "stopping", http.StatusServiceUnavailable)
			return
		}
		postgresErr := s.checkPostgres(r.Context())
		if postgresErr != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		report := func(part string, err error) {
			text := "ok"
			if err != nil {
				text = strings.Join(strings.Fields(strings.ReplaceAll(err.Error(), part+": ", "")), " ")
			}
			fmt.Fprintf(w, "%s: %s\n", part, text)
		}
		ctx, cancel := context.WithTimeout(r.Context(), detailsTimeout)
		defer cancel()
		report("postgres", postgresErr)
		kafkaErr := s.kafkaErr()
		report("kafka", kafkaErr)
		report("relay", s.Outbox.Health(ctx))
		if cmp.Or(postgresErr, kafkaErr) != nil {
			return // a group would only wait for the same server
		}
		groups, _ := s.groupsWithHandlers() // Run reports the mistakes
		for _, name := range slices.Sorted(maps.Keys(groups)) {
			report("group "+name, groups[name].Health(ctx))
		}
	})
}

func (s *Service) checkPostgres(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, postgresTimeout)
	defer cancel()
	var readOnly bool
	if err := s.Pool.QueryRow(ctx, `SELECT current_setting('transaction_read_only')::boolean`).Scan(&readOnly); err != nil {
		return err
	}
	if readOnly {
		return errors.New("the server is read-only")
	}
	return nil
}

func (s *Service) kafkaErr() error {
	select {
	case <-s.kafkaAsked:
		return s.kafka.Err()
	default:
		return errors.New("no answer yet")
	}
}

// watchKafka makes the topics once Kafka answers, and goes on asking it so that Health need not.
func (s *Service) watchKafka(ctx context.Context) error {
	asked := sync.OnceFunc(func() { close(s.kafkaAsked) })
	missing := s.config.Topics
	for {
		try, cancel := context.WithTimeout(ctx, kafkaTimeout)
		err := s.Broker.Ping(try)
		if err == nil {
			err = s.Broker.EnsureTopics(try, missing...)
		}
		cancel()
		s.kafka.Observe(ctx, err)
		asked()

		pause := time.Second
		if err == nil {
			missing, pause = nil, kafkaInterval
		}
		if !retry.Sleep(ctx, pause) {
			return nil
		}
	}
}
