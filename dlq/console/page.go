package console

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
)

const (
	pageSize = 50
	// previewSize is the length of a list that is one of several on its page.
	previewSize = 10

	// pageTimeout is how long a page waits for its databases, as for a table that is locked.
	pageTimeout = 30 * time.Second

	// Seconds between refreshes.
	usualRefresh   = 10
	quickRefresh   = 5
	pendingRefresh = 2
	slowestRefresh = 30

	insufficientPrivilege = "42501"
)

var (
	//go:embed templates/*.html
	files embed.FS
	//go:embed style.css
	styleFile string
	//go:embed refresh.js
	scriptFile string

	style, styleSource   = inline(styleFile)
	script, scriptSource = inline(scriptFile)

	// There is no form-action: it would stop a form that an expired login redirects to another origin.
	contentPolicy = "default-src 'none'; style-src " + styleSource + "; script-src " + scriptSource +
		"; connect-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'"
)

// inline returns a file as a browser will hash it, and its name in a Content-Security-Policy.
func inline(file string) (text, source string) {
	text = strings.ReplaceAll(file, "\r\n", "\n")
	sum := sha256.Sum256([]byte(text))
	return text, "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// scoped gives a shared template what its links start from: a database's name, or a link.
type scoped struct {
	From  string
	Value any
}

// cell is a count in a table, which links to what it counts.
type cell struct {
	Label      string
	N          int64
	Tone, Link string
}

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(style) }, //nolint:gosec // our own embedded file
		"script": func() template.JS { return template.JS(script) },  //nolint:gosec // our own embedded file
		"link":   func(db string, pairs ...string) string { return query{}.set("db", db).With(pairs...) },
		"refine": refine,
		"in":     func(from string, value any) scoped { return scoped{from, value} },
		"line":   display.Line,
		"lines":  display.Lines,
		"brief":  brief,
		"tick":   tick,
		"hold":   holdOn,
		"age":    display.Age,
		"time":   func(t time.Time) string { return t.UTC().Format(time.DateTime) },
		"now":    time.Now,
		"cell":   func(label string, n int64, tone, link string) cell { return cell{label, n, tone, link} },
		"number": display.Number[int64],
		"count":  display.Count[int64],
	}).ParseFS(files, "templates/*.html"))
})

// brief is the start of an error, and never blank: it may be the text of a link.
func brief(text string) string {
	return cmp.Or(display.Line(display.Brief(strings.TrimSpace(text))), "(no message)")
}

// page is one request, and what its template gets.
type page struct {
	*handler
	Databases []*database
	scope     []*database // those that the request is about
	Query     query
	Operator  string

	// location, if set, is where the browser is sent instead.
	location   string
	template   string
	status     int
	Title, Tab string
	// Refresh is how many seconds pass before the page renews itself; 0 for never.
	Refresh int
	Notices []notice
	// Choice says that the page cannot be shown until a database is chosen.
	Choice bool
	// Alarm colours the tab's icon.
	Alarm bool

	Overview *overview
	Group    *group
	Letters  *letters
	Event    *event
	Outbox   *outbox
	Audit    []part[listing[admin.AuditEntry]]
	Outcome  *outcome
	Found    *found
	Trace    *flow
	Confirm  *confirmation
}

// Several reports whether the console has more than one database.
func (p *page) Several() bool { return len(p.Databases) > 1 }

// Mixed reports whether the page is about more than one database.
func (p *page) Mixed() bool { return len(p.scope) > 1 }

// DB is the name of the page's database, if it has just one.
func (p *page) DB() string { return p.Query.Get("db") }

// listSize is how many rows of each database a list has.
func (p *page) listSize() int {
	if p.Mixed() {
		return previewSize
	}
	return pageSize
}

// listing is one page of a list.
type listing[T any] struct {
	Rows []T
	// Next is the cursor of the next page; "" on the last.
	Next string
}

// cut makes a page of rows that were read with a limit of size+1.
func cut[T any](rows []T, size int, cursor func(last T) string) listing[T] {
	if len(rows) <= size {
		return listing[T]{Rows: rows}
	}
	return listing[T]{rows[:size], cursor(rows[size-1])}
}

// notice is an error, as the page shows it.
type notice struct{ DB, Text string }

// refusal is an error with a status other than 500.
type refusal struct {
	error
	status int
}

func (r refusal) Unwrap() error { return r.error }

func refusef(status int, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), status}
}

// reported is an error that is on the page already.
type reported struct{ error }

func (r reported) Unwrap() error { return r.error }

// explain returns an error's status, and its text for an operator.
func explain(err error) (status int, text string) {
	status, text = http.StatusInternalServerError, err.Error()
	if r, ok := errors.AsType[refusal](err); ok {
		return r.status, text
	}
	if connect, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return http.StatusServiceUnavailable, strings.Replace(text, connect.Error(), admin.CannotConnect(connect.Config, connect).Error(), 1)
	}
	switch server, ok := errors.AsType[*pgconn.PgError](err); {
	case ok && server.Code == insufficientPrivilege:
		return http.StatusForbidden, text + `. The console's Postgres role lacks a grant: see "Grants" in docs/operations.md.`
	case errors.Is(err, admin.ErrNotFound):
		return http.StatusNotFound, text
	case errors.Is(err, context.DeadlineExceeded):
		return http.StatusServiceUnavailable, "the database took too long, perhaps because a table is locked: " + text
	}
	return status, text
}

// report puts an error on the page.
func (p *page) report(ctx context.Context, db string, err error) {
	status, text := explain(err)
	p.Notices = append(p.Notices, notice{db, text})
	p.Alarm = p.Alarm || status >= http.StatusInternalServerError
	if status == http.StatusInternalServerError && !errors.Is(ctx.Err(), context.Canceled) {
		p.config.Logger.ErrorContext(ctx, "console: a request failed", "database", db, "error", err)
	}
}

// fail reports an error that spoils the whole page.
func (p *page) fail(ctx context.Context, err error) {
	if _, ok := errors.AsType[reported](err); !ok {
		p.report(ctx, "", err)
	}
	p.status, _ = explain(err)
	p.Title = cmp.Or(p.Title, http.StatusText(p.status))
	if p.status == http.StatusBadRequest {
		p.Refresh = 0 // it would be the same mistake
	}
}

// render writes nothing if it fails.
func (p *page) render(w http.ResponseWriter) error {
	var body bytes.Buffer
	if err := templates().ExecuteTemplate(&body, p.template, p); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(p.status)
	_, _ = body.WriteTo(w) // the visitor has left
	return nil
}
