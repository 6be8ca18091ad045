package main

import (
	"testing"

	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestAPauseIsCheckedAuditedAndShown(t *testing.T) {
	g, sh := incident(t)
	sh.run(exitFailed, "group pause --group g --type mad --reason r").oneLine().has(`no handler of "mad": it has made, sold`)
	sh.run(exitFailed, "group resume --group g --type mad --reason r").oneLine().has(`no handler of "mad"`)
	sh.run(exitFailed, "group pause --group h --reason r").oneLine().has(`unknown group "h"`)
	sh.run(exitUsage, "group pause --group g").has("--reason is required")
	sh.run(exitUsage, "group pause --group g --reason r --type", "").has("--type is empty")
	for _, length := range []string{"0", "-1h", "soon", "", "1ms"} {
		sh.run(exitUsage, "group pause --group g --reason r --for", length).has("--for is")
	}
	g.Want(`SELECT action FROM audit`)

	sh.run(exitFine, "group pause --group g --type made --actor ann --reason", "the bill doubled").
		has("eventctl group resume --group g --type made")
	sh.run(exitFine, "group pause --group g --for 2h --reason upgrade")
	sh.run(exitFailed, "status").has("made in group g is paused, by ann", "ago: the bill doubled", "group g is paused until")
	sh.run(exitFailed, "status --json").values("hold handler actor reason", "pause  on-call upgrade; pause made ann the bill doubled")

	sh.run(exitFailed, "group resume --group g --type sold --reason r").has("Still, group g is paused", "nothing was resumed")
	sh.run(exitFine, "group resume --group g --reason done").has("Resumed.", "Still, made in group g is paused")
	sh.run(exitFailed, "group resume --group g --reason done").has("use eventctl group resume --group g --type made")
	sh.run(exitFine, "group resume --group g --type made --reason paid --json").values("resumed still_paused", "true []")
	sh.run(exitFine, "group resume --group g --type made --reason again").has("It was not paused or held.")
	sh.run(exitFine, "dlq audit --json").values("action event_type outcome reason",
		"resume made resumed paid; resume  resumed done; pause  paused for 2h0m upgrade; pause made paused the bill doubled")
}

func TestAPausedTypeWaitsInOrderThroughARestartAndIsNoProblem(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	stop := g.Run(s.broker)
	pause := "group pause --reason r --type " + s.made + " --group " + s.group
	s.sh.run(exitFine, pause)
	// A replica reads the pauses before each heartbeat, so the second from now has seen this one.
	for range 2 {
		now := s.Texts(`SELECT now()::text`)[0]
		testenv.Eventually(t, "a heartbeat", func() bool {
			return len(s.Texts(`SELECT host FROM replicas WHERE seen_at > $1::text::timestamptz`, now)) > 0
		})
	}
	s.publish(admintest.Record(s.made, "first", "a"), admintest.Record(s.sold, "second", "a", "After", s.made+"=first"), admintest.Record(s.sold, "other", "b"))
	s.awaitDrained(s.group, s.made, s.sold)
	stop()
	g.Run(s.broker)
	s.publish(admintest.Record(s.made, "third", "a", "After", s.sold+"=second"))
	s.awaitDrained(s.group, s.made, s.sold)
	g.AwaitEffects(1)
	g.AwaitIdle()
	g.WantEffects("other")
	s.sh.run(exitFine, "dlq list --state all").has("its handler is paused", "waits for first")
	s.sh.run(exitFine, "status --max-age 1ms").has("is paused, by on-call", "Nothing is stuck.")

	s.sh.run(exitFine, pause+" --for 1s")
	g.AwaitEffects(4)
	g.WantEffects("other", "first", "second", "third")
	s.sh.run(exitFine, "status").lacks("paused")
}
