package acceptance

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/IBM/sarama"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// cluster is a private Postgres with the client programs of its own version.
type cluster struct {
	*launch.Postgres
	database
	t *testing.T
}

func newCluster(t *testing.T) cluster {
	postgres := privatePostgres(t, launch.PostgresConfig{})
	if _, err := os.Stat(filepath.Join(postgres.Bin, "pg_dump")); err != nil {
		testenv.Lacks(t, "pg_dump is not installed")
	}
	return cluster{postgres, openDatabase(t, postgres.URL, ""), t}
}

// backUp dumps the database now. restore loads that dump into a new cluster.
func (c cluster) backUp() (restore func() database) {
	file := filepath.Join(c.t.TempDir(), "backup")
	mustRun(c.t, filepath.Join(c.Bin, "pg_dump"), "--format=custom", "--file", file, c.URL)
	return func() database {
		fresh := newCluster(c.t)
		mustRun(c.t, filepath.Join(c.Bin, "pg_restore"), "--exit-on-error", "--dbname", fresh.URL, file)
		return fresh.database
	}
}

func TestMoveToANewClusterWithEventsPendingAndParked(t *testing.T) {
	t.Parallel()
	type own struct{}
	old := newCluster(t)
	s := newSystem(t, kindsOf[own](), setting{producer: old.database})
	stop := s.start()
	dead := s.breakDown("moved")
	stop()
	s.add("moved0", stepsEach+1, stepsEach+3)
	s.add("pending", 1, 3)

	s.producer = old.backUp()()
	s.consumer, s.box = s.producer, s.newOutbox()
	old.Stop()
	s.add("pending", 4, 5)
	s.start()
	s.await("moved0", stepsEach+3)
	s.await("pending", 5)
	s.recover("moved", dead)
	s.incident("settled")
}

// The restored outbox has forgotten events that the consumer holds, and has one
// again that was sent long ago.
func TestProducerRestoredFromAnOldBackup(t *testing.T) {
	t.Parallel()
	type own struct{}
	old := newCluster(t)
	s := newSystem(t, kindsOf[own](), setting{producer: old.database, consumer: sharedDatabase(t)})
	s.add("account", 1, 1)
	restore := old.backUp()

	s.consume(s.newConsumer(s.group))
	stopRelay := s.relay(s.box)
	s.fail("account", 3, attempts)
	s.add("account", 2, 2)
	dead := s.add("account", 3, 5)
	s.awaitParked("dead", "waiting", "waiting")
	stopRelay()

	s.producer = restore()
	s.box = s.newOutbox()
	s.relay(s.box)
	s.add("account", 6, 7) // with the row ids that 2 and 3 once had
	s.awaitParked("dead", "waiting", "waiting", "waiting", "waiting")
	s.await("account", 2)
	s.replay(dead)
	s.await("account", 7)
	s.allClear()
}

// The restored inbox has forgotten events that the group's offsets are past.
func TestConsumerRestoredFromAnOldBackup(t *testing.T) {
	t.Parallel()
	type repaired struct{}
	type rewound struct{}
	for name, c := range map[string]struct {
		kinds kinds
		mend  func(*system)
	}{
		"reconcile and repair": {kindsOf[repaired](), func(s *system) {
			s.eventctl(0, "reconcile", "--group", s.group, "--repair", "--reason", "restored from a backup")
		}},
		"rewind the group": {kindsOf[rewound](), rewind},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old := newCluster(t)
			s := newSystem(t, c.kinds, setting{producer: sharedDatabase(t), consumer: old.database})
			s.relay(s.box)
			stop := s.consume(s.newConsumer(s.group))
			s.add("account", 1, 2)
			s.await("account", 2)
			restore := old.backUp()
			lost := s.add("account", 3, 8)
			s.add("newcomer", 1, 3)
			s.awaitQuiet()
			stop()

			s.consumer = restore()
			s.add("account", 9, 10) // while the consumer is down
			s.await("account", 2)
			contains(t, "reconcile", s.eventctl(1, "reconcile", "--group", s.group), lost)
			c.mend(s)
			s.consume(s.newConsumer(s.group))
			s.await("account", 10)
			s.await("newcomer", 3)
			s.allClear()
		})
	}
}

// rewind does what kafka-consumer-groups.sh --reset-offsets --to-earliest does.
func rewind(s *system) {
	start := map[int32]sarama.OffsetAndMetadata{0: {LeaderEpoch: -1}, 1: {LeaderEpoch: -1}}
	s.admin(func(admin sarama.ClusterAdmin) error {
		response, err := admin.AlterConsumerGroupOffsets(s.group, map[string]map[int32]sarama.OffsetAndMetadata{s.odd: start, s.even: start}, nil)
		if err != nil {
			return err
		}
		for _, partitions := range response.Errors {
			for _, code := range partitions {
				if !errors.Is(code, sarama.ErrNoError) {
					return code
				}
			}
		}
		return nil
	})
}
