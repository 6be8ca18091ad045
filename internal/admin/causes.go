package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/tokens"
)

// Cause is the events of one group and type whose latest errors differ only in particulars.
// Its JSON is eventctl's.
type Cause struct {
	Group string `json:"group"`
	Type  string `json:"event_type"`
	// Key selects it in a Filter. It is never empty, and quotes nothing.
	Key    string `json:"key"`
	Events int64  `json:"events"`
	Text   string `json:"cause"`
	// Example is the whole latest error of the event ExampleID.
	Example   string `json:"example"`
	ExampleID string `json:"example_id"`
	// Oldest and Newest are the ages of its events, as in Letter.
	Oldest time.Duration `json:"-"`
	Newest time.Duration `json:"-"`
}

// The stored cause is of no use here: replicas of an older version group in another way.
// Of a large payload only the start is read, so that one is not fetched for each row.
const failuresSQL = `SELECT seq, group_name, event_type, event_id, now() - coalesce(dead_at, parked_at), errors[cardinality(errors)],
		CASE WHEN cardinality(errors) > 0 AND encode(substring(record_value FOR 8192), 'escape') COLLATE "C" ~* 'token' THEN record_value END
	FROM {{schema}}.parked WHERE %s`

// failed is a parked event with its latest error, which may be none.
type failed struct {
	seq                  int64
	group, eventType, id string
	age                  time.Duration
	cause                string
}

// failures calls each for the events that f selects, one row at a time.
func (s *Store) failures(ctx context.Context, f Filter, each func(failed)) error {
	where, err := f.conditions()
	if err != nil {
		return err
	}
	part := strings.ToLower(f.Error)
	_, err = query(ctx, s, func(row pgx.CollectableRow) (none struct{}, err error) {
		var (
			e             failed
			text, payload []byte
		)
		if err := row.Scan(&e.seq, &e.group, &e.eventType, &e.id, &e.age, &text, &payload); err != nil {
			return none, err
		}
		// A search of the text as it is stored would give a token away, letter by letter.
		if part != "" && !strings.Contains(strings.ToLower(tokens.In(payload).Hide(string(text))), part) {
			return none, nil
		}
		if e.cause = retry.Cause(string(text), payload); f.Cause == "" || f.Cause == causeKey(e.cause) {
			each(e)
		}
		return none, nil
	}, fmt.Sprintf(failuresSQL, where), where.Args...)
	return err
}

func causeKey(cause string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(cause))) }

// Causes returns the commonest causes among the events that f selects.
func (s *Store) Causes(ctx context.Context, f Filter, limit int) ([]Cause, error) {
	byText := map[[3]string]*Cause{}
	err := s.failures(ctx, f, func(e failed) {
		key := [3]string{e.group, e.eventType, e.cause}
		c := byText[key]
		if c == nil {
			c = &Cause{Group: e.group, Type: e.eventType, Text: e.cause, Oldest: e.age, Newest: e.age}
			byText[key] = c
		}
		c.Events++
		c.Oldest = max(c.Oldest, e.age)
		if e.age <= c.Newest {
			c.Newest = e.age
			c.ExampleID = e.id
		}
	})
	if err != nil {
		return nil, err
	}
	if len(byText) == 0 {
		return nil, s.checkGroup(ctx, f.Group)
	}
	all := slices.SortedFunc(maps.Values(byText), func(a, b *Cause) int {
		return cmp.Or(cmp.Compare(b.Events, a.Events), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Type, b.Type), cmp.Compare(a.Text, b.Text))
	})
	causes := make([]Cause, min(limit, len(all)))
	for i := range causes {
		causes[i] = *all[i]
	}
	return causes, s.addExamples(ctx, causes)
}

const examplesSQL = `SELECT place, errors[cardinality(errors)], record_value
	FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS u (grp, id, place)
	JOIN {{schema}}.parked ON event_id = id AND group_name = grp`

// addExamples also hides a token that lay too far into its payload for the scan to see.
func (s *Store) addExamples(ctx context.Context, causes []Cause) error {
	var groups, ids []string
	for i, c := range causes {
		causes[i].Key = causeKey(c.Text)
		groups = append(groups, c.Group)
		ids = append(ids, c.ExampleID)
	}
	_, err := query(ctx, s, func(row pgx.CollectableRow) (none struct{}, err error) {
		var (
			place         int
			text, payload []byte
		)
		if err := row.Scan(&place, &text, &payload); err != nil {
			return none, err
		}
		c, secrets := &causes[place-1], tokens.In(payload)
		c.Text = secrets.Hide(c.Text)
		c.Example = secrets.Hide(string(text))
		return none, nil
	}, examplesSQL, groups, ids)
	return err
}
