package console

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
)

const (
	// maxForm has room for the exact list of a million events.
	maxForm = 4 << 20
	// maxIDs bounds those that are named one by one.
	maxIDs = 1000
)

// action is something that an operator can do. Each is confirmed on a page that asks for a reason.
type action struct {
	verb, past string
	// noun is what it counts; "" if it counts nothing.
	noun    string
	warning string
	danger  bool
	// back is the view that its confirmation returns to.
	back string
	// fields are what its confirmation passes on.
	fields []string
	// check says what the form lacks.
	check func(form query) error
	// preview fills in the confirmation.
	preview func(context.Context, *page, *database) error
	// do returns the page to go to.
	do func(context.Context, *page, *database, admin.Action) (query, error)
}

// actions go by the form's field "do". Replay and discard take the suffix "-all" for a whole list.
var actions = map[string]*action{
	"replay":         &replayAction,
	"replay-all":     &replayAction,
	"discard":        &discardAction,
	"discard-all":    &discardAction,
	"pause":          &pauseAction,
	"resume":         &resumeAction,
	"outbox-retry":   &outboxRetryAction,
	"outbox-discard": &outboxDiscardAction,
	"outbox-cancel":  &outboxCancelAction,
}

// confirmation is the page between choosing and acting.
type confirmation struct {
	Warning, Cancel string
	Danger          bool
	// Fields are hidden in the form.
	Fields []field
	// Empty says that there is nothing to act on.
	Empty bool
	// Cautions are about this case, where Warning is about the action.
	Cautions []string
	// Timed asks how long the action lasts.
	Timed bool

	Filters []field
	Causes  listing[admin.Cause]
	Letters listing[admin.Letter]
	Outbox  *outboxRows
}

// begin reads the action of the page's query, and makes the page its confirmation.
func (p *page) begin() (*action, error) {
	a := actions[p.Query.Get("do")]
	switch {
	case p.Operator == "":
		return nil, refusef(http.StatusForbidden, "this page is read-only")
	case a == nil:
		return nil, refusef(http.StatusBadRequest, "there is no action %q", p.Query.Get("do"))
	}
	p.template = "confirm.html"
	p.Tab = a.back
	p.Confirm = &confirmation{
		Warning: a.warning, Danger: a.danger, Timed: p.Query.Get("do") == "pause",
		Cancel: p.Query.only(append([]string{"db", "service"}, filterFields...)...).With("view", a.back),
	}
	p.describe(a)
	err := a.check(p.Query)
	p.Confirm.Empty = err != nil
	return a, err
}

// describe takes the confirmation's title and hidden fields from the query alone, so that
// the form can be drawn again after any failure, with the same events chosen.
func (p *page) describe(a *action) {
	p.Confirm.Fields = p.Query.Fields(append([]string{"db", "do", "count"}, a.fields...)...)
	count, _ := p.Query.number("count")
	switch count = cmp.Or(count, int64(len(p.Query["id"]))); {
	case a.noun == "":
		p.Title = a.verb + " " + cmp.Or(p.Query.Get("handler"), "the whole group")
	case count == 0:
		p.Title = a.verb + " " + a.noun + "s"
	default:
		p.Title = a.verb + " " + display.Count(count, a.noun)
	}
}

func (p *page) confirm(ctx context.Context) error {
	a, err := p.begin()
	if err != nil {
		return err
	}
	d, err := p.target(ctx)
	if err == nil {
		err = a.preview(ctx, p, d)
	}
	p.Confirm.Empty = p.Confirm.Empty || err != nil
	p.describe(a)
	return err
}

// act carries out a POST, and returns where to go next.
func (p *page) act(w http.ResponseWriter, post *http.Request) (query, error) {
	if err := checkOrigin(post); err != nil {
		return nil, err
	}
	post.Body = http.MaxBytesReader(w, post.Body, maxForm)
	if err := post.ParseForm(); err != nil {
		return nil, refusef(http.StatusBadRequest, "reading the form: %w", err)
	}
	p.Query = query(post.PostForm)
	if err := p.narrow(); err != nil {
		return nil, err
	}
	a, err := p.begin()
	if err != nil {
		return nil, err
	}
	request := admin.Action{Group: p.Query.Get("group"), Actor: p.Operator, Reason: p.Query.Get("reason")}
	if err := admin.CheckReason(request.Reason); err != nil {
		return nil, refusal{err, http.StatusBadRequest}
	}
	// What was confirmed is done in full, also if the tab is closed, a second click
	// replaces the request, or a proxy tires of waiting. Each step has a time limit.
	ctx := context.WithoutCancel(post.Context())
	d, err := p.target(ctx)
	if err != nil {
		return nil, err
	}
	next, err := a.do(ctx, p, d, request)
	return next.set("db", d.Name, "done", strings.TrimSuffix(p.Query.Get("do"), "-all")), err
}

// Done says what the operator has just done; "" if nothing.
func (p *page) Done() string {
	a := actions[p.Query.Get("done")]
	count, _ := p.Query.number("count")
	switch {
	case a == nil:
		return ""
	case a.noun == "":
		return a.past + "."
	case count == 0:
		return "Nothing was left to " + strings.ToLower(a.verb) + "."
	}
	text := display.Count(count, a.noun) + " " + a.past + "."
	if left, _ := p.Query.number("left"); left > 0 {
		text += " Left alone, being under way or changed since the count: " + display.Number(left) + "."
	}
	if sent, _ := p.Query.number("sent"); sent > 0 {
		text += " An earlier send of " + display.Number(sent) + " may have arrived."
	}
	if kept, _ := p.Query.number("kept"); kept > 0 {
		text += " Kafka may have no copy of " + display.Number(kept) + ", whose records are kept in the table discarded_records."
	}
	return text
}

func needsGroup(form query) error {
	if form.Get("group") == "" {
		return refusef(http.StatusBadRequest, "this needs a group")
	}
	return nil
}

func checkSelection(form query, noun string) error {
	switch ids := len(form["id"]); {
	case ids == 0:
		return refusef(http.StatusBadRequest, "no %s is selected", noun)
	case ids > maxIDs:
		return refusef(http.StatusBadRequest, "the selection is too large: %s, want at most %d", display.Count(ids, noun), maxIDs)
	}
	return nil
}
