package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// Pause has the group's replicas begin no call of a handler, or of any for "", until Resume
// or, if span is not 0, for that long. It replaces an earlier pause of the same handler.
func (s *Store) Pause(ctx context.Context, a Action, handler string, span time.Duration) (Hold, error) {
	return s.PauseReplacing(ctx, a, handler, span, inboxdb.Replacing{Any: true})
}

// PauseReplacing is Pause, but fails with inboxdb.ErrPaused over a pause that r does not name.
func (s *Store) PauseReplacing(ctx context.Context, a Action, handler string, span time.Duration, r inboxdb.Replacing) (Hold, error) {
	if err := s.allow(ctx, a); err != nil {
		return Hold{}, err
	}
	if span != 0 && span < time.Second {
		return Hold{}, fmt.Errorf("a pause of %s is too short to take effect, want 1s or more", span)
	}
	if err := s.checkPauseName(ctx, a.Group, handler); err != nil {
		return Hold{}, err
	}
	return s.operator.Pause(ctx, a, handler, span, r)
}

// Resume ends the pause that was made with the same handler, and any outage of the handlers that
// this means. It reports whether there was either. It ends no other pause: somebody else may have
// paused one type for a reason that still holds.
func (s *Store) Resume(ctx context.Context, a Action, handler string) (lifted bool, err error) {
	if err := s.allow(ctx, a); err != nil {
		return false, err
	}
	if lifted, err = s.operator.Resume(ctx, a, handler); err != nil || lifted {
		return lifted, err
	}
	return false, s.checkPauseName(ctx, a.Group, handler)
}

// checkPauseName returns an error that matches ErrNotFound if no handler of the group goes by the name.
func (s *Store) checkPauseName(ctx context.Context, group, name string) error {
	handlers, err := s.Handlers(ctx, group)
	if err != nil || name == "" {
		return err
	}
	var names []string
	for _, h := range handlers {
		names = append(names, h.PauseName())
	}
	if slices.Contains(names, name) {
		return nil
	}
	slices.Sort(names)
	return inboxdb.NotFoundf("group %s has no handler of %q: it has %s", group, name, cmp.Or(strings.Join(slices.Compact(names), ", "), "none"))
}
