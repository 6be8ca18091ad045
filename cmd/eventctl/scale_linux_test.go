package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/dlq/console"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

// These benchmarks time the commands on large tables. Ids are as long as ULIDs, and ascend like them.
const (
	million = 1_000_000

	claimRows = `INSERT INTO inbox (group_name, event_id, outcome, finished_at)
		SELECT $1, lpad(n::text, 26, '0'), 'handled', now() - (1000000 - n) * interval '1 s' FROM generate_series(1, 1000000) n`
	outboxRows = `INSERT INTO outbox (position, service, aggregate_id, topic, event_id, event_type, correlation_id, after, headers, value)
		SELECT n, 'review', 'review:' || n, 'review.created', lpad(n::text, 26, 'O'), 'review.created', lpad(n::text, 26, 'C'), '',
			repeat('h', 380)::bytea, repeat('v', 120)::bytea FROM generate_series(1, 1000000) n`
	// With $1, all wait in one chain behind the first; without, each is a dead letter of its own aggregate.
	parkedRows = `WITH numbered AS (
			SELECT n, lpad(n::text, 26, 'P') AS id, n = 1 OR NOT $1 AS dead, CASE WHEN $1 THEN 1 ELSE n END AS queue FROM generate_series(1, 100000) n
		), queued AS (
			INSERT INTO queues (queue_id, group_name, state, handler, last_place) SELECT queue, 'notification', 'dead', 'made made 1', count(*) FROM numbered GROUP BY 1
		), failed AS (
			INSERT INTO failures (event_id, group_name, state, dead_at, attempts, cause, errors, failed_at)
			SELECT id, 'notification', 'dead', now(), 1, 'cause ' || chr(97 + n % 20), ARRAY[('failed ' || n)::bytea], ARRAY[now()] FROM numbered WHERE dead)
		INSERT INTO events (event_id, group_name, queue_id, place, admission, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row,
			topic, kafka_partition, kafka_offset, record_value, record_headers)
		SELECT id, 'notification', queue, n - queue + 1, 'admitted', 'push_tokens:' || queue, 'made', 1, lpad(n::text, 26, 'C'), 'made made 1', 'box', n,
			'made', 0, n, ('{"user_id":1,"token":"' || md5(n::text) || '"}')::bytea, repeat('h', 400)::bytea
		FROM numbered`
)

func logMedian(b *testing.B, name string, do func()) {
	times := make([]time.Duration, 5)
	for i := range times {
		start := time.Now()
		do()
		times[i] = time.Since(start).Round(time.Millisecond)
	}
	slices.Sort(times)
	fmt.Fprintf(b.Output(), "%-50s median %v of %v\n", name, times[2], times)
}

func BenchmarkStatusAndConsole(b *testing.B) {
	db := admintest.NewDatabase(b)
	db.Group("notification", admintest.Key("made")).RunDue()
	db.Exec(claimRows, "notification")
	db.Exec(outboxRows)
	db.Exec(`VACUUM ANALYZE inbox, outbox`)
	page, err := console.New(db.Pool, console.Config{Schema: db.Schema, Operator: func(*http.Request) string { return "on-call" }})
	db.Must(err)
	first := strings.Repeat("P", 25) + "1"
	for _, chained := range []bool{false, true} {
		db.Exec(`TRUNCATE events, failures, queues`)
		db.Exec(parkedRows, chained)
		db.Exec(`VACUUM ANALYZE events, failures, queues`)
		fmt.Fprintln(b.Output(), "behind one dead letter:", chained, db.Texts(`SELECT format('bytes a claim %s, an outbox row %s, a parked event %s',
			pg_total_relation_size('inbox') / 1000000, pg_total_relation_size('outbox') / 1000000, pg_total_relation_size('events') / 100000)`))
		logMedian(b, "eventctl status", func() {
			var stderr strings.Builder
			run(b.Context(), []string{"status", "--database-url", db.URL, "--schema", db.Schema}, shell{}.getenv, io.Discard, &stderr)
			if stderr.Len() > 0 {
				b.Fatal(&stderr)
			}
		})
		for _, query := range []string{"view=", "view=letters", "view=letters&state=all", "view=event&group=notification&id=" + first, "view=search&q=" + first} {
			logMedian(b, fmt.Sprintf("console %.30s", query), func() {
				w := httptest.NewRecorder()
				if page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?"+query, nil)); w.Code != http.StatusOK {
					b.Fatal(w.Body)
				}
			})
		}
		start, args := time.Now(), map[bool]string{false: "dlq replay", true: "group unregister"}[chained]+" --all --group notification --reason r"
		if run(b.Context(), append(strings.Fields(args), "--database-url", db.URL, "--schema", db.Schema), shell{}.getenv, io.Discard, b.Output()) != exitFine {
			b.FailNow()
		}
		fmt.Fprintln(b.Output(), args, time.Since(start).Round(time.Second))
	}
}

