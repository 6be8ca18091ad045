package console_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/dlq/console"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
)

var colleague = admin.Action{Group: "g", Actor: "bob", Reason: "worth a try"}

func (s site) colleagueReplays(id string) {
	s.t.Helper()
	results, err := s.Store.Apply(s.t.Context(), admin.Replay, colleague, []string{id})
	s.Must(err)
	s.Must(results[0].Refused)
}

func (s site) colleaguePauses(handler string) {
	s.t.Helper()
	_, err := s.Store.Pause(s.t.Context(), colleague, handler, 0)
	s.Must(err)
}

func TestAReplayCountsAnEventThatIsUnderAColleaguesReplay(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	for i := range 31 {
		s.failing(fmt.Sprint("r", i), "timed out")
	}
	s.Run(nil)
	s.colleagueReplays("r0")
	s.AwaitIdle()
	s.Fix()
	for i := range 10 {
		s.Break(fmt.Sprint("r", i), "gone for good")
	}

	outcome := s.submit(s.get(http.StatusOK, "?view=confirm&do=replay-all&group=g&state=retrying", "Replay 31 events"), "reason", "r")
	s.AwaitIdle()
	body := s.get(http.StatusOK, outcome, "31 events replayed", "21 handled, 10 died again", `id="done" class="banner bad"`)
	s.follow(body, "dead 10", ">r0<")
	s.follow(s.get(http.StatusOK, "?view=audit&event=r5"), "Totals", "21 handled, 10 died again")
	s.follow(s.get(http.StatusOK, "?view=audit&event=r0&before=2"), "Totals", "1 event replayed", "1 died again")
}

func TestAConfirmationsAddressIsGoodForOneAction(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	address := s.redirect("?view=confirm&do=discard-all&group=g")
	s.submit(s.get(http.StatusOK, address, "Discard 1 event"), "reason", "r")
	s.KillMany("made", "new", 2, "no template")

	again := s.get(http.StatusOK, address, "confirmed already")
	s.lacks(again, `method="post"`)
	s.follow(again, "See its outcome", "1 event discarded", ">a1<")
	s.get(http.StatusBadRequest, "?view=confirm&do=discard-all&group=g&action=%00", "damaged")
	s.get(http.StatusNotFound, "?view=outcome&action=unknown", "no action")
}

func TestADiscardIsNotCreditedWithAnotherTabsEvents(t *testing.T) {
	for _, selection := range []string{"do=discard&id=a1", "do=discard-all&aggregate=a"} {
		t.Run(selection, func(t *testing.T) {
			s := newSite(t, console.Config{Operator: onCall})
			s.KillMany("made", "e", 3, "no template")
			s.Run(nil)
			confirm := s.get(http.StatusOK, "?view=confirm&group=g&"+selection, "Discard 1 event")
			s.colleagueReplays("a1")
			s.AwaitIdle()
			s.submit(s.get(http.StatusOK, "?view=confirm&group=g&do=discard&id=e0&id=e1&id=e2"), "reason", "junk")

			body := s.get(http.StatusOK, s.submit(confirm, "reason", "junk"),
				`id="done" class="banner warn"`, "Nothing was discarded", "Event a1 was left alone. It is dead: out of stock.", "replay by bob", "worth a try")
			s.lacks(body, "3 events", ">e0<")
			s.Want(`SELECT event_id FROM dead_letters`, "a1")
		})
	}
}

func TestADiscardThatComesTooLateWarnsThatTheEventRan(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	s.failing("late", "timed out")
	s.failing("stays", "timed out")
	const ticked = "?view=confirm&group=g&do=discard&id=late"
	one, all := s.get(http.StatusOK, ticked), s.get(http.StatusOK, "?view=confirm&group=g&do=discard-all&state=retrying")
	s.On("late", nil)
	s.MakeDue()
	s.Run(nil)
	s.AwaitEffects(1)
	s.AwaitIdle()

	const warning = `class="banner warn"><span>Event late was left alone. It ran, and took effect`
	s.get(http.StatusOK, s.submit(one, "reason", "r"), "Nothing was discarded", warning)
	s.get(http.StatusOK, s.submit(all, "reason", "r"), `id="done" class="banner warn"`, "1 event discarded", "Left alone: 1 event that ran")
	s.lacks(s.get(http.StatusOK, ticked, "Event late is no longer there. It ran"), `method="post"`)
}

func TestADiscardWarnsThatAJobHadBegun(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	begun := make(chan struct{})
	s.AddJob(admintest.Key("sold"), func(ctx context.Context, _ string) error {
		close(begun)
		<-ctx.Done()
		return ctx.Err()
	})
	s.Run(nil)
	s.Deliver(admintest.Record("sold", "job", "j"))
	<-begun
	s.get(http.StatusOK, s.send("do=discard&group=g&id=job&reason=r"), "1 event discarded", `class="banner warn"><span>The job of 1 event had begun`)
}

