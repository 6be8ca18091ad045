package console

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/payload"
)

var correctAction = action{
	verb: "Correct and replay", past: "corrected and replayed", noun: "event", runs: true, back: "letters", fields: []string{"group", "id", "revision"},
	warning: "The payload is replaced in this group only. The event runs again under the same id, and what waits behind it follows in order.",
	check:   checkCorrection, preview: previewCorrection, do: correct,
}

// UseCatalog makes the handler an admin.CatalogUser. It must be called before the first request.
func (h *handler) UseCatalog(c admin.Catalog) { h.catalog = c }

func checkCorrection(form query) error {
	if len(form["id"]) != 1 {
		return refusef(http.StatusBadRequest, "a correction is of one event")
	}
	_, err := form.number("revision")
	return cmp.Or(needsGroup(form), err)
}

func previewCorrection(ctx context.Context, p *page, d *database) error {
	e, err := d.store.Show(ctx, p.Query.Get("group"), p.Query.Get("id"))
	if err != nil {
		return err
	}
	if e.State != inboxdb.Dead {
		return refusef(http.StatusConflict, "only a dead letter can be corrected, and event %s is %s", e.ID, e.State)
	}
	record, masked := e.Masked()
	text, ok := editable(record.Value)
	if !ok {
		return refusef(http.StatusUnprocessableEntity, "this payload is too large to edit here, or is not text: use eventctl dlq replay --data")
	}
	if masked {
		p.Confirm.Cautions = []string{"Tokens are masked. A field that you leave as it is keeps its token."}
	}
	p.Confirm.Letters.Rows = []admin.Letter{e.Letter}
	p.Query = p.Query.set("payload", text, "revision", decimal(e.Revision))
	return nil
}

func correct(ctx context.Context, p *page, d *database, request admin.Action) (query, error) {
	revision, _ := p.Query.number("revision") // checked
	err := once(ctx, d, request, func() error {
		e, err := d.store.Show(ctx, request.Group, p.Query.Get("id"))
		if err != nil {
			return err
		}
		data := edited(e, p.Query.Get("payload"))
		_, err = d.store.Correct(ctx, request, admin.Correction{ID: e.ID, Data: data, Revision: &revision, Catalog: p.catalog})
		return err
	})
	switch {
	case errors.Is(err, admin.ErrPayload):
		err = refusal{err, http.StatusBadRequest}
	case errors.Is(err, admin.ErrConflict), errors.Is(err, admin.ErrNotDead):
		err = refusal{err, http.StatusConflict}
	}
	return p.outcomeOf(request, 1, nil), err
}

// editable returns a payload as text that a browser shows faithfully, and sends back unchanged.
func editable(value []byte) (text string, ok bool) {
	if len(value) > maxShown || !utf8.Valid(value) {
		return "", false
	}
	hidden := func(r rune) bool { return display.Hidden(r) && r != '\n' && r != '\t' }
	var compact bytes.Buffer
	if json.Compact(&compact, value) != nil {
		return string(value), !bytes.ContainsFunc(value, hidden)
	}
	// What is hidden in compact JSON is within a string, where an escape means the same.
	var escaped bytes.Buffer
	for _, r := range compact.String() {
		if hidden(r) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return layOut(escaped.Bytes()), true
}

// edited turns what the operator has typed into a payload.
func edited(e admin.Detail, text string) []byte {
	data := compacted(strings.ReplaceAll(text, "\r\n", "\n")) // a form ends its lines so
	record, masked := e.Masked()
	if !masked {
		return data
	}
	shown, _ := editable(record.Value)
	return unmask(data, compacted(shown), e.Record.Value)
}

// compacted leaves alone what is not JSON.
func compacted(text string) []byte {
	var compact bytes.Buffer
	if json.Compact(&compact, []byte(text)) != nil {
		return []byte(text)
	}
	return compact.Bytes()
}

// unmask gives each field that is still as it was shown its stored value, and so its tokens.
func unmask(typed, shown, stored []byte) []byte {
	if bytes.Equal(typed, shown) {
		return stored
	}
	members, err := payload.Members(typed)
	if err != nil {
		return typed
	}
	// The others have no members unless they are objects too.
	shownMembers, _ := payload.Members(shown)
	storedMembers, _ := payload.Members(stored)
	fields := make([][]byte, len(members))
	for i, m := range members {
		value := m.Value
		at := slices.IndexFunc(shownMembers, func(other payload.Member) bool { return other.Name == m.Name })
		if at >= 0 && len(storedMembers) == len(shownMembers) {
			value = unmask(value, shownMembers[at].Value, storedMembers[at].Value)
		}
		name, _ := json.Marshal(m.Name) // a string cannot fail
		fields[i] = fmt.Appendf(nil, "%s:%s", name, value)
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(fields, []byte(",")))
}
