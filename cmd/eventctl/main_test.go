package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// shell runs eventctl in an environment.
type shell struct {
	t   *testing.T
	env map[string]string
}

func newShell(t *testing.T, db *admintest.Database) shell {
	return shell{t, map[string]string{"DATABASE_URL": db.URL, "EVENTKIT_SCHEMA": db.Schema, "EVENTKIT_ACTOR": "on-call"}}
}

func (s shell) with(name, value string) shell {
	env := map[string]string{}
	maps.Copy(env, s.env)
	env[name] = value
	return shell{s.t, env}
}

func (s shell) getenv(name string) string { return s.env[name] }

// printed is what one run wrote.
type printed struct {
	t              *testing.T
	stdout, stderr string
}

// run splits line at spaces, and fails the test unless the exit status is as given.
func (s shell) run(status int, line string, more ...string) printed {
	s.t.Helper()
	var stdout, stderr strings.Builder
	if got := run(s.t.Context(), append(strings.Fields(line), more...), s.getenv, &stdout, &stderr); got != status {
		s.t.Fatalf("eventctl %s: status %d, want %d\n%s%s", line, got, status, &stdout, &stderr)
	}
	return printed{s.t, stdout.String(), stderr.String()}
}

// has looks for each part in the output, in which runs of white space count as one space.
func (p printed) has(parts ...string) printed {
	p.t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(p.stdout+p.stderr), " "), part) {
			p.t.Errorf("no %q in:\n%s%s", part, p.stdout, p.stderr)
		}
	}
	return p
}

func (p printed) lacks(parts ...string) printed {
	p.t.Helper()
	for _, part := range parts {
		if strings.Contains(p.stdout+p.stderr, part) {
			p.t.Errorf("%q in:\n%s%s", part, p.stdout, p.stderr)
		}
	}
	return p
}

func (p printed) objects() (all []map[string]any) {
	p.t.Helper()
	for line := range strings.Lines(p.stdout) {
		var object map[string]any
		if err := json.Unmarshal([]byte(line), &object); err != nil {
			p.t.Fatalf("%q: %v", line, err)
		}
		all = append(all, object)
	}
	return all
}

// values compares fields of the JSON objects with want: "a b; a b". Absent fields are left out.
func (p printed) values(fields, want string) printed {
	p.t.Helper()
	var rows []string
	for _, object := range p.objects() {
		var row []string
		for name := range strings.FieldsSeq(fields) {
			if value, ok := object[name]; ok {
				row = append(row, fmt.Sprint(value))
			}
		}
		if row != nil {
			rows = append(rows, strings.Join(row, " "))
		}
	}
	if got := strings.Join(rows, "; "); got != want {
		p.t.Errorf("%s: got %q, want %q, in:\n%s", fields, got, want, p.stdout)
	}
	return p
}

// incident is group g with the dead letter a1, behind which a2 waits.
func incident(t *testing.T) (*admintest.Group, shell) {
	t.Helper()
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"), admintest.Key("sold"))
	g.Kill(admintest.Record("made", "a1", "a"), "out of stock")
	g.Deliver(admintest.Record("made", "a2", "a"))
	return g, newShell(t, g.Database)
}
