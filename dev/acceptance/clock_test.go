package acceptance

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// Go reads the clock without libc, out of faketime's reach. So these tests skew the
// servers, which comes to the same: the host disagrees with them.

// clock is the time of the programs that get its env.
type clock struct {
	t    *testing.T
	file string
	env  []string
}

func newClock(t *testing.T, offset string) clock {
	library := strings.TrimSpace(mustRun(t, testenv.Need(t, "faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"))
	dir, remove, err := launch.TempDir("clock")
	testenv.Check(t, err)
	t.Cleanup(remove)
	testenv.Check(t, os.Chmod(dir, 0o755)) //nolint:gosec // Postgres may run as another user
	file := filepath.Join(dir, "offset")
	c := clock{t, file, []string{
		"LD_PRELOAD=" + library, "FAKETIME_TIMESTAMP_FILE=" + file, "FAKETIME_CACHE_DURATION=1",
		"FAKETIME_DONT_FAKE_MONOTONIC=1", "FAKETIME_FORCE_MONOTONIC_FIX=0",
	}}
	c.set(offset)
	return c
}

func (c clock) set(offset string) {
	testenv.Check(c.t, os.WriteFile(c.file+".new", []byte(offset+"\n"), 0o644)) //nolint:gosec // as above
	testenv.Check(c.t, os.Rename(c.file+".new", c.file))
}

func awaitSkew(t *testing.T, d database, want time.Duration) {
	t.Helper()
	testenv.Eventually(t, "the database's clock is off by "+want.String(), func() bool {
		return (time.Until(query[time.Time](t, d, `SELECT clock_timestamp()`)[0]) - want).Abs() < time.Hour
	})
}

func TestHostClockDisagreesWithPostgres(t *testing.T) {
	t.Parallel()
	type ahead struct{}
	type behind struct{}
	// More than the claims' retention, so that pruning by the wrong clock would show too.
	const skew = 200 * 24 * time.Hour
	for _, c := range []struct {
		name, offset string
		skew         time.Duration
		kinds        kinds
	}{{"host ahead", "-200d", -skew, kindsOf[ahead]()}, {"host behind", "+200d", skew, kindsOf[behind]()}} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			d := openDatabase(t, privatePostgres(t, launch.PostgresConfig{Env: newClock(t, c.offset).env}).URL, "")
			awaitSkew(t, d, c.skew)
			s := newSystem(t, c.kinds, setting{producer: d})
			stop := s.start()
			dead := s.breakDown("skewed")
			stop()
			s.start() // a new relay takes the lease, and a new consumer prunes
			s.add("skewed0", stepsEach+1, stepsEach+2)
			s.await("skewed0", stepsEach+2)
			s.recover("skewed", dead)
		})
	}
}

func TestPostgresClockIsSetBackWhileEventsAreStored(t *testing.T) {
	t.Parallel()
	type own struct{}
	clock := newClock(t, "+1d")
	d := openDatabase(t, privatePostgres(t, launch.PostgresConfig{Env: clock.env}).URL, "")
	awaitSkew(t, d, 24*time.Hour)
	s := newSystem(t, kindsOf[own](), setting{producer: d})
	s.start()
	s.fail("account", 1, attempts)
	dead := s.add("account", 1, 2)
	s.awaitStored("dead", "waiting")

	clock.set("+0")
	d.pool.Reset() // a server process keeps an offset for a second
	awaitSkew(t, d, 0)
	s.add("account", 3, 4)
	s.awaitStored("dead", "waiting", "waiting", "waiting")
	s.replay(dead)
	s.await("account", 4)
	s.incident("corrected")
}

// Kafka refuses a record that is stamped more than an hour ahead of its own clock.
func TestHostClockIsAheadOfKafka(t *testing.T) {
	t.Parallel()
	type own struct{}
	broker, err := launch.StartKafka(t.Context(), launch.KafkaConfig{HeapMB: 256, Env: newClock(t, "-3h").env})
	testenv.Check(t, err)
	t.Cleanup(broker.Close)
	logs := newLogs(t)
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t), brokers: broker.Brokers, logger: logs.logger})
	s.start()
	s.incident("early")
	contains(t, "the log", logs.String(), "Kafka refuses this host's clock")
	if strings.Contains(logs.String(), "is rejected") {
		t.Error("an event was blamed for the clock")
	}
}
