package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

// AnyState is the State of a Filter that selects all stored events.
const AnyState inboxdb.State = "all"

// States are the values of a Filter's State.
var States = []inboxdb.State{inboxdb.Dead, inboxdb.Retrying, inboxdb.Waiting, inboxdb.Running, inboxdb.Snoozed, AnyState}

// CheckState says why a Filter cannot have this State.
func CheckState(state inboxdb.State) error {
	if !slices.Contains(States, state) {
		return fmt.Errorf("state is %q, want dead, retrying, waiting, running, snoozed or all", state)
	}
	return nil
}

// Filter selects stored events. The zero value selects every dead letter.
type Filter struct {
	Group, Type, AggregateID string
	// State is Dead by default.
	State inboxdb.State
	// Cause is a Cause's Key.
	Cause string
	// Error is a part of the latest error, as it is shown, in either case.
	Error string
	// IDs, unless it is empty, and Chosen, unless it is nil, leave out all other events.
	IDs    []string
	Chosen *Chosen
	// Match is an event id or a correlation id. Mention may also be an aggregate id.
	Match, Mention string
	// Since and Until bound the time of death or, for the living, of arrival.
	Since, Until time.Time
	// AfterSeq is the Seq of the last event of the page before.
	AfterSeq int64
	// Limit is 100 by default. Only List heeds it.
	Limit int
}

// selection takes a scan of the table if f has a Cause or an Error.
func (s *Store) selection(ctx context.Context, f Filter) (inboxdb.Selection, error) {
	selection, err := f.columns()
	if err != nil || f.Cause == "" && f.Error == "" {
		return selection, err
	}
	var seqs []int64
	err = s.failures(ctx, f, func(e failed) { seqs = append(seqs, e.Seq) })
	slices.Sort(seqs)
	selection.Seqs = spansOf(seqs)
	return selection, err
}

// columns is all of f but its Cause and Error.
func (f Filter) columns() (inboxdb.Selection, error) {
	selection := inboxdb.Selection{
		Group: f.Group, Type: f.Type, AggregateID: f.AggregateID, Match: f.Match, Mention: f.Mention,
		Since: f.Since, Until: f.Until, AfterSeq: f.AfterSeq,
	}
	state := cmp.Or(f.State, inboxdb.Dead)
	if state != AnyState {
		selection.State = state
	}
	if len(f.IDs) > 0 {
		selection.IDs = f.IDs
	}
	if f.Chosen != nil {
		selection.Seqs = f.Chosen.spans()
	}
	return selection, CheckState(state)
}

// List returns a page of the events that f selects, in the order in which they were stored.
func (s *Store) List(ctx context.Context, f Filter) ([]Letter, error) {
	selection, err := s.selection(ctx, f)
	if err != nil {
		return nil, err
	}
	limit, err := query.PageSize(f.Limit)
	if err != nil {
		return nil, err
	}
	letters, err := s.Letters(ctx, selection, limit)
	if err == nil && len(letters) == 0 {
		err = s.CheckGroup(ctx, f.Group)
	}
	return letters, err
}

// Count counts the events that f selects.
func (s *Store) Count(ctx context.Context, f Filter) (int64, error) {
	selection, err := s.selection(ctx, f)
	if err != nil {
		return 0, err
	}
	return s.CountSelected(ctx, selection)
}
