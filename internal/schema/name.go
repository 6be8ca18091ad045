// Package schema names the Postgres schema that holds eventkit's tables, and
// creates and checks those tables.
package schema

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"
)

const (
	defaultName = "eventkit"
	// maxNameBytes is where Postgres silently cuts an identifier.
	maxNameBytes = 63
)

// Name is a valid schema name. The zero value is "eventkit".
type Name struct{ name string }

// Parse validates name; "" means "eventkit". The characters it allows are inert
// in identifiers, string literals, comments and function bodies alike.
func Parse(name string) (Name, error) {
	if len(name) > maxNameBytes {
		return Name{}, fmt.Errorf("schema name is %d bytes long, want at most %d", len(name), maxNameBytes)
	}
	if strings.HasPrefix(name, "pg_") {
		return Name{}, fmt.Errorf("schema name %q starts with pg_, which Postgres reserves", name)
	}
	for _, r := range name {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-. ", r) {
			return Name{}, fmt.Errorf("schema name %q has %q, want letters, digits, underscores, hyphens, dots or spaces", name, r)
		}
	}
	if name == defaultName {
		return Name{}, nil
	}
	return Name{name}, nil
}

// String returns the name without quotes.
func (n Name) String() string { return cmp.Or(n.name, defaultName) }

// SQL replaces each {{schema}} in query with the quoted name.
func (n Name) SQL(query string) string {
	return strings.ReplaceAll(query, "{{schema}}", `"`+n.String()+`"`)
}
