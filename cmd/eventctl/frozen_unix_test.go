//go:build unix

package main

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestAFrozenReplicaReadsAllOfATopicThatWasRecreatedMeanwhile(t *testing.T) {
	if os.Getenv(replicaURL) != "" {
		runReplica(t, func() {})
	}
	s := newStage(t)
	replica := testenv.Start(t, replicaEnv(s.Database, s.group, s.made, strings.Join(testenv.Kafka(t), ",")), os.Args[0], "-test.run=^"+t.Name()+"$")
	s.publish(admintest.Record(s.made, "1", "a"))
	s.awaitDrained(s.group, s.made)

	replica.Signal(syscall.SIGSTOP)
	s.recreate(s.made)
	s.publish(admintest.Record(s.made, "2", "a"), admintest.Record(s.made, "3", "a"))
	replica.Signal(syscall.SIGCONT)
	replica.Await(t, "the last event", func() bool { return len(s.Texts(`SELECT event_id FROM inbox WHERE event_id = '3'`)) == 1 })
	s.Want(`SELECT event_id FROM inbox WHERE outcome = 'handled' ORDER BY finished_at`, "1", "2", "3")
	replica.Await(t, "the loss", func() bool { return len(s.Texts(`SELECT cause FROM losses`)) > 0 })
	s.Want(`SELECT cause FROM losses`, "recreated")
}
