package testenv

import (
	"context"
	"errors"
	"log"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/internal/testenv/provision"
)

// SetUpExample is for an example, which has no testing.T. It points DATABASE_URL, EVENTKIT_SCHEMA
// and KAFKA_BROKERS at a schema and a broker of its own.
func SetUpExample() (tearDown func()) {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx, schema := context.Background(), "eventkit_test_"+provision.Unique()
	server, err := postgres.Get(ctx)
	must(err)
	broker, err := launch.StartFake()
	must(err)
	must(errors.Join(
		os.Setenv("DATABASE_URL", server.Address), os.Setenv("EVENTKIT_SCHEMA", schema), os.Setenv("KAFKA_BROKERS", broker.ListenAddrs()[0]),
	))
	return func() {
		broker.Close()
		conn, err := pgx.Connect(ctx, server.Address)
		must(err)
		_, err = conn.Exec(ctx, "DROP SCHEMA "+schema+" CASCADE")
		must(errors.Join(err, conn.Close(ctx)))
	}
}
