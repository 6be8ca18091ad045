package console_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dlq/console"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// failing leaves an event of its own aggregate retrying.
func (s site) failing(id, text string) {
	s.On(id, func() error { return errors.New(text) })
	s.Deliver(admintest.Record("made", id, "of-"+id))
}

func TestDiscardAllTakesOnlyWhatWasConfirmed(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	s.failing("r1", "mail to a@example.com: HTTP 410")
	s.failing("other", "HTTP 503")
	// a2 is parked already, and begins to fail in the same way while the operator types.
	s.On("a2", func() error { return errors.New("mail to b@example.com: HTTP 410") })
	s.Run(nil)
	body := s.get(http.StatusOK, "?view=confirm&do=discard-all&group=g&state=retrying&error=410", "Discard 1 event", "cannot be undone", "mail to a@example.com")
	s.lacks(body, "HTTP 503")
	s.send("do=discard&group=g&id=a1&reason=first")
	testenv.Eventually(t, "a2 to fail", func() bool { return len(s.Texts(`SELECT event_id FROM stored_events WHERE state = 'retrying'`)) == 3 })

	for range 2 {
		s.get(http.StatusOK, s.submit(body, "reason", "r"), "1 event discarded")
		s.Want(`SELECT event_id FROM stored_events ORDER BY 1`, "a2", "other")
	}
	s.do(http.StatusBadRequest, post(formOf(body, "reason", "r", "chosen", "")), "damaged")
	s.get(http.StatusOK, "?view=confirm&do=discard-all&group=g", "Nothing is left")
}

func TestABulkReplayEndsOnItsTotals(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	ids := s.KillMany("made", "e", 80, "no template")
	s.Fix()
	for _, id := range ids[:10] {
		s.Break(id, "still no template")
	}
	body := s.get(http.StatusOK, "?view=confirm&do=replay-all&group=g&error=template", "Replay 80 events", "The first 10")
	outcome := s.submit(body, "reason", "r")
	s.get(http.StatusOK, outcome, "80 events replayed", "80 under way", `class="banner warn"`, `data-refresh="`)

	s.Run(nil)
	testenv.Eventually(t, "the outcomes", func() bool { return !strings.Contains(s.get(http.StatusOK, outcome), "under way") })
	s.send("do=discard&group=g&id=a1&reason=r") // another request is not counted in
	totals := s.get(http.StatusOK, outcome, "70 handled, 10 died again", `class="banner bad"`, "Next page")
	if dead := matches(s.follow(totals, "dead 10"), eventLink); len(dead) != 10 {
		t.Errorf("died again: %v", dead)
	}
	// Sent again, the form replays none of the ten.
	s.get(http.StatusOK, s.submit(body, "reason", "r"), "80 events replayed", "70 handled, 10 died again")
	s.Want(`SELECT count(*)::text FROM audit WHERE action = 'replay'`, "80")
}

func TestADoubleClickEndsAsOneClickDoes(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	s.KillMany("made", "e", 3, "no template")
	for _, c := range [][2]string{
		{"do=replay&id=a1", "1 event replayed"}, {"do=discard&id=e0", "1 event discarded"}, {"do=discard-all", "2 events discarded"},
	} {
		request := post(formOf(s.get(http.StatusOK, "?view=confirm&group=g&"+c[0]), "reason", "r"))
		s.Must(request.ParseForm())
		answers := []*httptest.ResponseRecorder{httptest.NewRecorder(), httptest.NewRecorder()}
		var wg sync.WaitGroup
		for _, w := range answers {
			wg.Go(func() { s.page.ServeHTTP(w, post(request.PostForm.Encode())) })
		}
		wg.Wait()
		for _, w := range answers {
			s.get(http.StatusOK, w.Header().Get("Location"), c[1])
		}
	}
	s.Want(`SELECT action || ' ' || event_id FROM audit ORDER BY 1`, "discard e0", "discard e1", "discard e2", "replay a1")

	// An event that is refused for a reason of its own is still told of.
	s.get(http.StatusOK, s.submit(s.get(http.StatusOK, "?view=confirm&group=g&do=replay&id=a2"), "reason", "r"), "Event a2 was left alone", "waits for a1")
}

