package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/kafka"
)

// await runs status until it prints a part, and returns that run, which must have found a problem.
func (s shell) await(line, part string) printed {
	s.t.Helper()
	var (
		stdout, stderr strings.Builder
		exit           int
	)
	testenv.Eventually(s.t, line+" to say "+part, func() bool {
		stdout.Reset()
		stderr.Reset()
		exit = run(s.t.Context(), strings.Fields(line), s.getenv, &stdout, &stderr)
		return strings.Contains(stdout.String(), part) || !retry.Sleep(s.t.Context(), 250*time.Millisecond)
	})
	if exit != exitFailed {
		s.t.Fatalf("eventctl %s: status %d\n%s%s", line, exit, &stdout, &stderr)
	}
	return printed{s.t, stdout.String(), stderr.String()}
}

// publishAged sends an event whose record has a timestamp in the past.
func (s *stage) publishAged(topic, id string, age time.Duration) {
	r := admintest.Record(topic, id, "of-"+id)
	record := &kgo.Record{Topic: topic, Key: r.Key, Value: r.Value, Timestamp: time.Now().Add(-age)}
	for name, value := range r.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	s.Must(s.peer().ProduceSync(s.t.Context(), record).FirstErr())
}

func TestAStoppedGroupIsBehindUnlessItIsPaused(t *testing.T) {
	s := newStage(t)
	pattern := s.sold[:len(s.sold)-1] + "*"
	s.publishAged(s.made, "handled", 24*time.Hour)
	s.consume(s.Group(s.group, admintest.Key(s.made)))
	s.Group(s.group, route.Raw(pattern)).RunDue()
	s.publishAged(s.made, "m", 90*time.Minute)
	s.publishAged(s.sold, "s", 150*time.Minute)
	pause := "group pause --reason r --group " + s.group + " --type "

	s.sh.run(exitFailed, "status").has(s.group+" 0 2 2h3", "has not finished a record that reached Kafka 2h3")
	s.sh.run(exitFailed, "status --max-age 3h --json").values("code", "unserved")
	metrics := s.sh.run(exitFine, "status --metrics").has(`eventkit_inbox_unserved{messaging_consumer_group_name="` + s.group + `"} 2`)
	if age, err := time.ParseDuration(metrics.find(`eventkit_inbox_lag_seconds\{.*\} (\S+)`) + "s"); err != nil || age.Round(10*time.Minute) != 150*time.Minute {
		t.Errorf("the gauge is %s, %v", age, err)
	}
	s.sh.run(exitFine, pause+pattern)
	s.sh.run(exitFailed, "status").has("reached Kafka 1h3")
	s.sh.run(exitFine, pause+s.made)
	s.sh.run(exitFailed, "status --json").values("code", "unserved")
	s.sh.with("KAFKA_BROKERS", "").run(exitUsage, "status --metrics").has("needs --brokers")
}

func TestStatusSeesHandlersThatAllHang(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	release, released := context.WithCancel(t.Context())
	defer released()
	for _, id := range []string{"e0", "e1", "e2"} {
		g.On(id, func() error {
			<-release.Done()
			return nil
		})
		s.publish(admintest.Record(s.made, id, "of-"+id))
	}
	g.Run(s.broker)
	s.sh.await("status --max-age 2s", "has not finished a record")
	released()
	g.AwaitEffects(3)
	testenv.Eventually(t, "the offsets to be committed", func() bool {
		status, err := s.Store.Group(t.Context(), s.group, s.broker)
		return err == nil && status.Lag != nil && *status.Lag == 0
	})
	s.sh.run(exitFine, "status --max-age 2s").has("Nothing is stuck.")
}

func TestStatusReportsRecordsThatExpiredUnread(t *testing.T) {
	s := newStage(t)
	s.publish(admintest.Record(s.made, "read", "a"))
	s.consume(s.consumer())
	s.publish(admintest.Record(s.made, "lost1", "a"), admintest.Record(s.made, "lost2", "a"))
	s.expire(s.made, 3)

	s.sh.run(exitFailed, "status").has("2 records of "+s.made+" partition 0 expired unread", "eventctl group accept-loss --group "+s.group)
	s.sh.run(exitFine, "status --metrics").has(`eventkit_inbox_lost{messaging_consumer_group_name="` + s.group + `"} 2`)
	s.sh.with("KAFKA_BROKERS", "").run(exitFailed, "status --json").values("records code", "2; lost-records; unserved")
	s.sh.run(exitFine, "group accept-loss --reason r --group "+s.group)
	s.sh.run(exitFailed, "status --json").values("code", "unserved")
}

