package main

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// awaitDead waits until the database has n dead letters.
func awaitDead(t *testing.T, db *admintest.Database, n int) {
	t.Helper()
	testenv.Eventually(t, "dead letters", func() bool { return len(db.Texts(`SELECT event_id FROM dead_letters`)) == n })
}

func TestALateEventIsReplayedOnlyByItsIDOrItsCauseAndRunsLast(t *testing.T) {
	g, sh := liveGroup(t)
	g.Kill(admintest.Record("made", "a3", "a", "Position", "box:3"), "bug")
	g.Deliver(
		admintest.Record("made", "a4", "a", "Position", "box:4"),
		admintest.Record("made", "a2", "a", "Position", "box:2"), admintest.Record("made", "a1", "a", "Position", "box:1"),
		admintest.Record("made", "b2", "b", "Position", "box:6"), admintest.Record("made", "b1", "b", "Position", "box:5"))
	sh.run(exitFine, "dlq list --json").values("event_id blocked late", "a3 1; a2 0 true; a1 0 true; b1 0 true")

	sh.run(exitFine, "dlq replay --all --group g --dry-run").has("left out 3 events that came late", "Would replay 1 event.")
	sh.run(exitFailed, "dlq replay --all --group g --reason r --wait").has("left out 3 events", "a3 died again")
	sh.run(exitFine, "dlq replay b1 --group g --reason r --wait").has("b1 handled")
	late := sh.run(exitFine, "dlq causes").find(`--cause (\w+)\): the event came late`)
	sh.run(exitFine, "dlq replay --all --group g --reason r --cause "+late).has("2 events replayed.").lacks("left out")
	g.Fix()
	sh.run(exitFine, "dlq replay a3 --group g --reason r")
	g.AwaitEffects(6)
	g.WantEffects("b2", "b1", "a3", "a4", "a1", "a2")
}

func TestReplayAllLeavesOutAnEventWhoseWritesMayStand(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g")
	inbox.HandleRaw(g.Consumer, []string{"made"}, func(ctx context.Context, tx pgx.Tx, _ inbox.Raw) error {
		if _, err := tx.Exec(ctx, `INSERT INTO effects (group_name, event_id) VALUES ('g', 'e')`); err != nil {
			return err
		}
		_, err := tx.Conn().Exec(ctx, "COMMIT")
		return err
	})
	g.Run(nil)
	g.Deliver(admintest.Record("made", "e", "a"))
	sh := newShell(t, g.Database)
	sh.run(exitFine, "dlq list --json").values("may_stand", "true")
	sh.run(exitFine, "dlq replay --all --group g --reason r --wait").has("left out 1 event", "writes may be committed", "0 events replayed.")
	g.WantEffects("e")
	sh.run(exitFailed, "dlq replay e --group g --reason r --wait").has("e died again")
	g.WantEffects("e", "e")
}

func TestAClashIsADeadLetterThatRunsIfItIsReplayedAndAgainAfterAReset(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	s.publish(admintest.Record(s.made, "7", "a"), admintest.Record(s.made, "7", "b"), admintest.Record(s.made, "8", "b"))
	stop := g.Run(s.broker)
	g.AwaitEffects(2)
	own := s.sh.run(exitFine, "dlq list").has("id clash").find(`(7~\w+)`)
	s.sh.run(exitFine, "reconcile --json --group", s.group).values("events handled parked", "3 2 1")
	s.sh.run(exitFine, "dlq replay --all --reason r --wait --group", s.group).has(own + " handled")
	stop()

	s.sh.run(exitFine, "group reset --to earliest --reason r --json --group", s.group).values("forgotten", "3")
	s.consume(g)
	s.Want(`SELECT event_id FROM dead_letters`, own)
}