func BenchmarkReconcile(b *testing.B) {
	ctx, brokers, db := b.Context(), testenv.Kafka(b), admintest.NewDatabase(b)
	program, topic, group := filepath.Join(b.TempDir(), "eventctl"), testenv.Name(b, "made"), testenv.Name(b, "g")
	db.Must(exec.CommandContext(ctx, "go", "build", "-o", program, ".").Run())
	broker, err := kafka.Connect(ctx, kafka.Config{Brokers: brokers})
	db.Must(err)
	defer broker.Close()
	client, err := kafkaclient.Connect(ctx, kafkaclient.Config{Brokers: brokers})
	db.Must(err)
	defer client.Close()
	db.Must(broker.EnsureTopics(ctx, topics.Topic{Name: topic}))
	for n := 0; n < million; {
		batch := make([]*message.Message, 1000)
		for i := range batch {
			n++
			r := admintest.Record(topic, fmt.Sprintf("%026d", n), fmt.Sprint("review:", n))
			r.Value = []byte(`{"text":"` + strings.Repeat("v", 110) + `"}`)
			batch[i] = transport.Message(r)
		}
		db.Must(broker.Publish(topic, batch...))
	}
	commitAll(b, db, client, group, topic)
	db.Group(group, admintest.Key(topic)).RunDue()
	db.Exec(`UPDATE handlers SET began = '{}'`)
	db.Exec(claimRows, group)

	for _, c := range [][2]string{{`ANALYZE inbox`, `"handled":1000000`}, {`TRUNCATE inbox`, `"missing":1000000`}} {
		db.Exec(c[0])
		var last lastWrite
		cmd := exec.CommandContext(ctx, program, "reconcile", "--json", "--group", group, "--brokers", strings.Join(brokers, ","), "--database-url", db.URL, "--schema", db.Schema)
		cmd.Stdout, cmd.Stderr = &last, b.Output()
		start := time.Now()
		if err := cmd.Run(); !strings.Contains(string(last), c[1]) {
			b.Fatalf("%v: %s", err, last)
		}
		usage, _ := cmd.ProcessState.SysUsage().(*syscall.Rusage)
		fmt.Fprintf(b.Output(), "%s: %v, %v of CPU, at most %d MB resident\n", c[1], time.Since(start).Round(time.Second),
			(cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Round(time.Second), usage.Maxrss*1024/1e6)
	}
}

// lastWrite keeps the end of what is written to it.
type lastWrite []byte

func (l *lastWrite) Write(p []byte) (int, error) {
	*l = append((*l)[max(0, len(*l)-1000):], p...)
	return len(p), nil
}

func commitAll(b *testing.B, db *admintest.Database, client *kafkaclient.Client, group, topic string) {
	ends, err := client.EndOffsets(b.Context(), []string{topic})
	db.Must(err)
	db.Must(client.CommitOffsets(b.Context(), group, "", ends))
}
