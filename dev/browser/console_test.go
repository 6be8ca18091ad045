package browser

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-rod/rod/lib/proto"

	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/topics"
)

// The cases share one browser, and each has a night of its own.
func TestInABrowser(t *testing.T) {
	browser := openBrowser(t)
	for _, c := range []struct {
		name string
		run  func(*testing.T, tab, night)
	}{
		{"every page fits every screen", testEveryPageFits},
		{"an operator works through the night", testAnOperatorActs},
		{"refreshing keeps what is typed, through an outage", testRefreshing},
		{"refreshing keeps the keyboard's focus", testRefreshingKeepsTheFocus},
		{"Back and Enter change nothing", testBackAndEnter},
		{"a pause's banner ends with the pause", testAPausesBanner},
		{"a dead letter is corrected", testCorrecting},
		{"behind nginx and a login", testBehindNginx},
	} {
		t.Run(c.name, func(t *testing.T) { c.run(t, browser.open(t), stageNight(t)) })
	}
}

func testEveryPageFits(t *testing.T, b tab, n night) {
	address := n.serve(t)
	stageMedia(t, n.review.Database)
	b.MustNavigate(address + "?view=group&group=media")
	b.see("#handlers .state", "held")
	pages := []struct{ name, query, cause string }{
		{"overview", "", "the push gateway timed out"},
		{"letters", "view=letters", "no template for locale"},
		{"filtered", "view=letters&group=notification&error=template&since=7d", "no template for locale"},
		{"event", "view=event&group=notification&id=" + blocker, "known_platform"},
		{"group", "view=group&group=notification", "Handled in the last hour"},
		{"paused", "view=group&group=moderation", "being upgraded"},
		{"jobs", "view=group&group=media", "Running jobs"},
		{"outbox", "view=outbox", "MESSAGE_TOO_LARGE"},
		{"scheduled", "view=outbox&state=scheduled", "remind:3090"},
		{"confirm", "view=confirm&db=notification&group=notification&do=discard-all", "known_platform"},
		{"correct", "view=confirm&db=notification&group=notification&do=correct&id=" + blocker, "known_platform"},
		{"search", "view=search&q=" + request, "no template for locale"},
		{"trace", "view=trace&q=" + request, "no template for locale"},
		{"audit", "view=audit", "being upgraded"},
	}
	fits := func(name string, width int) {
		b.MustSetViewport(width, 800, 1, false)
		clipped := b.MustEval(`width => [...document.querySelectorAll('header *, main *:not(summary *)')]
			.filter(e => e.checkVisibility() && (e.getBoundingClientRect().right > width + 1 || e.matches('td, .card') && e.scrollWidth > e.clientWidth + 1))
			.map(e => e.outerHTML.slice(0, 80)).join('\n')`, width).Str()
		if clipped != "" {
			t.Errorf("at %d px, %s cuts off, or needs scrolling sideways for:\n%s", width, name, clipped)
		}
	}
	if *screenshots == "" {
		// Names and errors can be long, and have nowhere to break.
		long := strings.Repeat("W", 120)
		n.review.Group("group"+long, admintest.Key(long)).Kill(admintest.Record(long, long, long, "Correlation-Id", request), long)
	}
	for _, p := range pages {
		b.MustNavigate(address + "?" + p.query).MustWaitLoad()
		b.see("main", p.cause)
		fits(p.name, 1280)
		b.picture(p.name + "-desktop")
		fits(p.name, 360)
		b.picture(p.name + "-phone")
	}
	for scheme, want := range map[string]string{"dark": "rgb(18, 21, 26)", "light": "rgb(245, 246, 248)"} {
		setScheme(t, b.Page, scheme)
		if colour := b.MustEval(`() => getComputedStyle(document.body).backgroundColor`).Str(); colour != want {
			t.Errorf("the %s background is %s: was the style refused?", scheme, colour)
		}
	}
}