func TestASnoozeIsNoProblemAndALongOutageIsOne(t *testing.T) {
	s := newStage(t)
	g := s.Group(s.group, admintest.Key(s.made), route.Raw(s.sold))
	g.On("later", func() error { return dlq.Snooze(time.Hour) })
	g.On("sms", func() error { return dlq.Unavailable(errors.New("the provider is down"), 0) })
	g.Run(s.broker)
	s.publish(admintest.Record(s.made, "later", "a"))
	s.awaitDrained(s.group, s.made)
	g.AwaitIdle()
	s.sh.run(exitFine, "status --max-age 1ms --json").values("snoozed retrying", "1 0")

	s.publish(admintest.Record(s.sold, "sms", "b"))
	testenv.Eventually(t, "the call to fail", func() bool { return len(g.Texts(`SELECT event_id FROM failures WHERE unavailable`)) == 1 })
	s.sh.run(exitFine, "status").has("by an outage: ", "the provider is down", "Nothing is stuck.")
	s.sh.run(exitFailed, "status --max-age 1ms --json").has(`"code":"outage"`)
	s.sh.run(exitFine, "dlq causes --state all").has("the provider is down")
	s.sh.run(exitFine, "group pause --reason r --type "+s.sold+" --group "+s.group)
	s.sh.run(exitFine, "status --max-age 1ms")

	g.Fix()
	s.sh.run(exitFine, "group resume --reason r --type "+s.sold+" --group "+s.group)
	s.sh.run(exitFine, "dlq replay later --wait --reason r --group "+s.group).has("later handled")
	g.AwaitEffects(2)
}

// refusing is a broker that takes no dead letter.
type refusing struct{ *kafka.Broker }

func (refusing) Publish(topic string, _ ...*message.Message) error {
	return errors.New("not authorised to write to " + topic)
}

func (b refusing) PublishBatch(_ context.Context, topics []string, _ []*message.Message) []error {
	return slices.Repeat([]error{b.Publish(topics[0])}, len(topics))
}

func TestStatusSaysWhyCopiesFail(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	g.KillMany(s.made, "e", 5, "bug")
	stop := g.Run(refusing{s.broker})
	s.sh.await("status", "has not copied 5 dead letters").has("not authorised to write to " + s.made + ".dlq")
	s.sh.run(exitFine, "status --metrics").has(`eventkit_inbox_uncopied{messaging_consumer_group_name="` + s.group + `"} 5`)
	stop()
	s.sh.run(exitFailed, "status --max-age 1ms").has("has not copied 5 dead letters to Kafka: the oldest died")
}

func TestStatusSeesACrashLoop(t *testing.T) {
	if os.Getenv(replicaURL) != "" {
		runReplica(t, func() { os.Exit(3) })
	}
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", route.Raw("made"))
	sh := newShell(t, g.Database)
	failMany(g, "e", 1)
	g.MakeDue()
	for range 3 {
		replica := testenv.Start(t, replicaEnv(g.Database, "g", "made", ""), os.Args[0], "-test.run=^"+t.Name()+"$")
		if exit, ok := errors.AsType[*exec.ExitError](replica.Wait()); !ok || exit.ExitCode() != 3 {
			t.Fatalf("the replica ended with %v", exit)
		}
	}
	sh.await("status", "no live replica of group g handles topic made").has("ended uncleanly 3 times", "eventctl group show --group g")
	sh.run(exitFailed, "group show --group g --json").values("live code", "false; false; false; crash-loop; unserved")

	// A replica that lives for the moment does not hide it, and time does end it.
	sh.run(exitFine, "dlq discard e0 --group g --reason r")
	g.Run(nil)
	sh.run(exitFailed, "status --json").values("replicas unclean_ends code", "1 3; crash-loop")
	g.Exec(`UPDATE replicas SET seen_at = seen_at - interval '15 minutes' WHERE seen_at < now() - interval '10 seconds'`)
	sh.run(exitFine, "group show --group g").has("live", "ended uncleanly", "Nothing is stuck.")
}