func TestAnOutboxActionThatComesTooLateSaysWhatHappened(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	stageOutbox(s.Database)
	discard := s.get(http.StatusOK, "?view=confirm&do=outbox-discard&id=3&id=4&id=5", "Discard 3 outbox events")
	cancel := s.get(http.StatusOK, "?view=confirm&do=outbox-cancel&id=1")
	ticks := matches(s.get(http.StatusOK, "?view=outbox&match=row-3"), `name="id" value="([^"]*)"`)
	s.Exec(`DELETE FROM outbox WHERE id = 3; DELETE FROM outbox_scheduled WHERE id = 1`) // as the relay does
	_, err := s.Store.Outbox().Discard(t.Context(), []int64{4}, "bob", "junk")
	s.Must(err)

	s.get(http.StatusOK, s.submit(discard, "reason", "r"), `id="done" class="banner warn"`, "1 outbox event discarded",
		"Event row-3 was left alone. It was published", "Event row-4 was left alone. It had been discarded by bob")
	s.get(http.StatusOK, s.submit(cancel, "reason", "r"), `id="done" class="banner warn"`, "Nothing was cancelled", "It fell due and was published")
	s.get(http.StatusOK, "?view=confirm&do=outbox-discard&id="+strings.ReplaceAll(ticks[0], " ", "+"), "Event row-3 is no longer there. It was published")
}

func TestTheEventPagesFormRunsOnceHoweverOftenItIsSent(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	var calls atomic.Int64
	s.On("a1", func() error {
		calls.Add(1)
		return dlq.Permanent(errors.New("still out of stock"))
	})
	s.Run(nil)
	page := s.get(http.StatusOK, "?view=event&group=g&id=a1")
	for range 2 {
		outcome := s.submit(page, "reason", "r")
		s.AwaitIdle()
		s.lacks(s.get(http.StatusOK, outcome, "1 event replayed", "1 died again"), "left alone")
	}
	if calls.Load() != 1 {
		t.Errorf("the handler was called %d times", calls.Load())
	}
}

func TestAReplaySaysThatItWaitsForAReplicaOrAPause(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	s.Fix()
	s.colleaguePauses("made")
	outcome := s.send(replayA1)
	s.get(http.StatusOK, outcome, "1 under way", "Waiting for a replica", "Waiting for a paused handler")
	s.Run(nil)
	s.lacks(s.get(http.StatusOK, outcome, "Waiting for a paused handler"), "Waiting for a replica")
	_, err := s.Store.Resume(t.Context(), colleague, "made")
	s.Must(err)
	s.AwaitEffects(2)
	s.lacks(s.get(http.StatusOK, outcome, "1 handled", `id="done" class="banner good"`), "Waiting for")
}

func TestAColleaguesPauseIsReplacedOnlyOnceItHasBeenShown(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	s.Run(nil)
	const address, pauses = "?view=confirm&do=pause&group=g&handler=made", `SELECT actor || ' ' || (until IS NULL) FROM holds`
	unaware := s.get(http.StatusOK, address, "Pause made")
	s.colleaguePauses("made")
	shown := []string{"is paused, by bob", "worth a try", "Do you want yours to replace", "Replace the pause of made"}
	s.get(http.StatusOK, address, shown...)
	asked := s.do(http.StatusConflict, post(formOf(unaware, "reason", "mine", "for", "1h")), append(shown, `value="mine"`, `value="1h"`)...)
	s.Want(pauses, "bob true")

	s.submit(asked, "reason", "mine", "for", "1h")
	s.Want(pauses, "on-call false")

	// Neither form does anything when it is sent again.
	resume := s.get(http.StatusOK, "?view=confirm&do=resume&group=g&handler=made")
	resumed := s.submit(resume, "reason", "r")
	s.get(http.StatusOK, resumed, "Resumed.")
	s.colleaguePauses("made")
	s.submit(asked, "reason", "mine", "for", "1h")
	s.submit(resume, "reason", "r")
	s.Want(pauses, "bob true")
	s.lacks(s.get(http.StatusOK, resumed), "Resumed.")
}

func TestAGroupIsPausedOnlyIfAllOfItIs(t *testing.T) {
	s := newSite(t, console.Config{})
	s.Database.Group("two", admintest.Key("made"), admintest.Key("sold")).Run(nil)
	for _, c := range [][2]string{{"made", ">partly paused<"}, {"sold", ">paused<"}} {
		_, err := s.Store.Pause(t.Context(), admin.Action{Group: "two", Reason: "r"}, c[0], 0)
		s.Must(err)
		s.get(http.StatusOK, "", c[1])
	}
}
