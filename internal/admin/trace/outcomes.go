package trace

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/wire/order"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// group is a consumer group of one database.
type group struct {
	service   string
	handlers  []route.Handler
	committed transport.Offsets
}

// readOutcomes adds what a database knows of the events found. It reads in the order
// that events move, and each later finding replaces an earlier one.
func (s *search) readOutcomes(ctx context.Context, db Database) error {
	scheduled, err := db.Store.Outbox().ListScheduled(ctx, outboxdb.ScheduledFilter{Match: s.correlationID, Limit: maxEvents})
	if err != nil {
		return err
	}
	rows, err := db.Store.Outbox().List(ctx, outboxdb.Filter{Match: s.correlationID, Limit: maxEvents})
	if err != nil {
		return err
	}
	groups, err := s.readGroups(ctx, db)
	if err != nil {
		return err
	}
	parked, err := db.Store.List(ctx, admin.Filter{State: admin.AnyState, Match: s.correlationID, Limit: maxEvents * max(1, len(groups))})
	if err != nil {
		return err
	}
	claims, err := db.Store.Claims(ctx, slices.Collect(maps.Keys(s.events)))
	if err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	set := func(id string, o Outcome) {
		o.Database = db.Name
		o.Service = groups[o.Group].service
		if e := s.events[id]; e != nil {
			e.setOutcome(o)
		}
	}
	for _, row := range scheduled {
		if e := s.events[row.EventID]; e != nil {
			e.Outbox = "scheduled for " + display.Time(row.DueAt)
		}
	}
	for _, row := range rows {
		if e := s.events[row.EventID]; e != nil {
			e.Outbox = string(row.State)
		}
	}
	for name, g := range groups {
		handlers := route.NewSet(name, 0, g.handlers)
		for _, e := range s.events {
			switch {
			case e.Topic == "" || !handlers.Handles(order.Entry{Type: e.Type, Topic: e.Topic}):
			case g.passed(e):
				set(e.ID, Outcome{Group: name, State: Passed, Detail: "with no claim; eventctl reconcile says why"})
			default:
				set(e.ID, Outcome{Group: name, State: Pending})
			}
		}
	}
	for _, l := range parked {
		set(l.ID, Outcome{Group: l.Group, State: string(l.State), Detail: display.Brief(l.Standing()), At: cmp.Or(l.DeadAt, l.ParkedAt)})
	}
	for _, c := range claims {
		o := Outcome{Group: c.Group, State: c.Outcome, At: c.FinishedAt.UTC()}
		if discard, ok := s.events[c.ID].discards[c.Group]; ok && discard.Outcome == c.Outcome {
			o.Detail = discard.Credit()
		}
		set(c.ID, o)
	}
	return nil
}

func (s *search) readGroups(ctx context.Context, db Database) (map[string]group, error) {
	handlers, err := db.Store.Handlers(ctx, "")
	groups := map[string]group{}
	topics := s.topicsInLog()
	for _, h := range handlers {
		g, seen := groups[h.Group]
		if !seen && len(topics) > 0 {
			// Without its offsets, what a group has passed shows as pending.
			var err error
			if g.committed, err = s.log.CommittedOffsets(ctx, h.Group, topics); err != nil {
				s.gap("the offsets of group %s were not read: %v", h.Group, err)
			}
		}
		g.service = h.Service
		g.handlers = append(g.handlers, h.Handler)
		groups[h.Group] = g
	}
	return groups, err
}

// topicsInLog lists the topics in which events were found.
func (s *search) topicsInLog() []string {
	names := map[string]bool{}
	for _, e := range s.events {
		for at := range e.places {
			names[at.Topic] = true
		}
	}
	return slices.Collect(maps.Keys(names))
}

// passed reports whether the group is beyond every copy of the event that it may read.
func (g group) passed(e *Event) (passed bool) {
	for at, offset := range e.places {
		if !slices.ContainsFunc(g.handlers, func(h route.Handler) bool { return route.Matches(h.Topic, at.Topic) }) {
			continue
		}
		if passed = offset < g.committed[at.Topic][at.ID]; !passed {
			break
		}
	}
	return passed
}

// setOutcome replaces what was known of the group, from the same database or from Kafka.
func (e *Event) setOutcome(o Outcome) {
	e.Outcomes = slices.DeleteFunc(e.Outcomes, func(old Outcome) bool {
		return old.Group == o.Group && (old.Database == o.Database || old.Database == "")
	})
	e.Outcomes = append(e.Outcomes, o)
}
