package inbox_test

import (
	"os"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestMain(m *testing.M) {
	if plan := os.Getenv(replicaVariable); plan != "" {
		runReplica(plan)
	}
	testenv.Main(m)
}
