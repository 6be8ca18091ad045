package main

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/IBM/sarama"
	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var wholeStory = regexp.MustCompile(`(?s)\ncommit .*\nrollback .*\nduplicate .*\nfailure .*\norder .*\nreplay .*\noutage .*\nschedule .*\nrestore .*\nreconcile .* 0 missing\n`)

func TestDemo(t *testing.T) {
	program := testenv.Build(t, ".")
	finish := func(t *testing.T, env ...string) string {
		demo := testenv.Start(t, env, program)
		if err := demo.Wait(); err != nil || !wholeStory.MatchString(demo.Output()) {
			t.Fatalf("the demo did not tell its whole story: %v", err)
		}
		return demo.Output()
	}

	t.Run("starts and removes its own servers", func(t *testing.T) {
		t.Parallel()
		tmp, remove, err := launch.TempDir("demo")
		testenv.Check(t, err)
		defer remove()
		testenv.Check(t, os.Chmod(tmp, 0o755)) //nolint:gosec // Postgres may run as another user
		output := finish(t, "DATABASE_URL=", "KAFKA_BROKERS=", "TMPDIR="+tmp)
		if !strings.Contains(output, "a private") || !strings.Contains(output, "kfake") {
			t.Error("the demo does not say what servers it used")
		}
		if left, err := os.ReadDir(tmp); err != nil || len(left) > 0 {
			t.Errorf("files are left: %v %v", left, err)
		}
		testenv.Eventually(t, "no process works in the demo's directory", func() bool { return !anyProcessIn(tmp) })
	})

	t.Run("leaves given servers as they were", func(t *testing.T) {
		t.Parallel()
		url, brokers := testenv.Database(t), testenv.Kafka(t)
		env := []string{"DATABASE_URL=" + url, "KAFKA_BROKERS=" + strings.Join(brokers, ",")}
		before := inventory(t, url, brokers)
		finish(t, env...)
		finish(t, env...)
		interrupted := testenv.Start(t, env, program)
		testenv.Eventually(t, "the story has begun", func() bool { return strings.Contains(interrupted.Output(), "\ncommit ") })
		_ = interrupted.Stop(syscall.SIGTERM, testenv.Patience) // it may just have finished
		testenv.Eventually(t, "all that the demo made is gone", func() bool {
			return !slices.ContainsFunc(inventory(t, url, brokers), func(name string) bool { return !slices.Contains(before, name) })
		})
	})

	t.Run("fails in a line when Postgres is down", func(t *testing.T) {
		t.Parallel()
		postgres, err := launch.StartPostgres(t.Context(), launch.PostgresConfig{})
		testenv.Check(t, err)
		postgres.Close()
		demo := testenv.Start(t, []string{"DATABASE_URL=" + postgres.URL, "KAFKA_BROKERS="}, program)
		if err := demo.Wait(); err == nil || !strings.Contains(demo.Output(), "make demo: using Postgres") {
			t.Errorf("the demo ended with %v", err)
		}
	})
}

// inventory lists a database's schemas and tables, and a demo's topics and groups.
func inventory(t *testing.T, url string, brokers []string) []string {
	conn, err := pgx.Connect(t.Context(), url)
	testenv.Check(t, err)
	defer conn.Close(t.Context())
	rows, _ := conn.Query(t.Context(), `SELECT nspname::text FROM pg_namespace UNION SELECT schemaname || '.' || tablename FROM pg_tables`)
	inPostgres, err := pgx.CollectRows(rows, pgx.RowTo[string])
	testenv.Check(t, err)

	admin, err := sarama.NewClusterAdmin(brokers, sarama.NewConfig())
	testenv.Check(t, err)
	defer admin.Close()
	controller, err := admin.Controller()
	testenv.Check(t, err)
	metadata, err := controller.GetMetadata(sarama.NewMetadataRequest(sarama.V2_1_0_0, nil))
	testenv.Check(t, err)
	groups, err := admin.ListConsumerGroups()
	testenv.Check(t, err)
	inKafka := slices.Collect(maps.Keys(groups))
	for _, topic := range metadata.Topics {
		inKafka = append(inKafka, topic.Name)
	}
	return append(inPostgres, slices.DeleteFunc(inKafka, func(name string) bool { return !strings.Contains(name, "demo") })...)
}

// anyProcessIn looks in /proc, and so finds nothing where there is none.
func anyProcessIn(dir string) bool {
	entries, _ := os.ReadDir("/proc")
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		cwd, _ := os.Readlink("/proc/" + entry.Name() + "/cwd")
		return strings.HasPrefix(cwd, dir)
	})
}
