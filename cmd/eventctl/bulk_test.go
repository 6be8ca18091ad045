package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// liveGroup is group g with a running consumer.
func liveGroup(t *testing.T) (*admintest.Group, shell) {
	t.Helper()
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"))
	g.Run(nil)
	return g, newShell(t, g.Database)
}

// failMany leaves events <prefix>0, <prefix>1 and so on retrying, each of its own aggregate.
func failMany(g *admintest.Group, prefix string, n int) (ids []string) {
	for i := range n {
		id := prefix + strconv.Itoa(i)
		g.On(id, func() error { return errors.New("provider down") })
		g.Deliver(admintest.Record("made", id, "of-"+id))
		ids = append(ids, id)
	}
	return ids
}

// find returns the first group of a pattern in the output.
func (p printed) find(pattern string) string {
	p.t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(p.stdout)
	if match == nil {
		p.t.Fatalf("no %s in:\n%s", pattern, p.stdout)
	}
	return match[1]
}

// start is run in the background. The function that it returns waits for the end.
func (s shell) start(status int, line string) (wait func() printed) {
	var stdout, stderr strings.Builder
	exit := make(chan int, 1)
	go func() { exit <- run(s.t.Context(), strings.Fields(line), s.getenv, &stdout, &stderr) }()
	return func() printed {
		s.t.Helper()
		if got := <-exit; got != status {
			s.t.Fatalf("eventctl %s: status %d, want %d\n%s%s", line, got, status, &stdout, &stderr)
		}
		return printed{s.t, stdout.String(), stderr.String()}
	}
}

func TestADiscardTakesExactlyWhatItsDryRunCounted(t *testing.T) {
	g, sh := liveGroup(t)
	// These are parked before the count, and begin to retry after it.
	late := g.KillMany("made", "late", 20, "bug")
	failMany(g, "counted", 3)
	code := sh.run(exitFine, "dlq discard --all --state retrying --group g --dry-run").has("Would discard 3 events.", "provider down").find(`--chosen (\S+)`)
	for _, id := range late {
		g.On(id, func() error { return errors.New("provider down") })
	}
	sh.run(exitFine, "dlq replay --all --group g --reason r")
	testenv.Eventually(t, "20 more to retry", func() bool {
		return len(g.Texts(`SELECT event_id FROM stored_events WHERE state = 'retrying' AND attempts = 1`)) == 23
	})

	sh.run(exitFine, "dlq discard --group g --reason r --chosen "+code).has("3 events discarded.")
	sh.run(exitFine, "dlq discard --group g --reason r --chosen "+code).has("0 events discarded.", "Left alone: 3 events")
	g.Want(`SELECT event_id FROM audit_trail WHERE action = 'discard' ORDER BY 1`, "counted0", "counted1", "counted2")
	g.Want(`SELECT count(*)::text FROM stored_events`, "20")
	sh.run(exitUsage, "dlq discard --group g --reason r --chosen "+code[:len(code)-2]).has("cut short")
}

func TestASecondSubmitDoesNotReplayWhatDiedAgain(t *testing.T) {
	g, sh := liveGroup(t)
	g.KillMany("made", "e", 2, "bug")
	code := sh.run(exitFine, "dlq replay --all --group g --dry-run").find(`--chosen (\S+)`)
	sh.run(exitFailed, "dlq replay --group g --reason r --wait --chosen "+code).has("e0 died again", "e1 died again")
	sh.run(exitFine, "dlq replay --group g --reason r --wait --chosen "+code).has("0 events replayed.")
	g.Want(`SELECT outcome FROM audit_trail`, "dead", "dead")
}

func TestNoneOfTheSuccessorsThatAreDiscardedRuns(t *testing.T) {
	g, sh := liveGroup(t)
	g.Kill(admintest.Record("made", "head", "a"), "bug")
	for i := range 999 {
		g.Deliver(admintest.Record("made", fmt.Sprint("a", i), "a"))
	}
	code := sh.run(exitFine, "dlq discard --all --state all --group g --dry-run").find(`--chosen (\S+)`)
	g.Deliver(admintest.Record("made", "newer", "a"))

	sh.run(exitFine, "dlq discard --group g --reason r --chosen "+code).has("1,000 events discarded.")
	g.AwaitEffects(1)
	g.WantEffects("newer")
}

