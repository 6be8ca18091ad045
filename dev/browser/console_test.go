package browser

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/cdp"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"

	"github.com/kazmaps/eventkit/dlq/console"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/topics"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func onCall(*http.Request) string { return "on-call" }

var screenshots = flag.String("screenshots", "", "save the browser test's pages in this `directory`")

// openBrowser starts a headless Chromium that keeps to loopback, and returns a tab.
func openBrowser(t *testing.T) *rod.Page {
	t.Helper()
	program := testenv.Need(t, cmp.Or(os.Getenv("EVENTKIT_TEST_CHROMIUM"), "chromium"))
	profile, err := os.MkdirTemp("", "eventkit-chromium")
	if err != nil {
		t.Fatal(err)
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--hide-scrollbars", "--disable-dev-shm-usage", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--remote-debugging-port=0", "--user-data-dir=" + profile, "about:blank",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it does not start as root otherwise
	}
	process := exec.CommandContext(t.Context(), program, args...) //nolint:gosec // whoever runs the tests names the browser
	process.Cancel, process.WaitDelay = func() error { return process.Process.Signal(os.Interrupt) }, testenv.Patience
	if err := process.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = process.Wait() // it was interrupted
		testenv.Eventually(t, "the profile to be removed", func() bool { return os.RemoveAll(profile) == nil })
	})
	var port, path string
	testenv.Eventually(t, "Chromium's port", func() bool {
		text, _ := os.ReadFile(filepath.Join(profile, "DevToolsActivePort"))
		port, path, _ = strings.Cut(string(text), "\n")
		return path != ""
	})
	ctx, cancel := context.WithTimeout(t.Context(), 3*testenv.Patience)
	t.Cleanup(cancel)
	client, err := cdp.StartWithURL(ctx, "ws://127.0.0.1:"+port+strings.TrimSpace(path), nil)
	if err != nil {
		t.Fatal(err)
	}
	page := rod.New().Client(client).Context(ctx).NoDefaultDevice().WithPanic(func(failure any) { t.Helper(); t.Fatal(failure) }).MustConnect().MustPage()
	page.MustSetViewport(1280, 800, 1, false)
	setScheme(t, page, "dark")
	return page
}

