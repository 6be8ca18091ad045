// Package servers gives integration tests a real Postgres and a real Kafka.
//
// Call [Main] from TestMain, then ask for what a test needs:
//
//	func TestMain(m *testing.M) { os.Exit(servers.Main(m)) }
//
//	func TestReviewIsAnnounced(t *testing.T) {
//		pool, brokers := servers.Pool(t), servers.Kafka(t)
//		...
//	}
//
// A server starts when a test first asks for it, and serves the whole test
// binary. It comes from the first of these that is available:
//
//  1. The variables EVENTKIT_TEST_DATABASE_URL (a URL whose user may create
//     databases) and EVENTKIT_TEST_KAFKA_BROKERS (host:port, separated by
//     commas). DATABASE_URL and KAFKA_BROKERS are never read, so that tests do
//     not reach a real system by accident.
//  2. A container, through testcontainers, where Docker answers.
//  3. A local process, on Linux or macOS. Postgres is the installed one, or else a
//     build that is downloaded once. Apache Kafka needs Java 17 and Maven.
//  4. For Kafka only: kfake, an in-process imitation, with a warning on stderr.
//
// Local processes end with the test binary even if it crashes or is interrupted.
// With several packages, setting the variables saves a start for each.
package servers

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/testenv/provision"
	"github.com/kazmaps/eventkit/internal/testservers"
)

// Main runs the tests, stops the servers that they started, and returns the code
// for os.Exit.
func Main(m *testing.M) int {
	defer testservers.Postgres.Close()
	defer testservers.Kafka.Close()
	return m.Run()
}

// Postgres returns the URL of a new, empty database, which is dropped when the
// test ends.
func Postgres(t testing.TB) string {
	t.Helper()
	return testservers.Postgres.Database(t)
}

// Pool returns a pool of eight connections to a new, empty database. It is
// closed and the database is dropped when the test ends.
func Pool(t testing.TB) *pgxpool.Pool {
	t.Helper()
	return provision.Pool(t, Postgres(t))
}

// Kafka returns the addresses of the brokers. All tests share them, so give each
// test topics and groups of its own. A broker that this package starts creates no
// topic unasked.
func Kafka(t testing.TB) []string {
	t.Helper()
	return strings.Split(testservers.Kafka.Must(t).Address, ",")
}
