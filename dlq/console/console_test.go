package console_test

import (
	"cmp"
	"context"
	"errors"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/dlq/console"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/kafka"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var _ console.Broker = (*kafka.Broker)(nil)

func onCall(*http.Request) string { return "on-call" }

// site is the page over group g, whose dead letter a1 holds back a2.
type site struct {
	*admintest.Group
	t    *testing.T
	page http.Handler
}

func newSite(t *testing.T, config console.Config) site {
	t.Helper()
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"))
	g.Kill(admintest.Record("made", "a1", "a"), "out of stock")
	g.Deliver(admintest.Record("made", "a2", "a"))
	config.Schema, config.Logger = g.Schema, testenv.Logger(t)
	page, err := console.New(g.Pool, config)
	g.Must(err)
	return site{g, t, page}
}

func (s site) do(status int, r *http.Request, parts ...string) string {
	s.t.Helper()
	w := httptest.NewRecorder()
	s.page.ServeHTTP(w, r)
	body := w.Body.String()
	if _, after, ok := strings.Cut(body, "</style>"); ok {
		body = after
	}
	if w.Code != status {
		s.t.Fatalf("%s %s: status %d, want %d:\n%s", r.Method, r.URL, w.Code, status, body)
	}
	for _, part := range parts {
		if !strings.Contains(body, part) {
			s.t.Errorf("%s %s: no %q in:\n%s", r.Method, r.URL, part, body)
		}
	}
	return body
}

func (s site) get(status int, query string, parts ...string) string {
	s.t.Helper()
	if strings.Contains(query, "view=confirm") && !strings.Contains(query, "action=") {
		query = cmp.Or(s.redirect(query), query)
	}
	return s.do(status, httptest.NewRequest(http.MethodGet, "/"+query, nil), parts...)
}

// redirect returns where an address leads, or "" if it is a page.
func (s site) redirect(query string) string {
	w := httptest.NewRecorder()
	s.page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/"+query, nil))
	return w.Header().Get("Location")
}

func (s site) await(query, text string) {
	s.t.Helper()
	testenv.Eventually(s.t, text, func() bool { return strings.Contains(s.get(http.StatusOK, query), text) })
}

// submit sends the POST form of a page with these fields added, and returns where it leads.
func (s site) submit(body string, pairs ...string) (location string) {
	s.t.Helper()
	return s.send(formOf(body, pairs...))
}

func (s site) send(form string) (location string) {
	s.t.Helper()
	w := httptest.NewRecorder()
	if s.page.ServeHTTP(w, post(form)); w.Code != http.StatusSeeOther {
		_, body, _ := strings.Cut(w.Body.String(), "<main")
		s.t.Fatalf("POST %s: status %d:\n%s", form, w.Code, body)
	}
	return w.Header().Get("Location")
}

func formOf(body string, pairs ...string) string {
	_, body, _ = strings.Cut(body, `method="post"`)
	form := url.Values{}
	values := matches(body, `type="hidden" name="\w+" value="([^"]*)"`)
	for i, name := range matches(body, `type="hidden" name="(\w+)"`) {
		form.Add(name, values[i])
	}
	for pair := range slices.Chunk(pairs, 2) {
		form.Set(pair[0], pair[1])
	}
	return form.Encode()
}

// follow gets the page behind the first link with this text.
func (s site) follow(body, text string, parts ...string) string {
	s.t.Helper()
	links := matches(body, `href="([^"]*)"[^>]*>`+regexp.QuoteMeta(text))
	if len(links) == 0 {
		s.t.Fatalf("no link %q in:\n%s", text, body)
	}
	return s.get(http.StatusOK, links[0], parts...)
}

func (s site) lacks(body string, parts ...string) {
	s.t.Helper()
	for _, part := range parts {
		if strings.Contains(body, part) {
			s.t.Errorf("%q in:\n%s", part, body)
		}
	}
}

func post(form string, headers ...string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(form))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	return r
}

// matches returns the first group of each match, unescaped.
func matches(body, pattern string) (found []string) {
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(body, -1) {
		found = append(found, html.UnescapeString(m[1]))
	}
	return found
}

const (
	replayA1  = "do=replay&group=g&id=a1&reason=r"
	eventLink = `<a class="id" href="[^"]*view=event">([^<]*)`
)

