package console

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/display"
)

const maxForm = 64 << 10

type verb struct {
	do          admin.Verb
	title, past string
}

var verbs = map[string]verb{
	"replay":  {admin.Replay, "Replay", "replayed"},
	"discard": {admin.Discard, "Discard", "discarded"},
}

// request is an action on the events with the ids or, if all is set, on those of the filter.
type request struct {
	verb
	name   string
	all    bool
	ids    []string
	filter admin.Filter
}

// read takes a request from a form, whose field "do" is a verb, or a verb and "-all".
func (h *handler) read(ctx context.Context, p *page, form query) (r request, err error) {
	r.ids = form["id"]
	r.name, r.all = strings.CutSuffix(form.Get("do"), "-all")
	r.verb = verbs[r.name]
	switch {
	case p.Operator == "":
		return r, refusef(http.StatusForbidden, "this page is read-only")
	case r.title == "":
		return r, refusef(http.StatusBadRequest, "there is no action %q", form.Get("do"))
	case form.Get("group") == "":
		return r, refusef(http.StatusBadRequest, "an action needs a group")
	case !r.all && len(r.ids) == 0:
		return r, refusef(http.StatusBadRequest, "no event is selected")
	}
	r.filter, err = h.filter(ctx, form)
	return r, err
}

// confirmation is the page between choosing events and acting on them.
type confirmation struct {
	Do, Verb, Group string
	Discard         bool
	Count           int64
	IDs             []string
	Causes          []admin.Cause
	Fields          []field
}

func (h *handler) confirm(ctx context.Context, p *page) error {
	r, err := h.read(ctx, p, p.Query)
	if err != nil {
		return err
	}
	v := &confirmation{Do: p.Query.Get("do"), Verb: r.title, Group: r.filter.Group, Discard: r.name == "discard"}
	if r.all {
		// The action takes what is counted here, and nothing that dies while the operator types.
		if r.filter, err = h.store.Freeze(ctx, r.filter); err != nil {
			return err
		}
		if v.Count, err = h.store.Count(ctx, r.filter); err != nil {
			return err
		}
		v.Causes, err = h.store.Causes(ctx, r.filter, maxCauses)
	} else {
		v.IDs, v.Count = r.ids, int64(len(r.ids))
	}
	v.Fields = fieldsOf(r.filter)
	p.Title, p.Tab, p.Confirm = r.title+" "+display.Count(v.Count, "event"), "letters", v
	return err
}

// act carries out a POST, and returns where to go next if all went well.
func (h *handler) act(w http.ResponseWriter, post *http.Request, p *page) (next string, err error) {
	if err := h.origin.Check(post); err != nil {
		return "", refusal{err, http.StatusForbidden}
	}
	post.Body = http.MaxBytesReader(w, post.Body, maxForm)
	if err := post.ParseForm(); err != nil {
		return "", refusef(http.StatusBadRequest, "reading the form: %w", err)
	}
	ctx := post.Context()
	r, err := h.read(ctx, p, query(post.PostForm))
	if err != nil {
		return "", err
	}
	action := admin.Action{Group: r.filter.Group, Actor: p.Operator, Reason: post.PostForm.Get("reason")}
	if err := action.Validate(); err != nil {
		return "", refusal{err, http.StatusBadRequest}
	}
	var done, kept int
	note := func(result admin.Result) {
		switch {
		case result.Refused != nil && len(p.Errors) < pageSize:
			p.Errors = append(p.Errors, result.Refused.Error())
		case result.Kept:
			done, kept = done+1, kept+1
		case result.Refused == nil:
			done++
		}
	}
	if r.all {
		err = h.store.ApplyAll(ctx, r.do, action, r.filter, note)
	} else {
		var results []admin.Result
		results, err = h.store.Apply(ctx, r.do, action, r.ids)
		for _, result := range results {
			note(result)
		}
	}
	switch summary := display.Count(done, "event") + " " + r.past; {
	case err != nil:
		return "", fmt.Errorf("%s, then: %w", summary, err)
	case len(p.Errors) > 0:
		return "", refusef(http.StatusConflict, "%s", summary)
	}
	return query{}.With("view", "audit", "group", action.Group, "done", r.name, "count", strconv.Itoa(done), "kept", strconv.Itoa(kept)), nil
}
