package browser

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/cdp"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"

	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func onCall(*http.Request) string { return "on-call" }

var screenshots = flag.String("screenshots", "", "save the browser test's pages in this `directory`")

// proxyName leads to loopback. A browser does not trust it as it does localhost, and so sends it no Sec-Fetch-Site.
const proxyName = "console.test"

// openBrowser starts a headless Chromium that keeps to loopback.
func openBrowser(t *testing.T) browser {
	t.Helper()
	program := testenv.Need(t, cmp.Or(os.Getenv("EVENTKIT_TEST_CHROMIUM"), "chromium"))
	profile, err := os.MkdirTemp("", "eventkit-chromium")
	if err != nil {
		t.Fatal(err)
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--hide-scrollbars", "--disable-dev-shm-usage", "--no-proxy-server", "--host-resolver-rules=MAP " + proxyName + " 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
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
	client, err := cdp.StartWithURL(t.Context(), "ws://127.0.0.1:"+port+strings.TrimSpace(path), nil)
	if err != nil {
		t.Fatal(err)
	}
	return browser{rod.New().Client(client).Context(t.Context()).NoDefaultDevice().MustConnect()}
}

type browser struct{ *rod.Browser }

// open returns a new tab of a desktop's size. The test fails if its script throws.
func (b browser) open(t *testing.T) tab {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*testenv.Patience)
	page := b.MustPage().Context(ctx).WithPanic(func(failure any) { t.Helper(); t.Fatal(failure) })
	var watching sync.WaitGroup
	watching.Go(page.EachEvent(func(e *proto.RuntimeExceptionThrown) { t.Error(e.ExceptionDetails.Exception.Description) }))
	t.Cleanup(func() {
		_ = page.Close() // the test may have failed for its sake
		cancel()
		watching.Wait()
	})
	page.MustSetViewport(1280, 800, 1, false)
	setScheme(t, page, "dark")
	return tab{page, t}
}

func setScheme(t *testing.T, page *rod.Page, scheme string) {
	t.Helper()
	media := proto.EmulationSetEmulatedMedia{Features: []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
	if err := media.Call(page); err != nil {
		t.Fatal(err)
	}
}

type tab struct {
	*rod.Page
	t *testing.T
}

// await waits until a JavaScript function of args returns true on a loaded page.
func (b tab) await(function string, args ...any) {
	b.t.Helper()
	testenv.Eventually(b.t, fmt.Sprint(function, args), func() bool {
		// An error means that the page is being replaced.
		found, err := b.Eval(`(...args) => document.readyState == 'complete' && (`+function+`)(...args)`, args...)
		return err == nil && found.Value.Bool()
	})
}

func (b tab) see(selector, text string) {
	b.t.Helper()
	b.await(`(s, text) => [...document.querySelectorAll(s)].some(e => e.checkVisibility() && e.innerText.includes(text))`, selector, text)
}

// click finds the element and clicks it in one step, since a refresh could replace it in between.
func (b tab) click(selector, text string) {
	b.t.Helper()
	b.await(`(s, text) => {
		const found = [...document.querySelectorAll(s)].find(e => e.innerText.includes(text) && getComputedStyle(e).pointerEvents != 'none');
		return found ? (found.click(), true) : false
	}`, selector, text)
}

func (b tab) submit(field, text string) { b.MustElement(field).MustInput(text).MustType(input.Enter) }

// refreshNow is what happens when the reader comes back to the tab.
func (b tab) refreshNow() { b.MustEval(`() => document.dispatchEvent(new Event('visibilitychange'))`) }

func (b tab) picture(name string) {
	if *screenshots != "" {
		b.MustScreenshotFullPage(filepath.Join(*screenshots, name+".png"))
	}
}