func TestADiscardOfHangingHandlersWaitsForThemAndLetsNoneCommit(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).GroupWith(inbox.Config{Service: "g", Concurrency: 3}, admintest.Key("made"))
	hanging, release := context.WithCancel(t.Context())
	defer release()
	var calls, returns atomic.Int64
	for _, id := range failMany(g, "e", 200) {
		g.On(id, func() error {
			calls.Add(1)
			<-hanging.Done()
			returns.Add(1)
			return nil
		})
	}
	g.MakeDue()
	g.Run(nil)
	testenv.Eventually(t, "handlers to hang", func() bool { return calls.Load() >= 2 })

	wait := newShell(t, g.Database).start(exitFine, "dlq discard --all --state all --group g --reason r")
	testenv.Eventually(t, "all to be discarded", func() bool { return len(g.Texts(`SELECT event_id FROM events`)) == 0 })
	release()
	wait().has("200 events discarded.").lacks("has not returned")
	if calls.Load() != returns.Load() {
		t.Errorf("the discard ended with %d of %d handlers running", calls.Load()-returns.Load(), calls.Load())
	}
	g.WantEffects()
	g.Want(`SELECT outcome || ' ' || count(*) FROM inbox GROUP BY outcome`, "discarded 200")
}

func TestCausesAreGroupedAsAPersonWouldWhoeverStoredThem(t *testing.T) {
	g, sh := liveGroup(t)
	for i, text := range []string{
		"no mailbox for a@example.com", "no mailbox for b@example.com", "no mailbox for c@example.org",
		"HTTP 410", "HTTP 410", "HTTP 503",
		"dial tcp 10.0.0.1:443: i/o timeout", "dial tcp 10.0.0.2:443: i/o timeout",
		"2 errors occurred:\n\t* disk full\n\t* no quota\n\n", "2 errors occurred:\n\t* bad key\n\t* no quota\n\n", "",
	} {
		g.Kill(admintest.Record("made", fmt.Sprint("e", i), fmt.Sprint("a", i)), text)
	}
	// As format 1 stored them.
	g.Exec(`UPDATE failures SET cause = CASE WHEN cause LIKE 'HTTP%' THEN 'HTTP …' ELSE readable(errors[1]) END WHERE event_id IN ('e0', 'e1', 'e3', 'e5')`)
	sh.run(exitFine, "dlq causes --json").values("events cause", "3 no mailbox for …; 2 HTTP 410; 1 ; 1 HTTP 503; 1 bad key; no quota; "+
		"1 dial tcp 10.0.0.1:443: i/o timeout; 1 dial tcp 10.0.0.2:443: i/o timeout; 1 disk full; no quota")
	causes := sh.run(exitFine, "dlq causes").has("such as e2: no mailbox for c@example.org")
	sh.run(exitFine, "dlq causes --limit 1").has("there are more").lacks("HTTP")
	sh.run(exitFine, "dlq list --json --cause "+causes.find(`--cause (\w+)\): no error`)).values("event_id", "e10")
	sh.run(exitFine, "dlq list --json --error", "@EXAMPLE.com").values("event_id", "e0; e1")
	sh.run(exitFine, "dlq list --json --error", "%").values("event_id", "")
	sh.run(exitUsage, "dlq discard --all --group g --reason r --error", "")

	g.Fix()
	sh.run(exitFine, "dlq replay --all --group g --reason r --wait --error", "http 503").has("e5 handled", "1 event replayed.")
	sh.run(exitFine, "dlq discard --all --group g --reason r --json --cause "+causes.find(`--cause (\w+)\): HTTP 410`)).values("event_id", "e3; e4")
}

func TestASearchOfErrorsDoesNotRevealAToken(t *testing.T) {
	g, sh := liveGroup(t)
	r := admintest.Record("made", "e", "a")
	r.Value = []byte(`{"token":"a1b2c3d4e5"}`)
	g.Kill(r, "rejected a1b2c3d4e5")
	sh.run(exitFine, "dlq list --json --error a1b2").values("event_id", "")
	sh.run(exitFine, "dlq list --json --error", "rejected ***").values("event_id", "e")
}

func TestAReplayedEventThatIsRetryingCanBeTriedNow(t *testing.T) {
	g, sh := liveGroup(t)
	g.KillMany("made", "e", 1, "bug")
	g.On("e0", func() error { return errors.New("provider down") })
	sh.run(exitFine, "dlq replay e0 --group g --reason first")
	testenv.Eventually(t, "the replay to fail once", func() bool {
		return len(g.Texts(`SELECT event_id FROM stored_events WHERE state = 'retrying' AND attempts = 1`)) == 1
	})
	g.Fix()
	sh.run(exitFine, "dlq replay e0 --group g --reason second --wait").has("e0 handled")
	g.Want(`SELECT reason || ' ' || outcome FROM audit_trail ORDER BY id`, "first handled", "second hurried")
}
