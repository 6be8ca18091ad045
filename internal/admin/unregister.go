package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// Selection picks a group's handlers: those of a Type, in one version if Major is
// set; the raw handler of RawTopic; or, with neither, all.
type Selection struct {
	Type     string
	Major    *int
	RawTopic string
}

func (sel Selection) picks(h Handler) bool {
	switch {
	case sel.RawTopic != "":
		return h.Key == route.Raw(sel.RawTopic)
	case sel.Type != "":
		return h.Type == sel.Type && (sel.Major == nil || h.Major == *sel.Major)
	}
	return true
}

// Unregistered is what Unregister did, or would do.
type Unregistered struct {
	Handlers []Handler
	// Discarded counts stored events that nothing can run any more, and Kept those of
	// them whose records are in discarded_records.
	Discarded, Kept int64
	// Rerouted counts stored events left for a consumer to decide, since the group
	// still handles their type in another version, or their topic raw.
	Rerouted int64
	// Released counts events that waited for a predecessor that had not arrived.
	Released int64
}

// Unregister removes handlers, and then leaves no stored event waiting for them. It
// refuses while a live replica has one, since that would register it again. If it is
// interrupted, the same call finishes the work. Claims stay.
func (s *Store) Unregister(ctx context.Context, a Action, sel Selection, dryRun bool) (Unregistered, error) {
	if err := a.Validate(); err != nil {
		return Unregistered{}, err
	}
	handlers, err := s.Handlers(ctx, a.Group)
	if err != nil {
		return Unregistered{}, err
	}
	var (
		u         Unregistered
		remaining []Handler
	)
	for _, h := range handlers {
		switch {
		case !sel.picks(h):
			remaining = append(remaining, h)
		case len(h.Hosts) > 0:
			return Unregistered{}, fmt.Errorf("a live replica on %s handles %s, and would register it again: stop it first, and allow %s after a kill",
				strings.Join(slices.Compact(h.Hosts), ", "), h.Name(), inboxdb.LeaseTime)
		default:
			u.Handlers = append(u.Handlers, h)
		}
	}

	if dryRun {
		err = s.previewUnregister(ctx, a, sel, remaining, &u)
	} else {
		err = s.unregister(ctx, a, sel, &u)
	}
	if err == nil && len(u.Handlers) == 0 && u.Discarded+u.Rerouted == 0 {
		err = inboxdb.NotFoundf("group %s has no such handler", a.Group)
	}
	return u, err
}

func (s *Store) previewUnregister(ctx context.Context, a Action, sel Selection, remaining []Handler, u *Unregistered) error {
	doomed, rerouted, err := s.orphans(ctx, a.Group, sel, remaining)
	if err != nil {
		return err
	}
	u.Discarded, u.Rerouted = int64(len(doomed)), int64(len(rerouted))
	u.Released, err = s.CountSelected(ctx, inboxdb.Selection{Group: a.Group, Awaiting: true})
	return err
}

func (s *Store) unregister(ctx context.Context, a Action, sel Selection, u *Unregistered) error {
	if len(u.Handlers) > 0 {
		if err := s.operator.Unregister(ctx, a, u.Handlers); err != nil {
			return err
		}
	}
	if err := s.releaseOrphans(ctx, a, sel, u); err != nil {
		return fmt.Errorf("the handlers are removed, but not all their parked events; run this again: %w", err)
	}
	return nil
}

func (s *Store) releaseOrphans(ctx context.Context, a Action, sel Selection, u *Unregistered) error {
	// The table decides what is registered, in case a replica has just started.
	remaining, err := s.Handlers(ctx, a.Group)
	if err != nil {
		return err
	}
	doomed, rerouted, err := s.orphans(ctx, a.Group, sel, remaining)
	if err != nil {
		return err
	}
	err = inPages(ctx, s.operator.Discard, a, doomed, inboxdb.Selection{}, func(c inboxdb.Change) {
		u.Discarded++
		if c.Kept {
			u.Kept++
		}
	})
	if err != nil {
		return err
	}
	if err := inPages(ctx, s.operator.Reroute, a, rerouted, inboxdb.Selection{}, func(inboxdb.Change) { u.Rerouted++ }); err != nil {
		return err
	}
	u.Released, err = s.changeAll(ctx, s.operator.Review, a, inboxdb.Selection{Awaiting: true})
	return err
}

// orphans returns the selection's stored events whose handlers are not among those remaining: the
// ones that nothing can run, and those that another handler might.
func (s *Store) orphans(ctx context.Context, group string, sel Selection, remaining []Handler) (doomed, rerouted []inboxdb.Target, err error) {
	stored, err := s.Targets(ctx, inboxdb.Selection{Group: group, Type: sel.Type})
	for _, t := range stored {
		served := slices.ContainsFunc(remaining, func(h Handler) bool { return h.String() == t.Handler })
		if served || sel.RawTopic != "" && t.Handler != route.Raw(sel.RawTopic).String() {
			continue
		}
		mayRun := slices.ContainsFunc(remaining, func(h Handler) bool {
			return h.Type == t.Type || h.Type == route.AnyType && route.Matches(h.Topic, t.Topic)
		})
		switch {
		case !mayRun:
			doomed = append(doomed, t)
		case t.Handler != "":
			rerouted = append(rerouted, t)
		}
	}
	return doomed, rerouted, err
}
