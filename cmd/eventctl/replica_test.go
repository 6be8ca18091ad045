package main

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/kafka"
)

// replicaURL is set when a test has started its own program as a replica.
const replicaURL = "REPLICA_URL"

func replicaEnv(db *admintest.Database, group, topic, brokers string) []string {
	return []string{replicaURL + "=" + db.URL, "REPLICA_SCHEMA=" + db.Schema, "REPLICA_GROUP=" + group, "REPLICA_TOPIC=" + topic, "REPLICA_BROKERS=" + brokers}
}

// runReplica is the process that replicaEnv describes. It does not return.
func runReplica(t *testing.T, handle func()) {
	consumer, err := inbox.New(testenv.Pool(t, os.Getenv(replicaURL)), inbox.Config{Service: os.Getenv("REPLICA_GROUP"), Schema: os.Getenv("REPLICA_SCHEMA")})
	testenv.Check(t, err)
	inbox.HandleRaw(consumer, []string{os.Getenv("REPLICA_TOPIC")}, func(context.Context, pgx.Tx, inbox.Raw) error {
		handle()
		return nil
	})
	var broker inbox.Broker
	if brokers := os.Getenv("REPLICA_BROKERS"); brokers != "" {
		broker, err = kafka.Connect(t.Context(), kafka.Config{Brokers: strings.Split(brokers, ",")})
		testenv.Check(t, err)
	}
	t.Fatal(consumer.Run(t.Context(), broker))
}
