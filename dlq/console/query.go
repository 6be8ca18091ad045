package console

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/internal/display"
)

// query is a page's address, or a form's fields.
type query url.Values

// passing are the fields that belong to one page of a list.
var passing = []string{"after", "before", "causes"}

// Get returns the first value of name.
func (q query) Get(name string) string { return url.Values(q).Get(name) }

// text is Get for what a person types or pastes.
func (q query) text(name string) string { return strings.TrimSpace(q.Get(name)) }

// set returns q with each name set to the value after it; "" removes the name.
func (q query) set(pairs ...string) query {
	values := url.Values{}
	maps.Copy(values, url.Values(q))
	for pair := range slices.Chunk(pairs, 2) {
		if values.Set(pair[0], pair[1]); pair[1] == "" {
			values.Del(pair[0])
		}
	}
	return query(values)
}

// only returns the named fields of q, without those that are empty.
func (q query) only(names ...string) query {
	kept := query{}
	for _, name := range names {
		if q.Get(name) != "" {
			kept[name] = q[name]
		}
	}
	return kept
}

// With returns a link to q with each name set to the value after it; "" removes the name.
func (q query) With(pairs ...string) string { return "?" + url.Values(q.set(pairs...)).Encode() }

// Anew is With for another list: it begins at the first page.
func (q query) Anew(pairs ...string) string {
	q = q.set()
	for _, name := range passing {
		delete(q, name)
	}
	return q.With(pairs...)
}

// refine is With for a link that With has made.
func refine(link string, pairs ...string) string {
	values, _ := url.ParseQuery(strings.TrimPrefix(link, "?"))
	return query(values).With(pairs...)
}

// pages are a list's links; "" where there is no such page.
type pages struct{ First, Next string }

// Pages returns the links of a list that goes by the field cursor.
func (q query) Pages(cursor, next string) (links pages) {
	if q.Get(cursor) != "" {
		links.First = q.With(cursor, "")
	}
	if next != "" {
		links.Next = q.With(cursor, next)
	}
	return links
}

// field is a field of a form, or a filter that is on.
type field struct{ Name, Value string }

// Fields returns those of the named fields that have a value.
func (q query) Fields(names ...string) (fields []field) {
	for _, name := range names {
		for _, value := range q[name] {
			if value != "" {
				fields = append(fields, field{name, value})
			}
		}
	}
	return fields
}

// number is 0 for a name that is not there.
func (q query) number(name string) (int64, error) {
	n, err := strconv.ParseInt(cmp.Or(q.Get(name), "0"), 10, 64)
	if err != nil || n < 0 {
		return 0, refusef(http.StatusBadRequest, "%s is %q, want a number", name, q.Get(name))
	}
	return n, nil
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// moment is zero for a name that is not there.
func (q query) moment(name string) (m display.Moment, err error) {
	if text := q.text(name); text != "" {
		if m, err = display.ParseMoment(text); err != nil {
			return m, refusef(http.StatusBadRequest, "%s is %q, %w", name, text, err)
		}
	}
	return m, nil
}

// period is the fields "since" and "until".
type period struct{ since, until display.Moment }

func (q query) period() (p period, err error) {
	if p.since, err = q.moment("since"); err != nil {
		return p, err
	}
	if p.until, err = q.moment("until"); err != nil {
		return p, err
	}
	now := time.Now()
	if until := p.until.Time(now); !until.IsZero() && p.since.Time(now).After(until) {
		return p, refusef(http.StatusBadRequest, "since (%s) is later than until (%s)", q.text("since"), q.text("until"))
	}
	return p, nil
}

// resolve counts ages back from the database's clock.
func (p period) resolve(ctx context.Context, d *database) (since, until time.Time, err error) {
	if p == (period{}) {
		return since, until, nil
	}
	now, err := d.store.Now(ctx)
	return p.since.Time(now), p.until.Time(now), err
}
