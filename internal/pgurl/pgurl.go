// Package pgurl reads a database's URL without ever repeating its password.
package pgurl

import (
	"errors"
	"regexp"

	"github.com/jackc/pgx/v5/pgxpool"
)

// strayAt matches a URL whose password has a raw / ? or #. Its parts would pass for
// a port and a database, and be named in errors.
var strayAt = regexp.MustCompile(`^\w+://[^/?#@]*:[^/?#@]*(/[^?]*|[?#][^=]*)@`)

// Parse is pgxpool.ParseConfig, whose own error quotes the URL. This one follows the URL's name.
func Parse(url string) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil || strayAt.MatchString(url) {
		return nil, errors.New("is not valid: want postgres://user@host:5432/database, " +
			"with special characters percent-encoded and its files readable")
	}
	return config, nil
}
