package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/schema/query"
	"github.com/kazmaps/eventkit/internal/wire/dialect"
	"github.com/kazmaps/eventkit/internal/wire/match"
	"github.com/kazmaps/eventkit/topics"
)

// Erasure selects the events, of every group and outbox, that have one of the aggregates or of the payload fields.
type Erasure struct {
	Aggregates    []string
	Fields        []match.Field
	Actor, Reason string
	// DryRun changes nothing, and needs no reason.
	DryRun bool
}

// Receipt is what an erasure did, or would do. It has none of the erased values.
type Receipt struct {
	// Removed are the events that were ended: dead letters, scheduled events and rejected outbox rows.
	Removed []Erased
	// UnderWay are those that were left to finish. Until they have, the database holds their payloads.
	UnderWay []Erased
	// Corrections and DiscardedRecords count the rows that were deleted from those tables.
	Corrections, DiscardedRecords int64
	// Topics may hold copies: those that the groups read or the events came from, and their dead-letter topics.
	Topics []string
}

// Erased is one event of a Receipt. Its JSON is eventctl's.
type Erased struct {
	// One of Group and Service is set.
	Group   string `json:"group,omitempty"`
	Service string `json:"service,omitempty"`
	ID      string `json:"event_id"`
	Type    string `json:"event_type"`
	// State is that of a stored event or an outbox row, or "scheduled".
	State string `json:"state"`
}

// Erase removes all that is kept of the selected events, other than those that are on their way.
// It works in batches beside running consumers. After an error the receipt has what was done,
// and the same call finishes the work.
func (s *Store) Erase(ctx context.Context, e Erasure) (Receipt, error) {
	if err := e.validate(); err != nil {
		return Receipt{}, err
	}
	run := &erasing{store: s, Erasure: e, action: Action{Actor: e.Actor, Reason: e.withoutValues(e.Reason)}, topics: map[string]bool{}}
	if e.DryRun {
		err := run.all(ctx)
		return run.receipt, err
	}
	if err := run.action.CheckTexts(); err != nil {
		return Receipt{}, err
	}
	auditID, err := s.operator.BeginErase(ctx, run.action)
	if err != nil {
		return Receipt{}, err
	}
	if err := run.all(ctx); err != nil {
		return run.receipt, fmt.Errorf("the erasure is not finished; run it again: %w", err)
	}
	outcome := "erased"
	if len(run.receipt.UnderWay) > 0 {
		outcome = "incomplete"
	}
	return run.receipt, s.operator.Conclude(ctx, run.action, auditID, outcome)
}

// values are all that the erasure selects by.
func (e Erasure) values() []string {
	values := slices.Clone(e.Aggregates)
	for _, f := range e.Fields {
		values = append(values, f.Value)
	}
	return values
}

func (e Erasure) validate() error {
	switch values := e.values(); {
	case len(values) == 0:
		return errors.New("an erasure needs an aggregate or a field to match")
	case slices.Contains(values, ""), slices.ContainsFunc(e.Fields, func(f match.Field) bool { return f.Name == "" }):
		return errors.New("an aggregate, a field's name or its value is empty")
	case slices.ContainsFunc(values, func(v string) bool { return query.Sendable(v) != v }):
		return errors.New("an aggregate or a field's value is not valid UTF-8 without NUL")
	}
	return nil
}

// withoutValues masks the erased values, where they stand as words, in a text that the audit will keep.
func (e Erasure) withoutValues(text string) string {
	for _, value := range e.values() {
		word := regexp.MustCompile(`(?i)(^|[^\pL\pN])` + regexp.QuoteMeta(value) + `($|[^\pL\pN])`)
		// Two that are one character apart share it, and so take a second pass.
		for range 2 {
			text = word.ReplaceAllString(text, "${1}***${2}")
		}
	}
	return text
}

// picks reports whether a row is of a selected event.
func (e Erasure) picks(k inboxdb.Kept) bool {
	for _, aggregate := range e.Aggregates {
		// An aggregate that is too long is stored as a digest.
		if k.Record.Aggregate(envelope.Envelope{AggregateID: aggregate}, "") == aggregateOf(k) {
			return true
		}
	}
	return slices.ContainsFunc(k.Values, e.matches)
}

func aggregateOf(k inboxdb.Kept) string {
	if k.AggregateID != "" {
		return k.AggregateID
	}
	r := k.Record
	r.Value = k.Values[0]
	read, _ := dialect.Read(r, "")
	return r.Aggregate(read.Envelope, "")
}

// matches looks into a value as another stack may have wrapped it, and past any place where its
// JSON is broken, as a dead letter's often is.
func (e Erasure) matches(value []byte) bool {
	if len(e.Fields) == 0 || len(value) == 0 {
		return false
	}
	bare, _ := dialect.Payload(envelope.Record{Value: value}, nil)
	if match.Any(e.Fields, value) || len(bare) != len(value) && match.Any(e.Fields, bare) {
		return true
	}
	if json.Valid(value) {
		return false
	}
	return slices.ContainsFunc(e.Fields, func(f match.Field) bool {
		f.Name = f.Name[strings.LastIndex(f.Name, ".")+1:]
		member := regexp.MustCompile(`(?i)"` + regexp.QuoteMeta(query.Sendable(f.Name)) + `"\s*:\s*("(?:[^"\\]|\\.)*"|\[[^]]*]|[^\s,}]+)`)
		return slices.ContainsFunc(member.FindAll(value, -1), func(found []byte) bool {
			return match.Any([]match.Field{f}, bytes.Join([][]byte{{'{'}, found, {'}'}}, nil))
		})
	})
}