func TestWithoutAnOperatorThePageIsReadOnly(t *testing.T) {
	for name, operator := range map[string]func(*http.Request) string{"nil": nil, "blank": func(*http.Request) string { return " " }} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, console.Config{Operator: operator})
			stageOutbox(s.Database)
			for _, query := range []string{"?view=letters&group=g", "?view=event&group=g&id=a1", "?view=group&group=g", "?view=outbox", "?view=outbox&state=scheduled"} {
				s.lacks(s.get(http.StatusOK, query, "read-only"), `name="do"`, "do=", "checkbox")
			}
			for _, do := range []string{"replay", "replay-all", "discard", "discard-all", "correct", "pause", "resume", "outbox-retry", "outbox-discard", "outbox-cancel"} {
				form := "group=g&id=1&reason=r&do=" + do
				s.get(http.StatusForbidden, "?view=confirm&"+form)
				s.do(http.StatusForbidden, post(form), "read-only")
			}
			s.Want(`SELECT action FROM audit`)
		})
	}
}

func TestOnlyAPostFromThePageItselfWithAReasonActs(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	s.get(http.StatusOK, "?"+replayA1)
	s.get(http.StatusOK, "?view=confirm&"+replayA1, "Replay 1 event")
	s.do(http.StatusMethodNotAllowed, httptest.NewRequest(http.MethodPut, "/?"+replayA1, nil))
	s.do(http.StatusForbidden, post(replayA1, "Sec-Fetch-Site", "cross-site"))
	s.do(http.StatusForbidden, post(replayA1, "Sec-Fetch-Site", "same-site"))
	s.do(http.StatusForbidden, post(replayA1, "Origin", "https://other.example"))
	for _, do := range []string{"replay", "discard-all", "pause", "resume", "outbox-retry", "outbox-discard", "outbox-cancel"} {
		s.do(http.StatusBadRequest, post("group=g&id=1&reason=+&do="+do), "a reason is required", `name="reason"`)
	}
	s.do(http.StatusBadRequest, post("do=outbox-retry&reason=r"), "no row is selected")
	s.do(http.StatusBadRequest, post("do=discard&group=g&reason=r"), "no event is selected")
	s.do(http.StatusBadRequest, post("do=discard-all&reason=r"), "needs a group")
	s.do(http.StatusBadRequest, post("do=explode&group=g&id=a1&reason=r"), "no action")
	s.do(http.StatusBadRequest, post(replayA1+strings.Repeat("&id=x", 2000)), "too large")
	s.do(http.StatusBadRequest, post(replayA1+strings.Repeat("r", 5<<20)), "too large")
	s.Want(`SELECT action FROM audit`)

	s.do(http.StatusSeeOther, post(replayA1, "Sec-Fetch-Site", "same-origin"))
	s.get(http.StatusOK, s.send(replayA1+"+of+another"), "Nothing was replayed", "replay by on-call")
	s.Want(`SELECT actor || ' ' || action FROM audit`, "on-call replay")
}

func TestBadAddressesGetAPageThatSaysWhy(t *testing.T) {
	s := newSite(t, console.Config{})
	s.get(http.StatusNotFound, "?view=nope", "no view")
	s.get(http.StatusNotFound, "?view=letters&group=h", "unknown group")
	s.get(http.StatusNotFound, "?view=event&group=g&id=%00%ff", "has no event")
	s.get(http.StatusBadRequest, "?view=letters&state=gone", "want dead")
	s.get(http.StatusBadRequest, "?view=letters&since=soon", "want an age")
	s.get(http.StatusBadRequest, "?view=audit&before=x", "want a number")
	s.get(http.StatusBadRequest, "?view=outbox&state=gone", "want rejected")
	s.get(http.StatusBadRequest, "?view=outbox&state=scheduled&after=x", "cursor")
	s.get(http.StatusBadRequest, "?view=trace&q=a1&since=soon", "want an age", `value="a1"`)
	s.get(http.StatusBadRequest, "?view=group", "needs a group")
	s.get(http.StatusNotFound, "?view=group&group=h", "unknown group")
	s.get(http.StatusNotFound, "?db=other", "no database")
	s.get(http.StatusOK, "?view=letters&causes=999999999999&after=999999999999", "None is left")

	var err error
	s.page, err = console.New(s.Pool, console.Config{Schema: s.Schema + "_bare", Logger: testenv.Logger(t)})
	s.Must(err)
	s.get(http.StatusInternalServerError, "", "eventctl migrate")
	if _, err := console.New(nil, console.Config{}); err == nil {
		t.Error("a nil pool was accepted")
	}
}

type fixedBroker struct{ err error }

