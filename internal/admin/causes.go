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

	"github.com/kazmaps/eventkit/internal/inboxdb"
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
	// Oldest is the age of its oldest event, as in Letter, and Newest that of its last failure.
	Oldest time.Duration `json:"-"`
	Newest time.Duration `json:"-"`
}

// failed is a stored event with the cause of its latest error, which may be none.
type failed struct {
	inboxdb.LastError
	cause string
}

// failures calls each for the events that f selects, one at a time. It does not go by the stored
// causes, since the rules by which they were made may have changed.
func (s *Store) failures(ctx context.Context, f Filter, each func(failed)) error {
	selection, err := f.columns()
	if err != nil {
		return err
	}
	part := strings.ToLower(f.Error)
	return s.LastErrors(ctx, selection, func(e inboxdb.LastError) {
		// A search of the text as it is stored would give a token away, letter by letter.
		if part != "" && !strings.Contains(strings.ToLower(tokens.In(e.Payload).Hide(string(e.Text))), part) {
			return
		}
		cause := retry.Cause(string(e.Text), e.Payload)
		if f.Cause == "" || f.Cause == causeKey(cause) {
			each(failed{e, cause})
		}
	})
}

func causeKey(cause string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(cause))) }

// Causes returns the commonest causes among the events that f selects.
func (s *Store) Causes(ctx context.Context, f Filter, limit int) ([]Cause, error) {
	byText := map[[3]string]*Cause{}
	err := s.failures(ctx, f, func(e failed) {
		key := [3]string{e.Group, e.Type, e.cause}
		c := byText[key]
		if c == nil {
			c = &Cause{Group: e.Group, Type: e.Type, Text: e.cause, Oldest: e.Age, Newest: e.SinceFailure}
			byText[key] = c
		}
		c.Events++
		c.Oldest = max(c.Oldest, e.Age)
		if e.SinceFailure <= c.Newest {
			c.Newest = e.SinceFailure
			c.ExampleID = e.ID
		}
	})
	if err != nil {
		return nil, err
	}
	if len(byText) == 0 {
		return nil, s.CheckGroup(ctx, f.Group)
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

// addExamples also hides a token that lay too far into its payload for the scan to see.
func (s *Store) addExamples(ctx context.Context, causes []Cause) error {
	for i := range causes {
		c := &causes[i]
		c.Key = causeKey(c.Text)
		examples, err := s.Wholes(ctx, inboxdb.Selection{Group: c.Group, IDs: []string{c.ExampleID}}, 1)
		if err != nil {
			return err
		}
		for _, e := range examples {
			secrets := tokens.In(e.Record.Value)
			c.Text = secrets.Hide(c.Text)
			if len(e.Errors) > 0 {
				c.Example = secrets.Hide(string(e.Errors[len(e.Errors)-1]))
			}
		}
	}
	return nil
}
