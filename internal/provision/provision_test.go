package provision

import (
	"strings"
	"testing"
)

func TestKafkaFallsBackToKfakeWithoutDockerAndJava(t *testing.T) {
	t.Setenv(BrokersVariable, "")
	t.Setenv("PATH", t.TempDir())
	defer Kafka.Close()
	if server := Kafka.Must(t); !server.Fake {
		t.Fatalf("got %s, want kfake", server.Source)
	}
}

func TestABadVariableIsAnErrorAndNotAReasonToLookElsewhere(t *testing.T) {
	t.Setenv(DatabaseVariable, "dbname=test")
	defer Postgres.Close()
	if _, err := Postgres.Get(t.Context()); err == nil || !strings.Contains(err.Error(), DatabaseVariable) {
		t.Fatalf("got %v, want the variable named", err)
	}
}
