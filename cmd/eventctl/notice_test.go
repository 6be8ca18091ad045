package main

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/topics"
)

func TestResumeEndsAnOutage(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"), admintest.Key("sold"))
	sh := newShell(t, g.Database)
	g.On("sms", func() error { return dlq.Unavailable(errors.New("the provider is down"), 24*time.Hour) })
	g.Run(nil)
	g.Deliver(admintest.Record("made", "sms", "a"))
	sh.await("status --max-age 1ms", "by an outage").has("eventctl group resume --group g --type made")

	g.Fix()
	sh.run(exitFine, "group resume --group g --type sold --reason r").has("It was not paused or held.")
	sh.run(exitFine, "group resume --group g --type made --reason back").has("Resumed.")
	g.AwaitEffects(1)
	sh.run(exitFine, "dlq audit --json").values("action event_type outcome", "resume made outage ended")
}

func TestASharedOutageIsShownAndEndedInAnyOfItsGroups(t *testing.T) {
	t.Parallel()
	db := admintest.NewDatabase(t)
	down := make(chan error, 1)
	down <- dlq.Unavailable(errors.New("the provider is down"), 24*time.Hour)
	close(down)
	var groups []*admintest.Group
	for _, name := range []string{"g", "h"} {
		g := db.Group(name)
		inbox.HandleRawJob(g.Consumer, []string{"made"}, func(context.Context, inbox.Raw) error { return <-down }, inbox.Shared("sms"))
		g.Run(nil)
		groups = append(groups, g)
	}
	groups[0].Deliver(admintest.Record("made", "e", "a"))
	sh := newShell(t, db)
	sh.await("status --max-age 1ms", "by an outage").has("sms in group g has been held", "sms in group h has been held")
	sh.run(exitFine, "group resume --group h --reason back").has("Resumed.")
	testenv.Eventually(t, "the job to run", func() bool { return len(db.Texts(`SELECT event_id FROM inbox`)) == 1 })
}

func TestStatusNamesAJobThatIsPastItsTimeout(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g")
	deaf, release := context.WithCancel(t.Context())
	defer release()
	g.AddJobWith(admintest.Key("made"), handler.Limits{Timeout: 100 * time.Millisecond}, func(context.Context, string) error {
		<-deaf.Done()
		return nil
	})
	g.Run(nil)
	g.Deliver(admintest.Record("made", "deaf", "a"))
	sh := newShell(t, g.Database)
	sh.await("status", "past its timeout").has("job deaf of made in group g is")
	release()
	g.AwaitIdle()
	sh.run(exitFine, "status")
}

func TestABacklogIsNoProblemWhileItMoves(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g")
	calls := make(chan string)
	g.AddJobWith(admintest.Key("made"), handler.Limits{Concurrency: 1}, func(ctx context.Context, id string) error {
		calls <- id
		<-ctx.Done()
		return ctx.Err()
	})
	for i := range 50 {
		g.Deliver(admintest.Record("made", fmt.Sprint("e", i), fmt.Sprint("a", i)))
	}
	g.Exec(`UPDATE events SET stored_at = now() - interval '1 hour'; UPDATE queues SET due_at = due_at - interval '1 hour'`)
	sh := newShell(t, g.Database)
	sh.run(exitFailed, "status").has("has not finished a record whose turn came 1h0m ago")

	g.Run(nil)
	running := <-calls
	sh.run(exitFine, "status --json").values("running waiting backlog lag_seconds", "1 49 50 0")
	sh.run(exitFine, "dlq list --state all").has(running+" g made running", "queued for its handler")
}

func TestStatusNoticesASnoozeThatIsLongOverdue(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"))
	g.On("later", func() error { return dlq.Snooze(24 * time.Hour) })
	g.Run(nil)
	g.Deliver(admintest.Record("made", "later", "a"))
	sh := newShell(t, g.Database)
	sh.run(exitFine, "status")
	// Its queue keeps the later time, as if nothing were to wake it.
	g.Exec(`UPDATE failures SET due_at = now() - interval '1 hour'`)
	sh.run(exitFailed, "status").has("has had an event parked for 1h0m")
}

func TestStatusNoticesAHandlerWhoseTopicDoesNotExist(t *testing.T) {
	s := newStage(t)
	misspelt := testenv.Name(t, "mdae")
	s.Group(s.group+"-hooks", admintest.Key(misspelt)).Run(nil)
	s.Group(s.group, admintest.Key(s.made), admintest.Key(misspelt), route.Raw(misspelt+".*")).Run(s.broker)
	s.sh.await("status", "on topic "+misspelt+", which does not exist")
	s.sh.run(exitFailed, "status --json").values("code", "no-topic")
	s.Must(s.broker.EnsureTopics(t.Context(), topics.Topic{Name: misspelt, Partitions: 1}))
	s.sh.run(exitFine, "status")
}

func TestStatusNoticesATypeThatHasMovedToAnotherTopic(t *testing.T) {
	s := newStage(t)
	config := inbox.Config{Service: s.group, AbsentAfter: time.Millisecond}
	g := s.GroupWith(config, admintest.Key(s.made), admintest.Key(s.sold))
	stop := g.Run(s.broker)
	elsewhere := s.made + "-v2"
	s.publish(admintest.Record(s.sold, "2", "a", "Position", "box:2", "After", s.made+"=1@"+elsewhere))
	g.AwaitEffects(1)
	s.sh.run(exitFailed, "status").has(s.made + " is published on topic " + elsewhere + ", but group " + s.group + " reads it from " + s.made)

	stop()
	s.Must(s.broker.EnsureTopics(t.Context(), topics.Topic{Name: elsewhere, Partitions: 1}))
	s.GroupWith(config, admintest.Key(s.sold), route.Key{Topic: elsewhere, Type: s.made, Major: 1}).Run(s.broker)
	s.sh.run(exitFailed, "status --json").values("code", "unserved")
}

func TestStatusNoticesARoutersDeadLettersUntilTheyAreHandledOrDiscarded(t *testing.T) {
	s := newStage(t)
	r := &router{stage: s, name: s.group}
	for _, id := range []string{"1", "2"} {
		record := admintest.Record(s.made, id, "a")
		record.Value = []byte("bad")
		s.publish(record)
	}
	r.consume()
	s.sh.run(exitFailed, "status").has("has 2 dead letters in "+topics.DLQ(s.made)+", the oldest being 1", "eventctl dlq redrive")
	s.sh.run(exitFine, "dlq discard 1 --reason r --group", s.group).has("1 discarded")
	s.sh.run(exitFailed, "status --json").values("dead_in_kafka", "1")

	r.fixed = true
	s.sh.run(exitFine, "dlq redrive --reason r --topic "+s.made+" --group", s.group)
	r.consume("bad")
	s.sh.run(exitFine, "status").has("Nothing is stuck.")
}
