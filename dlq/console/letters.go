package console

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// filterFields select parked events.
var filterFields = []string{"group", "state", "type", "aggregate", "error", "cause", "match", "since", "until"}

// filter is an admin.Filter whose times are yet to be counted back.
type filter struct {
	admin.Filter
	period period
}

func (q query) filter() (f filter, err error) {
	f.Filter = admin.Filter{
		Group: q.Get("group"), State: cmp.Or(inboxdb.State(q.Get("state")), inboxdb.Dead), Type: q.text("type"),
		AggregateID: q.text("aggregate"), Error: q.text("error"), Cause: q.Get("cause"), Mention: q.text("match"),
	}
	if err := admin.CheckState(f.State); err != nil {
		return f, refusal{err, http.StatusBadRequest}
	}
	f.period, err = q.period()
	return f, err
}

func (f filter) in(ctx context.Context, d *database) (_ admin.Filter, err error) {
	f.Since, f.Until, err = f.period.resolve(ctx, d)
	return f.Filter, err
}

// letters is the list of parked events.
type letters struct {
	State  inboxdb.State
	States []inboxdb.State
	Groups []string
	// Cause is the text of the cause that the list is narrowed to.
	Cause string
	Total int64
	Parts []part[parked]
}

// Replays reports whether the listed events can be made due.
func (v *letters) Replays() bool { return v.State.Replayable() }

// parked is one database's share of letters.
type parked struct {
	listing[admin.Letter]
	Total  int64
	Causes listing[admin.Cause]
	// Fields select the same events for an action; none if they are of several groups.
	Fields []field
}

func (p *page) letters(ctx context.Context) error {
	f, err := p.Query.filter()
	v := &letters{State: f.State, States: admin.States, Cause: "one that no event has now"}
	p.Letters = v
	if f.State != inboxdb.Dead {
		p.Title = "Parked events"
	}
	if f.Group != "" {
		v.Groups = []string{f.Group} // the form shows its filter, even an unknown one
	}
	after, afterErr := p.Query.number("after")
	skip, skipErr := p.Query.number("causes")
	if err := cmp.Or(err, afterErr, skipErr); err != nil {
		return err
	}
	var mu sync.Mutex
	v.Parts, err = gather(ctx, p, func(ctx context.Context, d *database) (parked, error) {
		names, err := d.store.GroupNames(ctx)
		if err != nil {
			return parked{}, err
		}
		mu.Lock()
		v.Groups = slices.Compact(slices.Sorted(slices.Values(append(v.Groups, names...))))
		mu.Unlock()
		return p.parked(ctx, d, f, after, int(min(skip, 1e6)))
	})
	for _, part := range v.Parts {
		if v.Total += part.Value.Total; f.Cause != "" && len(part.Value.Causes.Rows) > 0 {
			v.Cause = part.Value.Causes.Rows[0].Text
		}
	}
	return err
}

func (p *page) parked(ctx context.Context, d *database, asked filter, after int64, skipCauses int) (v parked, err error) {
	f, err := asked.in(ctx, d)
	if err != nil {
		return v, err
	}
	byCause := f.State == inboxdb.Dead || f.State == inboxdb.Retrying || f.Cause != ""
	if f.Cause != "" || f.Error != "" {
		// Either takes a look at every error, which the statements below need not repeat.
		chosen, err := d.store.Choose(ctx, f)
		if err != nil {
			return v, err
		}
		f.Chosen = &chosen
		f.Cause = ""
		f.Error = ""
	}
	var reads errgroup.Group
	reads.Go(func() error {
		page := f
		page.AfterSeq = after
		page.Limit = p.listSize() + 1
		rows, err := d.store.List(ctx, page)
		v.listing = cut(rows, p.listSize(), func(last admin.Letter) string { return decimal(last.Seq) })
		return err
	})
	reads.Go(func() (err error) {
		if v.Total, err = d.store.Count(ctx, f); err == nil && byCause {
			v.Causes, err = causes(ctx, d, f, skipCauses)
		}
		return err
	})
	if err := reads.Wait(); err != nil || len(v.Rows) == 0 {
		return v, err
	}
	// An action is for one group, which need not be chosen where only one has such events.
	if f.Group == "" {
		f.Group = v.Rows[0].Group
		if own, err := d.store.Count(ctx, f); err != nil || own < v.Total {
			return v, err
		}
	}
	v.Fields = p.Query.set("db", d.Name, "group", f.Group).Fields(append([]string{"db"}, filterFields...)...)
	return v, nil
}

// causes returns the commonest causes after the first skip.
func causes(ctx context.Context, d *database, f admin.Filter, skip int) (listing[admin.Cause], error) {
	all, err := d.store.Causes(ctx, f, skip+previewSize+1)
	return cut(all[min(skip, len(all)):], previewSize, func(admin.Cause) string { return fmt.Sprint(skip + previewSize) }), err
}
