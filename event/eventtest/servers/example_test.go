package servers_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/kazmaps/eventkit/event/eventtest/servers"
)

func TestMain(m *testing.M) { os.Exit(servers.Main(m)) }

// In your own test, t is the test's *testing.T, and its cleanup runs by itself.
func Example() {
	t := &exampleTest{}
	defer t.end()

	pool := servers.Pool(t)

	var tables int
	err := pool.QueryRow(t.Context(), "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").Scan(&tables)
	fmt.Println("tables in a new database:", tables, err)
	// Output: tables in a new database: 0 <nil>
}
