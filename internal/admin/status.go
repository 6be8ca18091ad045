package admin

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/monitor"
	"github.com/kazmaps/eventkit/internal/outboxdb"
)

// Status answers "is anything stuck?".
type Status struct {
	Outboxes []outboxdb.Status
	Groups   []GroupStatus
}

// Status reads the state of every outbox and group. The broker may be nil.
func (s *Store) Status(ctx context.Context, broker Broker) (Status, error) {
	var st Status
	if err := s.Check(ctx); err != nil {
		return st, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		st.Outboxes, err = s.Outbox().Status(ctx)
		return err
	})
	group.Go(func() (err error) {
		st.Groups, err = monitor.ReadGroups(ctx, s.Viewer, "", broker)
		return err
	})
	err := group.Wait()
	return st, err
}

// Group is Status for one group.
func (s *Store) Group(ctx context.Context, name string, broker Broker) (GroupStatus, error) {
	if name == "" {
		return GroupStatus{}, errors.New("a group is required")
	}
	return monitor.ReadGroup(ctx, s.Viewer, name, broker)
}