func TestAfterAResetADiscardHoldsItsSuccessorsUntilItsTurn(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	g.Break("2", "bug")
	s.publish(
		admintest.Record(s.made, "1", "a", "Position", "box:1"),
		admintest.Record(s.made, "2", "a", "Position", "box:2", "After", s.made+"=1"),
		admintest.Record(s.sold, "3", "a", "Position", "box:3", "After", s.made+"=2"))
	stop := g.Run(s.broker)
	awaitDead(t, s.Database, 1)
	s.sh.run(exitFine, "dlq discard 2 --reason r --group", s.group)
	g.AwaitEffects(2)
	stop()
	s.sh.run(exitFine, "group reset --to earliest --reason r --json --group", s.group).values("forgotten discarded", "2 1")
	s.sh.run(exitFine, "find 2 --json").has(`"state":"discarded"`)

	// The other topic is read first.
	g.Deliver(s.read(s.sold)...)
	s.consume(g)
	g.WantEffects("1", "3", "1", "3")
	s.Want(`SELECT outcome FROM inbox WHERE event_id = '2'`, "discarded")
}

func TestAResetToATimeDoesNotRunARepeatOfAnOlderEvent(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	older := admintest.Record(s.made, "older", "a", "Position", "box:1")
	s.publish(older)
	middle := s.moment()
	s.publish(admintest.Record(s.made, "newer", "a", "Position", "box:2"), older)
	s.consume(g) // it reads all three after that time
	s.sh.run(exitFine, "group reset --reason r --json --group "+s.group+" --to", middle).values("records forgotten", "2 1")
	s.consume(g)
	g.WantEffects("older", "newer", "newer")
	s.Want(`SELECT event_id FROM events`)
}

func TestAResetDropsTheHealthyEventsThatItReadsAgainAndRefusesForOthers(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	s.publish(admintest.Record(s.made, "1", "a", "Position", "box:1"))
	s.consume(g)
	s.sh.run(exitFine, "group pause --reason r --group", s.group)
	s.publish(admintest.Record(s.made, "2", "a", "Position", "box:2"))
	hook := admintest.Record(s.made, "hook", "h")
	hook.Offset = -1
	s.consume(g)
	g.Deliver(hook)

	reset := "group reset --reason r --group " + s.group + " --to "
	s.sh.run(exitFailed, reset+"earliest").has("1 parked event that failed or would not be read again")
	s.sh.run(exitFine, "dlq discard hook --reason r --group", s.group)
	s.sh.run(exitFailed, reset+s.moment()).has("1 parked event")
	s.Want(`SELECT event_id FROM events`, "2")
	s.sh.run(exitFine, reset+"earliest")
	s.Want(`SELECT event_id FROM events`)
	s.sh.run(exitFine, "group resume --reason r --group", s.group)
	s.consume(g)
	g.WantEffects("1", "1", "2")
}

func TestWhatAnotherClientCommittedPastIsLostUntilItIsRepaired(t *testing.T) {
	s := newStage(t)
	g := s.consumer()
	s.publish(admintest.Record(s.made, "1", "a"))
	s.consume(g)
	s.publish(admintest.Record(s.made, "2", "a"))
	later := s.moment()
	s.publish(admintest.Record(s.made, "3", "a"))
	s.Must(s.client.CommitOffsets(t.Context(), s.group, "", transport.Offsets{s.made: {0: 2}}))
	g.Run(s.broker)
	g.AwaitEffects(2)
	s.sh.run(exitFailed, "status").has("another client committed past 1 record", "--repair")
	s.sh.run(exitFailed, "reconcile --group", s.group).has("missing 2")

	repair := "reconcile --repair --reason r --group " + s.group
	s.sh.run(exitFailed, repair+" --since "+later).has("another client committed")
	s.sh.run(exitFine, repair).has("repaired 2")
	g.AwaitEffects(3)
	g.WantEffects("1", "3", "2")
	s.sh.run(exitFine, "status").has("Nothing is stuck.")
	s.sh.run(exitFine, "dlq audit --json").values("action outcome", "accept-loss repaired; repair handled")
}
