package console

import (
	"bytes"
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

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/display"
)

var (
	//go:embed templates/*.html
	files embed.FS
	//go:embed style.css
	styleFile string
	// A browser hashes the style with its line ends normalised.
	style = strings.ReplaceAll(styleFile, "\r\n", "\n")

	styleSum      = sha256.Sum256([]byte(style))
	contentPolicy = "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(styleSum[:]) +
		"'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(style) }, //nolint:gosec // our own embedded file
		"link":   func(pairs ...string) string { return query{}.With(pairs...) },
		"line":   display.Line,
		"lines":  display.Lines,
		"brief":  func(text string) string { return display.Line(display.Brief(text)) },
		"age":    display.Age,
		"time":   func(t time.Time) string { return t.UTC().Format(time.DateTime) },
		"number": display.Number[int64],
		"count":  display.Count[int64],
	}).ParseFS(files, "templates/*.html"))
})

// page is what the templates get. One of its views is set.
type page struct {
	Title, Tab       string
	Schema, Operator string
	Query            query
	// Refresh is how many seconds pass before the page reloads itself; 0 for never.
	Refresh int

	Overview *overview
	Letters  *letters
	Event    *event
	Found    *admin.Found
	Audit    *audit
	Confirm  *confirmation
	Errors   []string

	status int
}

// refusal is an error with a status other than 500.
type refusal struct {
	error
	status int
}

func refusef(status int, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), status}
}

func (p *page) fail(err error) {
	status := http.StatusInternalServerError
	if r, ok := errors.AsType[refusal](err); ok {
		status = r.status
	} else if errors.Is(err, admin.ErrNotFound) {
		status = http.StatusNotFound
	}
	*p = page{Title: http.StatusText(status), Schema: p.Schema, Operator: p.Operator, Query: p.Query, Errors: append(p.Errors, err.Error()), status: status}
}

// render writes nothing if it fails.
func (p *page) render(w http.ResponseWriter) error {
	var body bytes.Buffer
	if err := templates().ExecuteTemplate(&body, "layout.html", p); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(p.status)
	_, _ = body.WriteTo(w) // the visitor has left
	return nil
}
