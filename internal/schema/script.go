package schema

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync"
)

//go:embed migrations/*.sql functions/*.sql
var files embed.FS

// breakingMark, as a migration's first line, declares that code which does not
// know the migration must not use a database that has it.
const breakingMark = "-- eventkit:breaking\n"

type migration struct {
	version  int
	name     string
	sql      string
	breaking bool
}

// embedded returns the migrations in order. They are part of the binary, so a
// file that cannot be read or has no number is a bug, which the tests catch.
var embedded = sync.OnceValue(func() []migration {
	paths := filesIn("migrations")
	all := make([]migration, len(paths))
	for i, p := range paths {
		number, name, _ := strings.Cut(strings.TrimSuffix(path.Base(p), ".sql"), "_")
		version, err := strconv.Atoi(number)
		if err != nil {
			panic(err)
		}
		sql := read(p)
		all[i] = migration{version, name, sql, strings.HasPrefix(sql, breakingMark)}
	}
	// The functions hold no data, so the last migration creates them all anew, and a reader
	// finds the current ones in one place. After a release, a change to one needs a new
	// migration, even an empty one.
	for _, p := range filesIn("functions") {
		all[len(all)-1].sql += read(p)
	}
	return all
})

func filesIn(dir string) []string {
	paths, err := fs.Glob(files, dir+"/*.sql")
	if err != nil {
		panic(err)
	}
	return paths
}

func read(name string) string {
	text, err := files.ReadFile(name)
	if err != nil {
		panic(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// The existence tests replace IF NOT EXISTS, which demands the right to create
// even what is already there.
const scriptHead = `-- eventkit's tables. One statement, which applies only the migrations that the schema lacks.
DO $eventkit$
BEGIN
PERFORM pg_advisory_xact_lock(hashtextextended('eventkit migrations {{schema}}', 0));

IF NOT EXISTS (SELECT FROM pg_namespace WHERE '"' || nspname || '"' = '{{schema}}') THEN
    CREATE SCHEMA {{schema}};
END IF;

IF NOT EXISTS (SELECT FROM pg_tables WHERE '"' || schemaname || '"' = '{{schema}}' AND tablename = 'eventkit_migrations') THEN
    CREATE TABLE {{schema}}.eventkit_migrations (
        version    integer PRIMARY KEY,
        name       text NOT NULL,
        breaking   boolean NOT NULL, -- code that does not know this version must refuse the database
        applied_at timestamptz NOT NULL DEFAULT now()
    );
END IF;
`

const scriptStep = `
IF NOT EXISTS (SELECT FROM {{schema}}.eventkit_migrations WHERE version = %[1]d) THEN
EXECUTE $migration$
%[4]s$migration$;
INSERT INTO {{schema}}.eventkit_migrations (version, name, breaking) VALUES (%[1]d, '%[2]s', %[3]t);
END IF;
`

// Script returns SQL that brings schema n up to date from any earlier version,
// and records the versions. Running it again does nothing.
func Script(n Name) string { return script(n, embedded()) }

func script(n Name, migrations []migration) string {
	var b strings.Builder
	b.WriteString(scriptHead)
	for _, m := range migrations {
		fmt.Fprintf(&b, scriptStep, m.version, m.name, m.breaking, m.sql)
	}
	b.WriteString("END\n$eventkit$;\n")
	return n.SQL(b.String())
}
