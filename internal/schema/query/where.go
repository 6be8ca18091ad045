package query

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Where builds a WHERE clause. It has only the conditions in use, so that each combination
// gets a plan of its own. The zero value selects every row.
type Where struct {
	terms []string
	// Args are the statement's arguments.
	Args []any
}

// NewWhere begins with a condition that names its arguments $1, $2 and so on.
func NewWhere(condition string, args ...any) *Where { return &Where{[]string{condition}, args} }

// Arg adds an argument, and returns its name.
func (w *Where) Arg(value any) string {
	w.Args = append(w.Args, value)
	return "$" + strconv.Itoa(len(w.Args))
}

// And appends a condition as it is.
func (w *Where) And(condition string) { w.terms = append(w.terms, condition) }

// Add appends a condition in which each ? stands for arg.
func (w *Where) Add(condition string, arg any) {
	w.And(strings.ReplaceAll(condition, "?", w.Arg(arg)))
}

// With returns a copy that has one more condition.
func (w *Where) With(condition string, arg any) *Where {
	more := &Where{slices.Clone(w.terms), slices.Clone(w.Args)}
	more.Add(condition, arg)
	return more
}

// AddText is Add, unless the text is empty. Text that no column can hold matches nothing.
func (w *Where) AddText(condition, text string) {
	if text != "" {
		w.Add(condition, Sendable(text))
	}
}

// AddTime is Add, unless the time is zero.
func (w *Where) AddTime(condition string, t time.Time) {
	if !t.IsZero() {
		w.Add(condition, t)
	}
}

func (w *Where) String() string { return cmp.Or(strings.Join(w.terms, " AND "), "true") }

// Sendable replaces what Postgres would refuse with a character that no stored name has.
func Sendable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\x01"), "\x00", "\x01")
}

// PageSize checks the Limit of a filter, which is 100 by default.
func PageSize(limit int) (int, error) {
	if limit < 0 {
		return 0, fmt.Errorf("limit is %d, want 1 or more", limit)
	}
	return cmp.Or(limit, 100), nil
}
