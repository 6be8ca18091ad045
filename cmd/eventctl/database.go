package main

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/pgurl"
	"github.com/kazmaps/eventkit/internal/schema"
)

const connectTimeout = 10 * time.Second

func (a *app) schema() (schema.Name, error) {
	name, err := schema.Parse(cmp.Or(a.schemaName, a.getenv("EVENTKIT_SCHEMA")))
	if err != nil {
		return name, usageError{err}
	}
	return name, nil
}

// postgres connects to the database, migrated or not.
func (a *app) postgres(ctx context.Context) (*pgxpool.Pool, error) {
	db, err := a.usualDatabase(ctx)
	if err != nil {
		return nil, err
	}
	return db.Pool, ping(ctx, db.Pool)
}

// usualDatabase is the one of --database-url. It does not connect yet.
func (a *app) usualDatabase(ctx context.Context) (namedDatabase, error) {
	url := cmp.Or(a.databaseURL, a.getenv("DATABASE_URL"))
	if url == "" {
		return namedDatabase{}, usagef("no database: give --database-url or set DATABASE_URL")
	}
	config, err := poolConfig(url)
	if err != nil {
		return namedDatabase{}, err
	}
	name, err := a.schema()
	if err != nil {
		return namedDatabase{}, err
	}
	return a.openDatabase(ctx, cmp.Or(config.ConnConfig.Database, config.ConnConfig.User), config, name)
}

func poolConfig(url string) (*pgxpool.Config, error) {
	config, err := pgurl.Parse(url)
	if err != nil {
		return nil, usagef("the database URL %w", err)
	}
	conn := config.ConnConfig
	conn.DefaultQueryExecMode = pgx.QueryExecModeExec // works under any pooler
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, connectTimeout)
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "eventctl")
	return config, nil
}

func (a *app) openDatabase(ctx context.Context, name string, config *pgxpool.Config, tables schema.Name) (namedDatabase, error) {
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err == nil {
		a.closers = append(a.closers, pool.Close)
	}
	return namedDatabase{name, pool, tables}, err
}

func ping(ctx context.Context, pool *pgxpool.Pool) error {
	conn := pool.Config().ConnConfig
	ctx, cancel := context.WithTimeout(ctx, 2*conn.ConnectTimeout)
	defer cancel()
	if err := pool.Ping(ctx); err != nil {
		return admin.CannotConnect(&conn.Config, err)
	}
	return nil
}

// store connects to the database, and checks that it is migrated.
func (a *app) store(ctx context.Context) (*admin.Store, error) {
	name, err := a.schema()
	if err != nil {
		return nil, err
	}
	pool, err := a.postgres(ctx)
	if err != nil {
		return nil, err
	}
	store := admin.New(pool, name)
	return store, store.Check(ctx)
}
