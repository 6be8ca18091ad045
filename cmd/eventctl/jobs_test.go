package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestARunningJobIsShownRefusesAReplayAndEndsBeforeItsDiscard(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("sold"))
	sh := newShell(t, g.Database)
	started, cancelled := make(chan struct{}), make(chan struct{})
	g.AddJob(admintest.Key("made"), func(ctx context.Context, _ string) error {
		close(started)
		<-ctx.Done()
		close(cancelled)
		return ctx.Err()
	})
	g.Run(nil)
	g.Deliver(admintest.Record("made", "job", "a"), admintest.Record("sold", "next", "a", "After", "made=job"))
	<-started

	sh.run(exitFine, "status --max-age 1ms").has("job job of made in group g has run for", "Nothing is stuck.")
	sh.run(exitFine, "dlq list --state running --json").values("event_id blocked", "job 1")
	sh.run(exitFine, "dlq list --state retrying --json").values("event_id", "")
	sh.run(exitFailed, "dlq replay job --group g --reason r").has("its job is running")
	g.Want(`SELECT action FROM audit`)

	sh.run(exitFine, "dlq discard job --group g --reason r").has("may have had its effect").lacks("has not returned")
	select {
	case <-cancelled:
	default:
		t.Error("the discard did not wait for the job's end")
	}
	g.AwaitEffects(1)
	g.WantEffects("next")
	g.Want(`SELECT event_id FROM running_jobs`)
	g.Want(`SELECT action || ' ' || outcome FROM audit_trail`, "discard discarded")
}

func TestADiscardOfJobsThatHangLetsNoneOfThoseBehindThemStart(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g")
	var calls atomic.Int64
	g.AddJob(admintest.Key("made"), func(ctx context.Context, _ string) error {
		calls.Add(1)
		<-ctx.Done()
		return ctx.Err()
	})
	g.Run(nil)
	for i := range 200 {
		g.Deliver(admintest.Record("made", fmt.Sprint("e", i), fmt.Sprint("a", i%100)))
	}
	const atOnce = 25
	testenv.Eventually(t, "the replica to be full", func() bool { return calls.Load() == atOnce })

	newShell(t, g.Database).run(exitFine, "dlq discard --all --state all --group g --reason r").has("200 events discarded.")
	g.Want(`SELECT outcome || ' ' || count(*) FROM inbox GROUP BY outcome`, "discarded 200")
	if calls.Load() != atOnce {
		t.Errorf("%d jobs were started, although only %d were running", calls.Load(), atOnce)
	}
}