func setScheme(t *testing.T, page *rod.Page, scheme string) {
	t.Helper()
	media := proto.EmulationSetEmulatedMedia{Features: []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
	if err := media.Call(page); err != nil {
		t.Fatal(err)
	}
}

// stageNight makes a bad night for the notification service, and returns the id of a
// dead letter with two events behind it.
func stageNight(db *admintest.Database) (g *admintest.Group, id string) {
	g = db.Group("notification", admintest.Key(topics.ReviewReplied), admintest.Key(topics.UserPushTokenCreated), admintest.Key(topics.UserPushTokenDeleted))
	ulid := func(n int) string { return fmt.Sprintf("01JGZ8Q5X4N7M2K9P3R6T%05X", n*7919) }
	for n := range 5 {
		r := admintest.Record(topics.ReviewReplied, ulid(n+1), fmt.Sprint("review:", 1001+n*37))
		g.Kill(r, fmt.Sprintf(`rendering the reply to review %d: no template for locale "kk"`, 1001+n*37))
	}
	for n, eventType := range []string{topics.UserPushTokenCreated, topics.UserPushTokenDeleted, topics.UserPushTokenCreated} {
		r := admintest.Record(eventType, ulid(n+10), "push_tokens:1234", "Position", fmt.Sprint("user:", n+1), "Correlation-Id", ulid(30))
		r.Value = []byte(`{"user_id":1234,"token":"dQw4w9WgXcQ:APA91bHun4MxP5egoKMwt2KZFBaFUH","platform":"harmony"}`)
		g.Break(ulid(10), `saving dQw4w9WgXcQ:APA91bHun4MxP5egoKMwt2KZFBaFUH: ERROR: new row violates check constraint "known_platform" (SQLSTATE 23514)`)
		g.Deliver(r)
	}
	g.On(ulid(20), func() error { return errors.New("the push gateway timed out") })
	g.Deliver(admintest.Record(topics.ReviewReplied, ulid(20), "review:2040"))
	db.Exec(`UPDATE parked SET parked_at = parked_at - (12 - seq) * interval '97 s', dead_at = dead_at - (12 - seq) * interval '97 s'`)
	db.Exec(`INSERT INTO outbox_relays VALUES ('notification', 'box', 'notification-7d9f6c-x2x4q', now(), now() + interval '1 hour')`)
	return g, ulid(10)
}

func TestAnOperatorReplaysAndDiscardsInABrowser(t *testing.T) {
	t.Parallel()
	page := openBrowser(t)
	db := admintest.NewDatabase(t)
	g, id := stageNight(db)
	g.Run(nil)
	handler, err := console.New(db.Pool, console.Config{Schema: db.Schema, Operator: onCall})
	db.Must(err)
	mux := http.NewServeMux()
	mux.Handle("/admin/events/", http.StripPrefix("/admin/events", handler))
	server := httptest.NewServer(mux)
	defer server.Close()

	see := func(selector, text, picture string) {
		t.Helper()
		testenv.Eventually(t, selector+" with "+text, func() bool {
			// An error means that the page is being replaced.
			found, err := page.Eval(`(s, text) => document.readyState == 'complete' &&
				[...document.querySelectorAll(s)].some(e => e.innerText.includes(text))`, selector, text)
			return err == nil && found.Value.Bool()
		})
		if *screenshots != "" && picture != "" {
			page.MustScreenshot(filepath.Join(*screenshots, picture+".png"))
		}
	}
	click := func(selector, text string) { page.MustElementR(selector, text).MustClick() }
	submit := func(field, text string) { page.MustElement(field).MustInput(text).MustType(input.Enter) }

	page.MustNavigate(server.URL + "/admin/events/")
	see(".banner", "6 dead letters", "overview")
	if colour := page.MustEval(`() => getComputedStyle(document.body).backgroundColor`).Str(); colour != "rgb(18, 21, 26)" {
		t.Errorf("the background is %s: was the style refused?", colour)
	}
	click("nav a", "Dead letters")
	see("h1", "Dead letters 6", "letters")

	// One event, with the chain behind it.
	click("a.id", id)
	see("h2", "2 events behind it", "event")
	g.Fix()
	submit("[name=reason]", "allowed the new platform")
	see("[role=status]", "1 event replayed", "")
	see(".state", "handled", "")
	g.AwaitEffects(3)
	if effects := g.Effects(); effects[0] != id {
		t.Errorf("effects: %v", effects)
	}

	// A selection, then all of one cause.
	click("a", "Back to dead letters")
	see("h1", "Dead letters 5", "")
	page.MustElement("[type=checkbox]").MustClick()
	click("button", "^Discard…")
	see("h1", "Discard 1 event", "discard")
	submit("[name=reason]", "a test review")
	see("[role=status]", "1 event discarded", "")
	click("nav a", "Overview")
	see(".banner", "4 dead letters", "")
	click("a", "no template for locale")
	see("h1", "Dead letters 4", "")
	click("button", "Replay all")
	see("h1", "Replay 4 events", "confirm")
	submit("[name=reason]", "added the Kazakh template")
	see("[role=status]", "4 events replayed", "")
	g.AwaitEffects(7)
	db.Want(`SELECT DISTINCT concat_ws(': ', actor, reason, outcome) FROM audit_trail ORDER BY 1`,
		"on-call: a test review: discarded", "on-call: added the Kazakh template: handled", "on-call: allowed the new platform: handled")

	page.MustNavigate(server.URL + "/admin/events/?view=audit")
	setScheme(t, page, "light")
	see("td", "added the Kazakh template", "audit")
	submit("[name=q]", id)
	see("h2", "Finished", "search")
}