func testAnOperatorActs(t *testing.T, b tab, n night) {
	g := n.notification
	b.MustNavigate(n.serve(t))
	b.see(".banner", "6 dead letters")
	b.click("header a", "Dead letters")

	// One event, with the chain behind it.
	b.click("a.id", blocker)
	b.see("h2", "2 events behind it")
	g.Fix()
	b.submit("[name=reason]", "allowed the new platform")
	b.see("#done.good", "1 event replayed. 1 handled")
	g.AwaitEffects(3)
	if effects := g.Effects(); effects[0] != blocker {
		t.Errorf("effects: %v", effects)
	}

	// A selection, with a double click.
	b.click("a", "Back to dead letters")
	b.see("h1", "Dead letters 5")
	b.click("td [type=checkbox]", "")
	b.click("button", "Discard…")
	b.see("h1", "Discard 1 event")
	b.MustElement("[name=reason]").MustInput("a test review")
	g.Must(b.MustElement("button.danger").Click(proto.InputMouseButtonLeft, 2))
	b.see("#done", "1 event discarded")

	// All of one cause, of which one dies again. The totals come by themselves.
	g.Break(ulid(2), "still no template")
	b.click("header a", "Overview")
	b.click("#dead a", "no template for locale")
	b.click("button", "Replay all")
	b.see("h1", "Replay 4 events")
	b.submit("[name=reason]", "added the Kazakh template")
	b.see("#done.bad", "3 handled, 1 died again")
	b.picture("totals")
	g.Want(`SELECT DISTINCT concat_ws(': ', actor, reason, outcome) FROM audit_trail ORDER BY 1`, "on-call: a test review: discarded",
		"on-call: added the Kazakh template: dead", "on-call: added the Kazakh template: handled", "on-call: allowed the new platform: handled")

	// The other service's outbox, and its pause.
	b.click("header a", "Outbox")
	b.see("h1", "Outbox")
	b.click("th [type=checkbox]", "")
	b.click("button", "Discard…")
	b.see("h1", "Discard 2 outbox events")
	b.submit("[name=reason]", "a photo in the text")
	b.see("#done", "2 outbox events discarded")
	b.click("header a", "Overview")
	b.click("#groups a", "moderation")
	b.click("#handlers a", "Resume")
	b.see("h1", "Resume "+topics.ReviewCreated)
	b.submit("[name=reason]", "upgraded")
	b.see("#handlers .state", "active")
	n.review.Want(`SELECT event_id FROM outbox UNION ALL SELECT handler FROM holds`)

	b.submit("header [name=q]", blocker)
	b.see("h2", "Finished")
}

func testRefreshing(t *testing.T, b tab, n night) {
	address := n.serve(t)
	typing := func(field, text string) {
		t.Helper()
		b.await(`(s, text) => document.activeElement == document.querySelector(s) && document.activeElement.value == text`, field, text)
	}

	// An outage comes and goes by the page's own timer.
	b.MustNavigate(address + "?view=group&db=notification&group=notification")
	b.MustElement("header [name=q]").MustInput("half an id")
	n.link.Refuse()
	b.see("[role=alert]", "cannot connect to Postgres")
	n.link.Restore()
	b.see("#handlers", topics.ReviewReplied)
	typing("header [name=q]", "half an id")

	b.MustNavigate(address + blockersPage)
	b.click("summary", "Key and headers")
	b.MustElement("[name=reason]").MustInput("half a reas")
	n.notification.Deliver(admintest.Record(topics.UserPushTokenDeleted, "late", "push_tokens:1234", "Position", "user:4"))
	b.refreshNow()
	b.see("h2", "3 events behind it")
	b.see("details[open]", "Event-Id")
	n.link.Refuse()
	b.refreshNow()
	b.see("[role=alert]", "cannot connect to Postgres")
	n.link.Restore()
	b.refreshNow()
	b.see("h2", "3 events behind it")
	typing("[name=reason]", "half a reas")

	// A tick stays on its event while the list changes.
	b.MustNavigate(address + "?view=letters&db=notification")
	b.click(`[value="`+ulid(2)+`"]`, "")
	b.MustElement("[name=error]").MustInput("templ")
	n.notification.Kill(admintest.Record(topics.ReviewReplied, "new", "review:1"), "a new cause")
	b.refreshNow()
	b.see("h1", "Dead letters 7")
	typing("[name=error]", "templ")
	b.await(`id => [...document.querySelectorAll('td :checked')].map(box => box.value).join() == id`, ulid(2))
}

func testRefreshingKeepsTheFocus(t *testing.T, b tab, n night) {
	b.MustNavigate(n.serve(t) + "?view=letters&db=notification")
	b.see("h1", "Dead letters 6")
	for i, control := range []string{`td [value="` + ulid(3) + `"]`, `button[value=discard-all]`, `tr:nth-child(4) [data-label=group] a.plain`} {
		b.MustEval(`s => document.querySelector(s).focus()`, control)
		n.notification.KillMany(topics.ReviewReplied, fmt.Sprint("new", i, "-"), 1, "a new cause")
		b.refreshNow()
		b.see("h1", fmt.Sprint("Dead letters ", 7+i))
		if !b.MustEval(`s => document.activeElement == document.querySelector(s)`, control).Bool() {
			t.Errorf("%s lost the focus", control)
		}
	}
}
