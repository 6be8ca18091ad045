package console

import (
	"cmp"
	"context"
	"net/http"
	"regexp"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
)

const (
	// maxForm has room for the exact list of a million events.
	maxForm = 4 << 20
	// maxIDs bounds those that are named one by one.
	maxIDs = 1000
)

// actionID matches the field "action", which names one confirmation, and so all that is done by it.
var actionID = regexp.MustCompile(`^[A-Za-z0-9]{16,64}$`)

// action is something that an operator can do. Each is confirmed on a page that asks for a reason.
type action struct {
	verb, past string
	// noun is what it counts; "" if it counts nothing.
	noun    string
	warning string
	danger  bool
	// runs says that its events go on to run, and so get their outcomes later.
	runs bool
	// back is the view that its confirmation returns to.
	back string
	// fields are what its confirmation passes on.
	fields []string
	// check says what the form lacks.
	check func(form query) error
	// preview fills in the confirmation.
	preview func(context.Context, *page, *database) error
	// do returns the page to go to. It changes nothing more if the form is sent again.
	do func(context.Context, *page, *database, admin.Action) (query, error)
	// fate says why it does nothing with an event.
	fate func(ctx context.Context, s *admin.Store, group, id string) (string, error)
}

// actions go by the form's field "do", which is the audit's name with a hyphen for a space.
// Replay and discard take the suffix "-all" for a whole list.
var actions = map[string]*action{
	"replay":         &replayAction,
	"replay-all":     &replayAction,
	"discard":        &discardAction,
	"discard-all":    &discardAction,
	"correct":        &correctAction,
	"pause":          &pauseAction,
	"resume":         &resumeAction,
	"outbox-retry":   &outboxRetryAction,
	"outbox-discard": &outboxDiscardAction,
	"outbox-cancel":  &outboxCancelAction,
}

// confirmation is the page between choosing and acting.
type confirmation struct {
	action *action

	Warning, Cancel string
	Danger          bool
	// Fields are hidden in the form.
	Fields []field
	// Empty says that there is nothing to act on.
	Empty bool
	// Outcome is a link to what it did, if it has been confirmed already.
	Outcome string
	// Cautions are about this case, where Warning is about the action.
	Cautions []string
	// Timed asks how long the action lasts, and Edits for a payload.
	Timed, Edits bool

	Filters []field
	Causes  listing[admin.Cause]
	Letters listing[admin.Letter]
	Outbox  *outboxRows
}

// begin reads the action of the page's query, and makes the page its confirmation.
func (p *page) begin() (*action, error) {
	do, id := p.Query.Get("do"), p.Query.Get("action")
	a := actions[do]
	switch {
	case p.Operator == "":
		return nil, refusef(http.StatusForbidden, "this page is read-only")
	case a == nil:
		return nil, refusef(http.StatusBadRequest, "there is no action %q", do)
	case id != "" && !actionID.MatchString(id):
		return nil, refusef(http.StatusBadRequest, "the action's id is damaged: begin again")
	}
	p.template = "confirm.html"
	p.Tab = a.back
	p.Confirm = &confirmation{
		action: a, Warning: a.warning, Danger: a.danger, Timed: do == "pause", Edits: do == "correct",
		Cancel: p.Query.only(append([]string{"db", "service"}, filterFields...)...).With("view", a.back),
	}
	p.describe()
	err := a.check(p.Query)
	p.Confirm.Empty = err != nil
	return a, err
}

// describe takes the confirmation's title and hidden fields from the query alone, so that
// the form can be drawn again after any failure, with the same events chosen.
func (p *page) describe() {
	a := p.Confirm.action
	p.Confirm.Fields = p.Query.Fields(append([]string{"db", "do", "action", "count"}, a.fields...)...)
	handler := cmp.Or(p.Query.Get("handler"), "the whole group")
	count, _ := p.Query.number("count")
	switch count = cmp.Or(count, int64(len(p.Query["id"]))); {
	case p.Query.Get("replaces") != "":
		p.Title = "Replace the pause of " + handler
	case a.noun == "":
		p.Title = a.verb + " " + handler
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
	if p.Query.Get("action") == "" {
		// With its id in its address, Back leads to this confirmation, and not to a new one of other events.
		p.location = p.Query.With("action", admin.NewActionID())
		return nil
	}
	err = p.preview(ctx, a)
	p.Confirm.Empty = p.Confirm.Empty || err != nil
	p.describe()
	return err
}

func (p *page) preview(ctx context.Context, a *action) error {
	d, err := p.target(ctx)
	if err != nil {
		return err
	}
	taken, err := d.store.Taken(ctx, p.Query.Get("action"))
	if err != nil {
		return err
	}
	if taken {
		p.Confirm.Outcome = p.Query.only("db", "action").With("view", "outcome")
		return nil
	}
	return a.preview(ctx, p, d)
}

// act carries out a POST, and says where to go next.
func (p *page) act(w http.ResponseWriter, post *http.Request) error {
	if err := checkOrigin(post); err != nil {
		return err
	}
	post.Body = http.MaxBytesReader(w, post.Body, maxForm)
	if err := post.ParseForm(); err != nil {
		return refusef(http.StatusBadRequest, "reading the form: %w", err)
	}
	p.Query = query(post.PostForm)
	if err := p.narrow(); err != nil {
		return err
	}
	a, err := p.begin()
	if err != nil {
		return err
	}
	request := admin.Action{
		ID: cmp.Or(p.Query.Get("action"), admin.NewActionID()), Group: p.Query.Get("group"), Actor: p.Operator, Reason: p.Query.Get("reason"),
	}
	if err := admin.CheckReason(request.Reason); err != nil {
		return refusal{err, http.StatusBadRequest}
	}
	// What was confirmed is done in full, also if the tab is closed, a second click
	// replaces the request, or a proxy tires of waiting. Each step has a time limit.
	ctx := context.WithoutCancel(post.Context())
	d, err := p.target(ctx)
	if err != nil {
		return err
	}
	next, err := a.do(ctx, p, d, request)
	if err == nil {
		p.location = next.With("db", d.Name)
	}
	return err
}

// once is for an action of one transaction, which is skipped if its form has been sent before.
func once(ctx context.Context, d *database, request admin.Action, do func() error) error {
	if taken, err := d.store.Taken(ctx, request.ID); taken || err != nil {
		return err
	}
	err := do()
	if err == nil {
		return nil
	}
	// Of two clicks at once, the second is refused for what the first has just done.
	if taken, _ := d.store.Taken(ctx, request.ID); taken {
		return nil
	}
	return err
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
