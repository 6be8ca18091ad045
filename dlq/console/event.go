package console

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	// maxShown bounds a payload, and maxIndented one that is laid out, which can grow a lot.
	maxShown    = 256 << 10
	maxIndented = 16 << 10
	// fullList is the length at which admin cuts the lists of a Detail and a Found.
	fullList = 100
)

// event is one parked event.
type event struct {
	admin.Detail
	Key, Value              string
	Headers                 map[string]string
	Masked, Cut, Tombstone  bool
	MoreBehind, MoreHistory bool
	// Replay are the hidden fields of its form, which is a confirmation of its own.
	Replay []field
}

func (p *page) event(ctx context.Context) error {
	id := p.Query.Get("id")
	if err := needsGroup(p.Query); err != nil {
		return err
	}
	v, err := single(ctx, p, func(ctx context.Context, d *database) (*event, error) {
		return readEvent(ctx, d, p.Query.Get("group"), id)
	})
	if errors.Is(err, admin.ErrNotFound) && id != "" {
		// It may have been handled since the link was made.
		if other := *p; other.find(ctx, id) == nil && len(other.Found.Parts) > 0 {
			*p = other
			return nil
		}
	}
	if err != nil {
		return err
	}
	p.Title = v.ID
	p.Event = v
	return nil
}

func readEvent(ctx context.Context, db *database, group, id string) (*event, error) {
	// It is chosen before it is read, so that its form does nothing after an action that the page does not show.
	chosen, err := db.store.Choose(ctx, admin.Filter{Group: group, State: admin.AnyState, IDs: []string{id}})
	if err != nil {
		return nil, err
	}
	d, err := db.store.Show(ctx, group, id)
	if err != nil {
		return nil, err
	}
	slices.Reverse(d.Failures)
	r, masked := d.Masked()
	form := query{}.set("db", db.Name, "group", group, "id", id, "do", "replay", "chosen", chosen.String(), "action", admin.NewActionID())
	return &event{
		Detail: d, Key: string(r.Key), Value: retry.Clip(layOut(r.Value), maxShown), Headers: r.Headers,
		Masked: masked, Cut: len(r.Value) > maxShown, Tombstone: r.Value == nil,
		MoreBehind: len(d.Behind) == admin.MaxBehind, MoreHistory: len(d.History) == fullList,
		Replay: form.Fields("db", "group", "id", "do", "chosen", "action"),
	}, nil
}

// layOut indents a payload, if that is JSON and small.
func layOut(value []byte) string {
	var indented bytes.Buffer
	if len(value) <= maxIndented && json.Indent(&indented, value, "", "  ") == nil && indented.Len() <= maxShown {
		return indented.String()
	}
	return string(value)
}
