package acceptance

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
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

// backup is the path of a dump.
type backup string

func (c cluster) backUp() backup {
	file := filepath.Join(c.t.TempDir(), "backup")
	mustRun(c.t, filepath.Join(c.Bin, "pg_dump"), "--format=custom", "--file", file, c.URL)
	return backup(file)
}

// restore loads the backup into a new cluster.
func (b backup) restore(t *testing.T) cluster {
	fresh := newCluster(t)
	mustRun(t, filepath.Join(fresh.Bin, "pg_restore"), "--exit-on-error", "--dbname", fresh.URL, string(b))
	return fresh
}

// restoreOver puts the backup in the place of a cluster's tables. It may lose a deadlock to those who use them.
func (b backup) restoreOver(c cluster) {
	testenv.Eventually(c.t, "the backup is restored", func() bool {
		status, output := run(c.t, filepath.Join(c.Bin, "pg_restore"), "--clean", "--single-transaction", "--dbname", c.URL, string(b))
		if status != 0 && !strings.Contains(output, "deadlock") {
			c.t.Fatal(output)
		}
		return status == 0
	})
}

func TestMoveToANewClusterWithEventsPendingAndStored(t *testing.T) {
	t.Parallel()
	type own struct{}
	old := newCluster(t)
	s := newSystem(t, kindsOf[own](), setting{producer: old.database})
	stop := s.start()
	dead := s.breakDown("moved")
	stop()
	s.add("moved0", stepsEach+1, stepsEach+3)
	s.add("pending", 1, 3)

	s.producer = old.backUp().restore(t).database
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
	backup := old.backUp()

	s.consume(s.newConsumer(s.group))
	stopRelay := s.relay(s.box)
	s.fail("account", 3, attempts)
	s.add("account", 2, 2)
	dead := s.add("account", 3, 5)
	s.awaitStored("dead", "waiting", "waiting")
	stopRelay()

	s.producer = backup.restore(t).database
	s.box = s.newOutbox()
	s.relay(s.box)
	s.add("account", 6, 7) // with the row ids that 2 and 3 once had
	s.awaitStored("dead", "waiting", "waiting", "waiting", "waiting")
	s.await("account", 2)
	s.replay(dead)
	s.await("account", 7)
	s.allClear()
}

// workPastABackup has a running system handle events on both topics, before a backup and after it.
func (s *system) workPastABackup(c cluster) backup {
	s.add("account", 1, 2)
	s.await("account", 2)
	backup := c.backUp()
	s.add("account", 3, 8)
	s.add("newcomer", 1, 3)
	s.await("account", 8)
	s.await("newcomer", 3)
	s.awaitQuiet()
	return backup
}

func TestAConsumerRestoredWhileStoppedMendsItself(t *testing.T) {
	t.Parallel()
	type own struct{}
	old := newCluster(t)
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t), consumer: old.database, defaultRetry: true})
	stop := s.start()
	backup := s.workPastABackup(old)
	stop()

	s.consumer = backup.restore(t).database
	s.await("account", 2)
	s.add("account", 9, 10)
	s.start()
	s.await("account", 10)
	s.await("newcomer", 3)
	s.allClear()
}

func TestAConsumerRestoredWhileRunningMendsItself(t *testing.T) {
	t.Parallel()
	type own struct{}
	old := newCluster(t)
	address, url := faultproxy.Postgres(t, old.URL)
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t), consumer: openDatabase(t, url, ""), defaultRetry: true})
	s.start()
	s.consumer = old.database
	backup := s.workPastABackup(old)

	// Its connections stay, and no new record comes to show that anything is amiss.
	backup.restoreOver(old)
	s.await("account", 8)
	s.await("newcomer", 3)
	s.allClear()

	// Its address moves to another server, and the next events are there before it notices.
	fresh := backup.restore(t)
	s.consumer = fresh.database
	address.Retarget(fresh.Addr)
	address.Refuse()
	s.add("account", 9, 10)
	address.Restore()
	s.await("account", 10)
	s.await("newcomer", 3)
	s.allClear()
}

func TestAConsumerRestoredToBeforeItsFirstStartReadsFromTheOldestRecord(t *testing.T) {
	t.Parallel()
	type own struct{}
	old := newCluster(t)
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t), consumer: old.database, defaultRetry: true})
	empty := old.backUp()
	s.start()
	s.add("account", 1, 4)
	s.await("account", 4)
	s.awaitQuiet()

	empty.restoreOver(old)
	s.add("account", 5, 6)
	s.await("account", 6)
	s.allClear()
}
