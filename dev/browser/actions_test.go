package browser

import (
	"testing"

	"github.com/go-rod/rod/lib/input"
)

func testBackAndEnter(t *testing.T, b tab, n night) {
	g := n.notification
	b.MustNavigate(n.serve(t) + "?view=letters&db=notification&error=template")
	b.click("button", "Discard all")
	b.see("h1", "Discard 5 events")
	b.submit("[name=reason]", "spam")
	b.see("#done", "5 events discarded")

	g.KillMany("review.replied", "new", 2, "no template")
	b.MustEval(`() => history.back()`)
	// A browser either loads the confirmation again, or shows the one that it has kept.
	b.see("h1", "Discard")
	b.MustEval(`() => document.querySelector('[name=reason]')?.focus()`)
	b.Keyboard.MustType(input.Enter)
	b.await(`() => !document.querySelector('form[aria-busy]') && !document.querySelector('h1').innerText.includes('2 events')`)
	b.MustReload()
	b.await(`() => /confirmed already|5 events discarded/.test(document.getElementById('done')?.innerText)`)
	g.Want(`SELECT count(*)::text FROM audit WHERE action = 'discard'`, "5")
	g.Want(`SELECT event_id FROM dead_letters WHERE event_id LIKE 'new%' ORDER BY 1`, "new0", "new1")
}

func testAPausesBanner(t *testing.T, b tab, n night) {
	b.MustNavigate(n.serve(t) + "?view=group&db=notification&group=notification")
	b.click("a", "Pause the group")
	b.see("h1", "Pause the whole group")
	b.MustElement("[name=for]").MustInput("1h")
	b.submit("[name=reason]", "a short break")
	b.see("#done", "Paused.")
	n.notification.Exec(`UPDATE holds SET until = now()`)
	b.await(`() => !/paused/i.test(document.querySelector('main').innerText)`)
	b.see("#handlers .state", "active")
}

func testCorrecting(t *testing.T, b tab, n night) {
	g := n.notification
	g.Fix()
	b.MustNavigate(n.serve(t) + blockersPage)
	b.click("a", "Correct…")
	b.see(".banner", "Tokens are masked")
	b.MustElement("textarea").MustSelectText("harmony").MustInput("android")
	b.picture("correct")
	b.submit("[name=reason]", "the platform was misnamed")
	b.see("#done.good", "1 event corrected and replayed. 1 handled")
	g.AwaitEffects(3)
	g.Want(`SELECT (replace(convert_from(value_before, 'UTF8'), 'harmony', 'android') = convert_from(value_after, 'UTF8'))::text FROM corrections`, "true")
}
