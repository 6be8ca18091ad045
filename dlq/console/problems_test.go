package console_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/dlq/console"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
)

func TestKafkasOutageIsAProblemOfADatabaseThatOnlyPublishes(t *testing.T) {
	t.Parallel()
	s := site{Group: &admintest.Group{Database: admintest.NewDatabase(t)}, t: t}
	kafka := faultproxy.New(t, testenv.Kafka(t)[0])
	kafka.Refuse()
	client, err := kafkaclient.New(kafkaclient.Config{Brokers: []string{kafka.Addr()}})
	s.Must(err)
	defer client.Close()
	s.page, err = console.New(s.Pool, console.Config{Schema: s.Schema, Broker: client})
	s.Must(err)
	s.lacks(s.get(http.StatusOK, "", "Needs a person", "cannot connect to Kafka"), "Nothing is stuck")

	stageOutbox(s.Database)
	s.get(http.StatusOK, "?view=outbox&state=pending", "waits for Kafka, which does not answer")
	kafka.Restore()
	s.await("?view=outbox&state=pending", "waits for a relay: none is running")
	s.Exec(`INSERT INTO outbox_relays (service, holder, expires_at) VALUES ('shop', 'box', now() + interval '1 hour'); UPDATE outbox_failures SET rejected = false`)
	s.get(http.StatusOK, "?view=outbox&state=pending", "waits for Kafka, to which other sends are failing")
}

func TestAProblemsBannerHasTheCommonestError(t *testing.T) {
	s := newSite(t, console.Config{MaxAge: time.Minute})
	stageOutbox(s.Database)
	s.KillMany("made", "e", 3, "no template")
	s.failing("r1", "timed out")
	s.Exec(`UPDATE events SET stored_at = now() - interval '5 hours' WHERE event_id = 'r1';
		UPDATE failures SET errors = errors || errors, failed_at = ARRAY[now() - interval '5 hours', now() - interval '3 hours'] WHERE event_id = 'r1'`)
	for _, query := range []string{"", "?view=group&group=g"} {
		body := s.get(http.StatusOK, query, `"first">5h`, `"latest">3h`)
		banners := strings.Join(matches(body, `class="cause">([^<]*)`), "\n")
		if !strings.Contains(banners, "3 events failed like this: no template") || !strings.Contains(banners, "1 event failed with: timed out") {
			t.Errorf("%s: the banners have %q", query, banners)
		}
	}
	s.get(http.StatusOK, "", "1 event failed with: the record is too large")
}

func TestARoutersDeadLettersKeepTheirAdvice(t *testing.T) {
	s := newSite(t, console.Config{})
	s.Must(s.Store.StoreOf("router").NoteRouterLetter(t.Context(), "x1", "made", "made"))
	s.get(http.StatusOK, "", "eventctl dlq redrive --group router")
}

func TestAPageDoesNotWaitLongForALockedTable(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	console.SetPageTimeout(s.page, 100*time.Millisecond)
	tx, err := s.Pool.Begin(t.Context())
	s.Must(err)
	_, err = tx.Exec(t.Context(), `LOCK events, audit, outbox`)
	s.Must(err)
	for _, query := range []string{"", "?view=letters", "?view=outbox", "?view=outcome&action=a", "?view=confirm&do=discard-all&group=g"} {
		s.get(http.StatusServiceUnavailable, query, "took too long")
	}
	s.Must(tx.Rollback(t.Context()))
}

func TestTheChartFollowsASlowHandlerAndAReset(t *testing.T) {
	s := newSite(t, console.Config{})
	s.Run(nil)
	const page = "?view=group&group=g"
	s.get(http.StatusOK, page, "It has handled nothing")
	// A claim has the time at which its handler began.
	s.Deliver(admintest.Record("made", "slow", "s"))
	s.AwaitEffects(1)
	s.Exec(`UPDATE inbox SET finished_at = finished_at - interval '3 minutes'`)
	s.get(http.StatusOK, page, "1 event, up to 1 a minute")
	s.Exec(`DELETE FROM inbox`) // as a reset does
	s.get(http.StatusOK, page, "It has handled nothing")
}

func TestSearchFindsAnAggregateAndASchedulesKeyAlsoOnceRemoved(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	stageOutbox(s.Database)
	s.lacks(s.get(http.StatusOK, "?view=search&q=a", ">a1<", ">a2<"), "Trace its request")
	body := s.get(http.StatusOK, "?view=search&q=order:7", ">row-7<", ">later-7<")
	s.follow(body, "All, in the outbox", ">row-7<")
	s.follow(s.get(http.StatusOK, "?view=search&q=remind:7", ">later-7<"), "All that are scheduled", ">later-7<")

	s.send("do=outbox-cancel&id=7&reason=r")
	s.send("do=discard&group=g&id=a2&reason=r")
	s.get(http.StatusOK, "?view=search&q=remind:7", "cancelled", ">later-7<")
	s.get(http.StatusOK, "?view=audit", ">remind:7<", ">order:7<", ">request-a<", ">a<")
}

func TestATraceHasWhatWasRemovedAndLeadsToWhatIsScheduled(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	stageOutbox(s.Database)
	s.Exec(`UPDATE outbox SET correlation_id = 'request-a' WHERE id = 3; UPDATE outbox_scheduled SET correlation_id = 'request-a' WHERE id < 3`)
	s.Run(nil)
	s.send("do=outbox-discard&id=3&reason=too+large")
	s.send("do=outbox-cancel&id=1&reason=not+wanted")
	s.send("do=discard&group=g&id=a2&reason=a+duplicate")
	for _, id := range []string{"request-a", "row-3"} {
		body := s.get(http.StatusOK, "?view=trace&q="+id, ">a1<", "by on-call at",
			">row-3<", "discarded in the outbox", "(too large)", ">later-1<", "cancelled in the outbox", "(not wanted)", ">a2<", "(a duplicate)")
		s.follow(body, `<span class="state scheduled`, ">later-2<", "remind:2<")
	}
}

func TestScheduledEventsAreInOrderOfTimeAcrossDatabases(t *testing.T) {
	s := newSite(t, console.Config{})
	mail := admintest.NewDatabase(t)
	stageOutbox(s.Database)
	stageOutbox(mail)
	mail.Exec(`UPDATE outbox_scheduled SET service = 'mail', key = 'mail:' || id, due_at = due_at + interval '30 minutes'`)
	var err error
	s.page, err = console.NewMulti([]console.Database{{Name: "mail", Pool: mail.Pool, Schema: mail.Schema}, {Name: "shop", Pool: s.Pool, Schema: s.Schema}}, console.Config{})
	s.Must(err)
	keys := matches(s.get(http.StatusOK, "?view=outbox&state=scheduled"), `"key">([^<]*)`)
	if got := strings.Join(keys[:4], " "); got != "remind:1 mail:1 remind:2 mail:2" {
		t.Errorf("the first are %s", got)
	}
}
