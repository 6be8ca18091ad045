package servers_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/kazmaps/eventkit/event/eventtest/servers"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// exampleTest stands in for a test, which an Example does not have.
type exampleTest struct {
	testing.TB
	cleanups []func()
}

func (*exampleTest) Helper()                  {}
func (*exampleTest) Context() context.Context { return context.Background() }
func (t *exampleTest) Cleanup(f func())       { t.cleanups = append(t.cleanups, f) }

func (*exampleTest) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func (t *exampleTest) end() {
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
}

func TestEachPoolHasADatabaseOfItsOwn(t *testing.T) {
	t.Parallel()
	for range 2 {
		if _, err := servers.Pool(t).Exec(t.Context(), "CREATE TABLE reviews (id int)"); err != nil {
			t.Fatal(err)
		}
	}
}

func TestDatabaseIsDroppedEvenWithASessionOpen(t *testing.T) {
	t.Parallel()
	var url string
	t.Run("owner", func(owner *testing.T) {
		url = servers.Postgres(owner)
		conn, err := pgx.Connect(t.Context(), url)
		if err != nil {
			owner.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close(t.Context()) })
	})
	_, err := pgx.Connect(t.Context(), url)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || pgErr.Code != "3D000" {
		t.Fatalf("connecting after cleanup: %v, want that the database does not exist", err)
	}
}

func TestKafkaAnswers(t *testing.T) {
	t.Parallel()
	cluster, err := launch.DescribeKafka(t.Context(), servers.Kafka(t)...)
	if err != nil || len(cluster.Brokers) == 0 {
		t.Fatalf("cluster %+v, error %v", cluster, err)
	}
}
