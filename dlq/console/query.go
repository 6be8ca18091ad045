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

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/consume/park"
)

// query is a page's address, or a form's fields.
type query url.Values

// Get returns the first value of name.
func (q query) Get(name string) string { return url.Values(q).Get(name) }

// With returns a link to q with each name set to the value after it; "" removes the name.
func (q query) With(pairs ...string) string {
	values := url.Values{}
	maps.Copy(values, url.Values(q))
	for pair := range slices.Chunk(pairs, 2) {
		if values.Set(pair[0], pair[1]); pair[1] == "" {
			values.Del(pair[0])
		}
	}
	return "?" + values.Encode()
}

// number is 0 for a name that is not there.
func (q query) number(name string) (int64, error) {
	n, err := strconv.ParseInt(cmp.Or(q.Get(name), "0"), 10, 64)
	if err != nil || n < 0 {
		return 0, refusef(http.StatusBadRequest, "%s is %q, want a number", name, q.Get(name))
	}
	return n, nil
}

// moment reads a time, or how long ago it was by the database's clock.
func (h *handler) moment(ctx context.Context, q query, name string) (time.Time, error) {
	text := q.Get(name)
	if at, err := time.Parse(time.RFC3339, text); text == "" || err == nil {
		return at, nil
	}
	ago, err := time.ParseDuration(text)
	if err != nil || ago < 0 {
		return time.Time{}, refusef(http.StatusBadRequest, "%s is %q, want an age such as 24h, or a time", name, text)
	}
	now, err := h.store.Now(ctx)
	return now.Add(-ago), err
}

func (h *handler) filter(ctx context.Context, q query) (f admin.Filter, err error) {
	f = admin.Filter{
		Group: q.Get("group"), Type: strings.TrimSpace(q.Get("type")), AggregateID: strings.TrimSpace(q.Get("aggregate")),
		State: cmp.Or(park.State(q.Get("state")), park.Dead), Cause: q.Get("cause"),
	}
	if !slices.Contains(states, f.State) {
		return f, refusef(http.StatusBadRequest, "state is %q, want dead, retrying, waiting or all", f.State)
	}
	if f.Since, err = h.moment(ctx, q, "since"); err != nil {
		return f, err
	}
	f.Until, err = h.moment(ctx, q, "until")
	return f, err
}

var states = []park.State{park.Dead, park.Retrying, park.Waiting, admin.AnyState}

// field is a hidden field of a form.
type field struct{ Name, Value string }

// fieldsOf is the reverse of filter, with fixed times.
func fieldsOf(f admin.Filter) []field {
	stamp := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return t.UTC().Format(time.RFC3339Nano)
	}
	return slices.DeleteFunc([]field{
		{"group", f.Group}, {"type", f.Type}, {"aggregate", f.AggregateID}, {"state", string(f.State)}, {"cause", f.Cause},
		{"since", stamp(f.Since)}, {"until", stamp(f.Until)},
	}, func(f field) bool { return f.Value == "" })
}
