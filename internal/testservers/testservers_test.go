package testservers

import (
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv/provision"
)

func TestKafkaFallsBackToKfakeWithoutDockerAndJava(t *testing.T) {
	t.Setenv(provision.BrokersVariable, "")
	t.Setenv("PATH", t.TempDir())
	defer Kafka.Close()
	if server := Kafka.Must(t); !server.Fake {
		t.Fatalf("got %s, want kfake", server.Source)
	}
}

func TestABadVariableIsAnErrorAndNotAReasonToLookElsewhere(t *testing.T) {
	t.Setenv(provision.DatabaseVariable, "dbname=test")
	defer Postgres.Close()
	if _, err := Postgres.Get(t.Context()); err == nil || !strings.Contains(err.Error(), provision.DatabaseVariable) {
		t.Fatalf("got %v, want the variable named", err)
	}
}