func TestTryNowWorksOnAReplayedEventThatIsRetrying(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	s.On("a1", func() error { return errors.New("the gateway timed out") })
	s.send(replayA1)
	s.RunDue()
	s.Fix()
	s.submit(s.get(http.StatusOK, "?view=event&group=g&id=a1", "Try now", "the gateway timed out"), "reason", "r")
	s.RunDue()
	s.WantEffects("a1", "a2")
}

func TestAMissingGrantIsShownInTheForm(t *testing.T) {
	s := newSite(t, console.Config{})
	stageOutbox(s.Database)
	viewer := testenv.Pool(t, s.URL, func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams["role"] = "pg_read_all_data" })
	var err error
	s.page, err = console.New(viewer, console.Config{Schema: s.Schema, Operator: onCall})
	s.Must(err)
	for _, choice := range []string{"do=replay&id=a1", "do=discard-all", "do=pause", "do=outbox-retry&id=1", "do=outbox-discard&id=1", "do=outbox-cancel&id=1"} {
		form := formOf(s.get(http.StatusOK, "?view=confirm&group=g&"+choice), "reason", "my long reason")
		again := s.do(http.StatusForbidden, post(form), "permission denied", "lacks a grant", `value="my long reason"`)
		if got := formOf(again, "reason", "my long reason"); got != form {
			t.Errorf("the form was %s, and came back as %s", form, got)
		}
	}
	s.Want(`SELECT action FROM audit`)
}

func TestAGroupIsPausedAndResumedFromItsPage(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	const page = "?view=group&group=g"
	confirm := s.follow(s.get(http.StatusOK, page, "made v1", "out of stock"), "Pause…", "Pause made")
	s.do(http.StatusBadRequest, post(formOf(confirm, "reason", "r", "for", "soon")), "want a duration", `value="soon"`)
	body := s.get(http.StatusOK, s.submit(confirm, "reason", "the mail server moves", "for", "1d"), "Paused.", "made in group g is paused until", "the mail server moves")
	s.get(http.StatusOK, "", "made in group g is paused")

	s.submit(s.follow(body, "Pause the group…"), "reason", "all of it")
	s.Want(`SELECT handler FROM holds ORDER BY 1`, "", "made")
	confirm = s.follow(s.get(http.StatusOK, page), "Resume the group…", "all of it")
	s.submit(confirm, "reason", "r")
	body = s.get(http.StatusOK, s.submit(confirm, "reason", "r"), "Resumed.")
	s.submit(s.follow(body, "Resume…"), "reason", "r")
	s.Want(`SELECT handler FROM holds`)
	s.Want(`SELECT concat_ws(' ', actor, action, event_type) FROM audit ORDER BY id`, "on-call pause made", "on-call pause ", "on-call resume ", "on-call resume made")
}

// stageOutbox makes the rejected row 1, row 2 behind it, 60 pending rows, and 60 scheduled events.
func stageOutbox(db *admintest.Database) {
	db.Exec(`INSERT INTO outbox (position, service, aggregate_id, event_id, correlation_id, event_type, topic, after, headers, value)
			SELECT n, 'shop', 'order:' || greatest(n, 2), 'row-' || n, 'c', 'placed', 'placed', '', '', '{}' FROM generate_series(1, 62) n;
		INSERT INTO outbox_failures VALUES (1, now(), now() + interval '1 hour', 3, true, 'shop', 'order:2', 'the record is too large');
		INSERT INTO outbox_scheduled (due_at, key_seconds, service, key, aggregate_id, event_id, event_type, correlation_id, entry, topics, header_sets, payloads)
			SELECT now() + n * interval '1 hour', 0, 'shop', 'remind:' || n, 'order:' || n, 'later-' || n, 'due', 'c', '', '{due}', '{""}', '{""}' FROM generate_series(1, 60) n`)
}