func (b *fixedBroker) EndOffsets(context.Context, []string) (map[string]map[int32]int64, error) {
	return map[string]map[int32]int64{"made": {0: 5000, 1: 321}}, b.err
}

func (b *fixedBroker) CommittedOffsets(context.Context, string, []string) (map[string]map[int32]int64, error) {
	return map[string]map[int32]int64{"made": {0: 1000}}, b.err
}

func TestTheOverviewShowsProblemsCausesAndLag(t *testing.T) {
	broker := &fixedBroker{}
	s := newSite(t, console.Config{Broker: broker})
	s.get(http.StatusOK, "", "group g has 1 dead letter", "no live replica", "out of stock", "4,321")
	broker.err = errors.New("no broker answered")
	s.get(http.StatusOK, "", "group g has 1 dead letter", "no broker answered")
}

func TestACauseLeadsToItsLettersPageByPage(t *testing.T) {
	s := newSite(t, console.Config{})
	want := s.KillMany("made", "e", 60, "no template for locale")
	next := matches(s.get(http.StatusOK, "?view=letters", ">60<"), `href="([^"]*)">no template for locale`)
	var got []string
	for pages := 0; len(next) > 0 && pages < 2; pages++ {
		body := s.get(http.StatusOK, next[0])
		got, next = append(got, matches(body, eventLink)...), matches(body, `rel="next" href="([^"]*)"`)
	}
	if !slices.Equal(got, want) || len(next) > 0 {
		t.Errorf("got %v, then %v", got, next)
	}
	for query, want := range map[string]string{
		"aggregate=a&state=all": "a1 a2", "type=other": "", "until=1h": "", "since=1h&aggregate=of-e7": "e7", "error=OUT+of": "a1",
		"since=7d&aggregate=a": "a1", "since=2020-01-31&until=2999-01-31+09:00:00&aggregate=a": "a1", "until=2020-01-31+09:00": "",
	} {
		if got := strings.Join(matches(s.get(http.StatusOK, "?view=letters&"+query), eventLink), " "); got != want {
			t.Errorf("%s: got %q, want %q", query, got, want)
		}
	}
}

func TestSearchFindsByEventOrCorrelationID(t *testing.T) {
	s := newSite(t, console.Config{})
	s.Deliver(admintest.Record("made", "b1", "b"))
	if got := matches(s.get(http.StatusOK, "?view=search&q=+request-a"), eventLink); !slices.Equal(got, []string{"a1", "a2"}) {
		t.Errorf("got %v", got)
	}
	s.get(http.StatusOK, "?view=search&q=b1", "handled")
	s.get(http.StatusOK, "?view=event&group=g&id=b1", "handled")
	s.get(http.StatusOK, "?view=search&q=nope", "No trace")
	s.get(http.StatusOK, "?view=event&group=g&id=a2", "waits for a1")
}

func TestWhatEventsAndPeopleWriteStaysText(t *testing.T) {
	const markup = `"'><img src=x>`
	s := newSite(t, console.Config{Operator: func(*http.Request) string { return markup }})
	r := admintest.Record("made", markup, markup, markup, markup)
	r.Value = []byte(`{"token":"secret-token","note":"</pre><img src=x>` + "\u202e\xff" + `"}`)
	s.Kill(r, "secret-token "+markup)
	id := url.QueryEscape(markup)
	s.do(http.StatusSeeOther, post("do=replay&group=g&id="+id+"&reason="+id))
	s.RunDue()
	for _, query := range []string{
		"", "?view=letters&type=" + id, "?view=letters&group=g", "?view=event&group=g&id=" + id, "?view=search&q=" + id, "?view=audit",
		"?view=confirm&do=discard&group=g&id=" + id, "?view=confirm&do=replay-all&group=g", "?view=group&group=g", "?view=trace&q=" + id,
		"?view=outbox&match=" + id, "?view=confirm&do=pause&group=g&handler=" + id, "?view=outcome&do=discard&group=g&count=1&id=" + id,
	} {
		body := s.get(http.StatusOK, query, "&lt;img")
		if strings.Contains(body, "<img") || strings.Contains(body, "secret") || strings.Contains(body, "\u202e") {
			t.Errorf("%s:\n%s", query, body)
		}
		for _, link := range matches(body, `(?:href|action)="([^"]*)"`) {
			if !strings.HasPrefix(link, "?") {
				t.Errorf("%s links to %s", query, link)
			}
		}
	}
}
