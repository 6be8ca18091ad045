package main

import (
	"context"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/schema"
)

// schemaParameter, in the URL of a --database, stands in for --schema.
const schemaParameter = "eventkit_schema"

// namedURL takes no colon or slash for a name, so a bare URL with a parameter is refused.
var namedURL = regexp.MustCompile(`^([\pL\pN._-]{1,64})=(.+)$`)

// namedDatabase is one service's tables. Its pool connects on demand.
type namedDatabase struct {
	Name   string
	Pool   *pgxpool.Pool
	Schema schema.Name
}

// databaseFlags is the values of --database. They are read later, since the flag
// library's errors would quote their passwords.
type databaseFlags []string

func (f *databaseFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar((*[]string)(f), "database", nil, "a service's database, as `NAME=URL`; repeat it for each (default: --database-url)")
}

// databases returns those that the flags name, or else the usual one.
func (a *app) databases(ctx context.Context, f databaseFlags) ([]namedDatabase, error) {
	if len(f) == 0 {
		db, err := a.usualDatabase(ctx)
		return []namedDatabase{db}, err
	}
	var all []namedDatabase
	for i, value := range f {
		parts := namedURL.FindStringSubmatch(value)
		if parts == nil {
			return nil, usagef("--database number %d is not NAME=URL, with a name of letters, digits, dots, hyphens or underscores", i+1)
		}
		name, url := parts[1], parts[2]
		if slices.ContainsFunc(all, func(db namedDatabase) bool { return db.Name == name }) {
			return nil, usagef("--database names %s twice", name)
		}
		db, err := a.namedDatabase(ctx, name, url)
		if err != nil {
			return nil, usagef("--database %s: %w", name, err)
		}
		all = append(all, db)
	}
	return all, nil
}

func (a *app) namedDatabase(ctx context.Context, name, url string) (namedDatabase, error) {
	config, err := poolConfig(url)
	if err != nil {
		return namedDatabase{}, err
	}
	tables, err := a.schema()
	if own, ok := config.ConnConfig.RuntimeParams[schemaParameter]; ok {
		delete(config.ConnConfig.RuntimeParams, schemaParameter)
		tables, err = schema.Parse(own)
	}
	if err != nil {
		return namedDatabase{}, err
	}
	return a.openDatabase(ctx, name, config, tables)
}