func TestOutboxRowsAreListedRetriedDiscardedAndCancelled(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	stageOutbox(s.Database)
	rejected := s.follow(s.get(http.StatusOK, "", "Kafka rejects 1 outbox row"), "See them", "row-1<", "the record is too large", "Retry…")
	s.lacks(rejected, "row-2<")
	s.lacks(s.follow(rejected, "waiting", "row-2<", "waits behind"), "row-1<", "row-3<")
	s.follow(s.follow(rejected, "pending", "row-52<"), "Next page", "row-53<", "First page")
	s.follow(s.follow(rejected, "scheduled", "remind:1<", "Cancel…"), "Next page", "remind:51<")

	s.follow(s.get(http.StatusOK, "?view=search&q=later-7", "remind:7<"), "All that are scheduled", "remind:7<", "Cancel…")

	act := func(do, shown, done string) string {
		t.Helper()
		confirm := s.get(http.StatusOK, fmt.Sprintf("?view=confirm&do=%s&id=1", do), shown)
		s.get(http.StatusOK, s.submit(confirm, "reason", "r"), done)
		return confirm
	}
	act("outbox-retry", "the record is too large", "1 outbox event made due")
	s.Want(`SELECT (retry_at < now())::text FROM outbox_failures`, "true")
	s.get(http.StatusOK, s.submit(act("outbox-discard", "never published", "1 outbox event discarded"), "reason", "r"), "1 outbox event discarded")
	act("outbox-cancel", "remind:1<", "1 scheduled event cancelled")
	s.Want(`SELECT min(id)::text FROM outbox UNION ALL SELECT min(id)::text FROM outbox_scheduled`, "2", "2")
	s.Want(`SELECT actor || ' ' || event_id FROM audit ORDER BY id`, "on-call row-1", "on-call row-1", "on-call later-1")
}

func TestADiscardSaysThatAnEarlierSendMayHaveArrived(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	stageOutbox(s.Database)
	s.Exec(`INSERT INTO outbox_relays (service, expires_at) VALUES ('shop', now())`)
	confirm := s.get(http.StatusOK, "?view=confirm&do=outbox-discard&id=3&id=4")
	s.get(http.StatusOK, s.submit(confirm, "reason", "r"), "2 outbox events discarded", "An earlier send of 2 events may have arrived.")
}

func TestARecurringEventIsListedAndCannotBeSelected(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	s.Exec(`INSERT INTO outbox_recurring (service, name, timetable, due_at, expires_at) VALUES ('shop', 'digest', '@daily in UTC', now(), now())`)
	s.lacks(s.get(http.StatusOK, "?view=outbox&state=scheduled", "Recurring: @daily in UTC", "digest<"), `name="id"`)
}

func TestAProxyMayMoveTheHostToAForwardedHeader(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	for _, c := range []struct {
		status  int
		origin  string
		headers []string
	}{
		{http.StatusSeeOther, "http://ops.example", []string{"X-Forwarded-Host", "ops.example, inner.example"}},
		{http.StatusSeeOther, "http://ops.example", []string{"X-Forwarded-Host", "OPS.example:80"}},
		{http.StatusSeeOther, "http://ops.example:8080", []string{"X-Forwarded-Host", "ops.example", "X-Forwarded-Port", "8080"}},
		{http.StatusSeeOther, "http://example.com:8080", []string{"X-Forwarded-Port", "8080"}},
		{http.StatusSeeOther, "http://ops.example:8080", []string{"Forwarded", `for=192.0.2.1;host="ops.example:8080";proto=http`}},
		{http.StatusForbidden, "http://ops.example", nil},
		{http.StatusForbidden, "http://other.example", []string{"X-Forwarded-Host", "ops.example"}},
		{http.StatusForbidden, "http://ops.example:9", []string{"X-Forwarded-Host", "ops.example"}},
		{http.StatusForbidden, "null", []string{"X-Forwarded-Host", "null"}},
		{http.StatusForbidden, "http://ops.example", []string{"X-Forwarded-Host", "ops.example", "Sec-Fetch-Site", "cross-site"}},
	} {
		s.do(c.status, post("do=resume&group=g&reason=r", append(c.headers, "Origin", c.origin)...))
	}
}
