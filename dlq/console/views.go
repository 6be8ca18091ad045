package console

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/display"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	pageSize  = 50
	maxCauses = 10
	// maxShown bounds a payload, and maxIndented one that is laid out, which can grow a lot.
	maxShown    = 256 << 10
	maxIndented = 16 << 10

	overviewRefresh = 30
	pendingRefresh  = 2
)

type overview struct {
	admin.Status
	Problems []admin.Problem
	Causes   []admin.Cause
}

func (h *handler) overview(ctx context.Context, p *page) error {
	v := &overview{}
	p.Title, p.Tab, p.Refresh, p.Overview = "Overview", "overview", overviewRefresh, v
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		v.Status, err = h.store.Status(ctx, h.config.Broker)
		v.Problems = v.Status.Problems(admin.DefaultMaxAge)
		return err
	})
	group.Go(func() (err error) {
		v.Causes, err = h.store.Causes(ctx, admin.Filter{}, maxCauses)
		return err
	})
	return group.Wait()
}

type letters struct {
	Filter admin.Filter
	Fields []field
	Groups []string
	States []park.State
	Total  int64
	Causes []admin.Cause
	Rows   []admin.Letter
	// Next is the cursor of the next page; "" on the last.
	Next string
}

func (h *handler) letters(ctx context.Context, p *page) error {
	f, err := h.filter(ctx, p.Query)
	if err != nil {
		return err
	}
	after, err := p.Query.number("after")
	if err != nil {
		return err
	}
	v := &letters{Filter: f, States: states}
	p.Title, p.Tab, p.Letters = "Parked events", "letters", v
	if f.State == park.Dead {
		p.Title = "Dead letters"
	}
	var group errgroup.Group
	group.Go(func() (err error) {
		page := f
		page.AfterSeq, page.Limit = after, pageSize+1
		if v.Rows, err = h.store.List(ctx, page); len(v.Rows) > pageSize {
			v.Rows, v.Next = v.Rows[:pageSize], strconv.FormatInt(v.Rows[pageSize-1].Seq, 10)
		}
		return err
	})
	group.Go(func() (err error) {
		if v.Groups, err = h.store.GroupNames(ctx); err != nil {
			return err
		}
		if v.Total, err = h.store.Count(ctx, f); err != nil || f.State != park.Dead && f.State != park.Retrying {
			return err
		}
		v.Causes, err = h.store.Causes(ctx, f, maxCauses)
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	// An action is for one group, which need not be chosen where only one has such events.
	if f.Group == "" && len(v.Rows) > 0 {
		f.Group = v.Rows[0].Group
		if own, err := h.store.Count(ctx, f); err != nil || own != v.Total {
			return err
		}
	}
	if f.Group != "" {
		v.Fields = fieldsOf(f)
	}
	return nil
}

type event struct {
	admin.Detail
	Key, Value             string
	Headers                map[string]string
	Masked, Cut, Tombstone bool
}

func (h *handler) event(ctx context.Context, p *page) error {
	id := p.Query.Get("id")
	d, err := h.store.Show(ctx, p.Query.Get("group"), id)
	if errors.Is(err, admin.ErrNotFound) {
		// It may have been handled since the link was made.
		if h.find(ctx, p, id) == nil && !p.Found.Empty() {
			return nil
		}
	}
	if err != nil {
		return err
	}
	slices.Reverse(d.Failures)
	r, masked := d.Masked()
	v := &event{Detail: d, Key: string(r.Key), Headers: r.Headers, Masked: masked, Cut: len(r.Value) > maxShown, Tombstone: r.Value == nil}
	v.Value = retry.Clip(string(r.Value), maxShown)
	var indented bytes.Buffer
	if len(r.Value) <= maxIndented && json.Indent(&indented, r.Value, "", "  ") == nil && indented.Len() <= maxShown {
		v.Value = indented.String()
	}
	p.Title, p.Tab, p.Event = d.ID, "letters", v
	return nil
}

func (h *handler) search(ctx context.Context, p *page) error {
	return h.find(ctx, p, strings.TrimSpace(p.Query.Get("q")))
}

func (h *handler) find(ctx context.Context, p *page, id string) (err error) {
	p.Title, p.Found = id, &admin.Found{}
	if id == "" {
		p.Title = "Search"
		return nil
	}
	*p.Found, err = h.store.Find(ctx, id)
	return err
}

type audit struct {
	Rows []admin.AuditEntry
	Next string
	// Done says what the operator has just done.
	Done string
}

func (h *handler) audit(ctx context.Context, p *page) error {
	before, err := p.Query.number("before")
	if err != nil {
		return err
	}
	v := &audit{}
	p.Title, p.Tab, p.Audit = "Audit", "audit", v
	v.Rows, err = h.store.Audit(ctx, admin.AuditFilter{Group: p.Query.Get("group"), BeforeID: before, Limit: pageSize + 1})
	if len(v.Rows) > pageSize {
		v.Rows, v.Next = v.Rows[:pageSize], strconv.FormatInt(v.Rows[pageSize-1].ID, 10)
	}
	if verb, ok := verbs[p.Query.Get("done")]; ok {
		count, _ := p.Query.number("count")
		v.Done = display.Count(count, "event") + " " + verb.past + "."
		if kept, _ := p.Query.number("kept"); kept > 0 {
			v.Done += " Kafka may have no copy of " + display.Number(kept) + ", whose records are kept in the table discarded_records."
		}
		if slices.ContainsFunc(v.Rows, func(e admin.AuditEntry) bool { return e.Outcome == admin.Pending }) {
			p.Refresh = pendingRefresh
		}
	}
	return err
}
