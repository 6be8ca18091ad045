package console_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/dlq/console"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
)

const corrections = `SELECT convert_from(value_after, 'UTF8') FROM corrections ORDER BY audit_id`

// typed is what a browser sends of a page's text area, with one text replaced.
func typed(body, old, replacement string) string {
	text := matches(body, `(?s)<textarea[^>]*>\n(.*)</textarea>`)[0]
	return strings.ReplaceAll(strings.Replace(text, old, replacement, 1), "\n", "\r\n")
}

func TestADeadLetterIsCorrectedFromItsPage(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	s.Fix()
	s.Run(nil)
	form := s.follow(s.get(http.StatusOK, "?view=event&group=g&id=a1"), "Correct…", "Correct and replay 1 event")
	s.do(http.StatusBadRequest, post(formOf(form, "reason", "a typo", "payload", `{"n": 2`)), "the payload is refused", "{&#34;n&#34;: 2</textarea>", `value="a typo"`)

	for range 2 {
		outcome := s.submit(form, "reason", "a typo", "payload", typed(form, "1", "2"))
		s.AwaitEffects(2)
		s.get(http.StatusOK, outcome, "1 event corrected and replayed", "1 handled", "a typo")
	}
	s.WantEffects("a1", "a2")
	s.Want(corrections, `{"n":2}`)
}

func TestACorrectionDoesNotOverwriteAColleagues(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	s.Run(nil)
	const address = "?view=confirm&do=correct&group=g&id=a1"
	stale := s.get(http.StatusOK, address)
	_, err := s.Store.Correct(t.Context(), colleague, admin.Correction{ID: "a1", Data: []byte(`{"n":5}`)})
	s.Must(err)
	s.AwaitIdle()

	s.do(http.StatusConflict, post(formOf(stale, "reason", "r", "payload", `{"n":2}`)), "corrected meanwhile, by bob")
	fresh := s.get(http.StatusOK, address)
	s.submit(fresh, "reason", "r", "payload", typed(fresh, "5", "6"))
	s.Want(corrections, `{"n":5}`, `{"n":6}`)
	s.get(http.StatusConflict, "?view=confirm&do=correct&group=g&id=a2", "only a dead letter")
}

func TestACorrectionKeepsWhatThePageMasksOrEscapes(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	r := admintest.Record("made", "t1", "t")
	r.Value = []byte(`{"device":{"token":"secret-token","os":"harmony"},"note":"` + "\u202e" + `secret-token","big":12345678901234567890}`)
	s.Kill(r, "unknown os")
	form := s.get(http.StatusOK, "?view=confirm&do=correct&group=g&id=t1", "Tokens are masked")
	s.lacks(form, "secret", "\u202e")
	s.do(http.StatusBadRequest, post(formOf(form, "reason", "r", "payload", typed(form, "note", "remark"))), "where a token was masked")
	s.submit(form, "reason", "r", "payload", typed(form, "harmony", "android"))
	s.Want(corrections, strings.Replace(string(r.Value), "harmony", "android", 1))

	r = admintest.Record("made", "binary", "b")
	r.Value = []byte{0xff}
	s.Kill(r, "unreadable")
	s.get(http.StatusUnprocessableEntity, "?view=confirm&do=correct&group=g&id=binary", "eventctl dlq replay --data")
}
