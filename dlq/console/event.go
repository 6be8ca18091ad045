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
}

func (p *page) event(ctx context.Context) error {
	id := p.Query.Get("id")
	d, err := single(ctx, p, func(ctx context.Context, d *database) (admin.Detail, error) {
		return d.store.Show(ctx, p.Query.Get("group"), id)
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
	slices.Reverse(d.Failures)
	r, masked := d.Masked()
	v := &event{
		Detail: d, Key: string(r.Key), Value: retry.Clip(string(r.Value), maxShown), Headers: r.Headers,
		Masked: masked, Cut: len(r.Value) > maxShown, Tombstone: r.Value == nil,
		MoreBehind: len(d.Behind) == admin.MaxBehind, MoreHistory: len(d.History) == fullList,
	}
	var indented bytes.Buffer
	if len(r.Value) <= maxIndented && json.Indent(&indented, r.Value, "", "  ") == nil && indented.Len() <= maxShown {
		v.Value = indented.String()
	}
	p.Title = d.ID
	p.Event = v
	return nil
}

// found is where an id is known.
type found struct {
	ID string
	// Parts are the databases that know it.
	Parts []part[admin.Found]
}

// Full is the length of a list that may go on.
func (*found) Full() int { return fullList }

func (p *page) search(ctx context.Context) error {
	id := p.Query.text("q")
	if id == "" {
		return nil
	}
	return p.find(ctx, id)
}

func (p *page) find(ctx context.Context, id string) error {
	p.Title = id
	p.template = "found.html"
	p.Notices = nil
	parts, err := gather(ctx, p, func(ctx context.Context, d *database) (admin.Found, error) { return d.store.Find(ctx, id) })
	p.Found = &found{id, slices.DeleteFunc(parts, func(in part[admin.Found]) bool { return in.Value.Empty() })}
	return err
}
