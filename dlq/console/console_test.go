package console_test

import (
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
	return s.do(status, httptest.NewRequest(http.MethodGet, "/"+query, nil), parts...)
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
			for _, query := range []string{"?view=letters&group=g", "?view=event&group=g&id=a1"} {
				if body := s.get(http.StatusOK, query, "read-only", "out of stock"); strings.Contains(body, "Replay") || strings.Contains(body, "Discard") {
					t.Errorf("%s offers an action", query)
				}
			}
			s.get(http.StatusForbidden, "?view=confirm&"+replayA1)
			s.do(http.StatusForbidden, post(replayA1), "read-only")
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
	s.do(http.StatusBadRequest, post("do=replay&group=g&id=a1&reason=+"), "a reason is required")
	s.do(http.StatusBadRequest, post("do=discard&group=g&reason=r"), "no event is selected")
	s.do(http.StatusBadRequest, post("do=discard-all&reason=r"), "needs a group")
	s.do(http.StatusBadRequest, post("do=explode&group=g&id=a1&reason=r"), "no action")
	s.do(http.StatusBadRequest, post(replayA1+strings.Repeat("&id=x", 20_000)), "too large")
	s.Want(`SELECT action FROM audit`)

	s.do(http.StatusSeeOther, post(replayA1, "Sec-Fetch-Site", "same-origin"))
	s.do(http.StatusConflict, post(replayA1), "already being replayed")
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
	next := matches(s.get(http.StatusOK, "?view=letters", ">60<"), `href="([^"]*)">no template for locale …`)
	var got []string
	for pages := 0; len(next) > 0 && pages < 2; pages++ {
		body := s.get(http.StatusOK, next[0])
		got, next = append(got, matches(body, eventLink)...), matches(body, `rel="next" href="([^"]*)"`)
	}
	if !slices.Equal(got, want) || len(next) > 0 {
		t.Errorf("got %v, then %v", got, next)
	}
	for query, want := range map[string]string{"aggregate=a&state=all": "a1 a2", "type=other": "", "until=1h": "", "since=1h&aggregate=of-e7": "e7"} {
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

func TestDiscardAllTakesOnlyWhatWasConfirmed(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	body := s.get(http.StatusOK, "?view=confirm&do=discard-all&group=g", "Discard 1 event", "cannot be undone")
	s.KillMany("made", "later", 1, "out of stock")
	form := url.Values{"do": {"discard-all"}, "reason": {"r"}}
	values := matches(body, `type="hidden" name="\w+" value="([^"]*)"`)
	for i, name := range matches(body, `type="hidden" name="(\w+)"`) {
		form.Set(name, values[i])
	}
	s.do(http.StatusSeeOther, post(form.Encode()))
	s.Want(`SELECT event_id FROM dead_letters`, "later0")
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
		"?view=confirm&do=discard&group=g&id=" + id, "?view=confirm&do=replay-all&group=g",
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