// erasing is one call of Erase.
type erasing struct {
	store *Store
	Erasure
	action  Action
	topics  map[string]bool
	receipt Receipt
}

// all goes the way that events move, so that none is missed in between.
func (r *erasing) all(ctx context.Context) error {
	if err := r.store.Check(ctx); err != nil {
		return err
	}
	if err := r.outgoing(ctx); err != nil {
		return err
	}
	if err := r.received(ctx); err != nil {
		return err
	}
	if !r.DryRun {
		if err := r.store.operator.EraseFromAudit(ctx, r.values()); err != nil {
			return err
		}
	}
	handlers, err := r.store.Handlers(ctx, "")
	for _, h := range handlers {
		r.topics[h.Topic] = true
	}
	for _, topic := range slices.Sorted(maps.Keys(r.topics)) {
		r.receipt.Topics = append(r.receipt.Topics, topic, topics.DLQ(topic))
	}
	return err
}

func (r *erasing) outgoing(ctx context.Context) (err error) {
	var found outboxdb.Selected
	selection := outboxdb.Selection{Aggregates: r.Aggregates, Fields: r.Fields}
	if r.DryRun {
		found, err = r.store.Outbox().Select(ctx, selection)
	} else {
		found, err = r.store.Outbox().Erase(ctx, selection, r.action.Actor, r.action.Reason)
	}
	for _, e := range found.Scheduled {
		r.receipt.Removed = append(r.receipt.Removed, Erased{Service: e.Service, ID: e.EventID, Type: e.EventType, State: "scheduled"})
	}
	add := func(to *[]Erased, rows []outboxdb.Row) {
		for _, row := range rows {
			*to = append(*to, Erased{Service: row.Service, ID: row.EventID, Type: row.EventType, State: string(row.State)})
			r.topics[row.Topic] = true
		}
	}
	add(&r.receipt.Removed, found.Rejected)
	add(&r.receipt.UnderWay, found.UnderWay)
	return err
}

func (r *erasing) received(ctx context.Context) error {
	type event struct{ group, id string }
	selected := map[string][]string{}
	// An event that is selected by one of its rows loses them all.
	corrections, discarded := map[event]int64{}, map[event]int64{}
	err := r.store.EachKept(ctx, len(r.Fields) > 0, func(k inboxdb.Kept) {
		switch k.As {
		case inboxdb.AsCorrection:
			corrections[event{k.Group, k.ID}]++
		case inboxdb.AsDiscarded:
			discarded[event{k.Group, k.ID}]++
		case inboxdb.AsEvent:
		}
		if r.picks(k) {
			selected[k.Group] = append(selected[k.Group], k.ID)
			r.topics[k.Record.Topic] = true
		}
	})
	if err != nil {
		return err
	}
	for _, group := range slices.Sorted(maps.Keys(selected)) {
		ids := distinct(selected[group])
		if err := r.inGroup(ctx, group, ids); err != nil {
			return err
		}
		for _, id := range ids {
			r.receipt.Corrections += corrections[event{group, id}]
			r.receipt.DiscardedRecords += discarded[event{group, id}]
		}
	}
	return nil
}

func (r *erasing) inGroup(ctx context.Context, group string, ids []string) error {
	a := r.action
	a.Group = group
	erased := func(t inboxdb.Target) Erased {
		return Erased{Group: group, ID: t.ID, Type: t.Type, State: string(t.State)}
	}
	if !r.DryRun {
		dead, err := r.store.Targets(ctx, inboxdb.Selection{Group: group, IDs: ids, State: inboxdb.Dead})
		if err != nil {
			return err
		}
		err = inPages(ctx, r.store.operator.Erase, a, dead, inboxdb.Selection{State: inboxdb.Dead}, func(c inboxdb.Change) {
			r.receipt.Removed = append(r.receipt.Removed, erased(c.Target))
		})
		if err != nil {
			return err
		}
	}
	left, err := r.store.Targets(ctx, inboxdb.Selection{Group: group, IDs: ids})
	if err != nil {
		return err
	}
	for _, t := range left {
		if r.DryRun && t.State == inboxdb.Dead {
			r.receipt.Removed = append(r.receipt.Removed, erased(t))
		} else {
			r.receipt.UnderWay = append(r.receipt.UnderWay, erased(t))
		}
	}
	if r.DryRun {
		return nil
	}
	// These go last. A corrected event may be selected only by them, and a second run must find it.
	for page := range slices.Chunk(ids, recordsAPage) {
		if err := r.store.operator.EraseBesides(ctx, group, page); err != nil {
			return err
		}
	}
	return nil
}
