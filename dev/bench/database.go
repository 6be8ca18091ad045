package main

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/schema"
)

// A fixture is a database that is filled once, and copied for each run.
type fixture struct {
	key  string
	base *fixture // what it starts from; nil for an empty database
	fill func(context.Context, database) error
}

type database struct {
	*pgxpool.Pool
	name, url string
}

func (db database) run(ctx context.Context, sql string, args ...any) error {
	_, err := db.Exec(ctx, sql, args...)
	return err
}

func (db database) count(ctx context.Context, sql string, args ...any) (n int, err error) {
	err = db.QueryRow(ctx, sql, args...).Scan(&n)
	return n, err
}

// withoutFlush is added to the URL for work that is not timed.
const withoutFlush = "&synchronous_commit=off"

const createTables = createEffects + ";" + createDelays + ";" + createReviews + ";" + createPlainOutbox + ";" + createPlainInbox + ";" + createDebeziumOutbox

// blank has every contender's tables, all empty.
var blank = fixture{key: "the tables", fill: func(ctx context.Context, db database) error {
	name, err := schema.Parse("")
	if err != nil {
		return err
	}
	if err := schema.Migrate(ctx, db.Pool, name); err != nil {
		return err
	}
	return db.run(ctx, createTables)
}}

// fresh returns a copy of the fixture that lasts for this run.
func (l *lab) fresh(ctx context.Context, f fixture) (database, error) {
	template, err := l.template(ctx, f)
	if err != nil {
		return database{}, err
	}
	db, err := l.copyOf(ctx, template, "")
	if err != nil {
		return db, err
	}
	l.afterRun.add(func() {
		db.Close()
		l.drop(ctx, db.name)
	})
	return db, settle(ctx)
}

// template returns the name of the fixture's database, which it makes on first use.
func (l *lab) template(ctx context.Context, f fixture) (name string, err error) {
	if name, ok := l.templates[f.key]; ok {
		return name, nil
	}
	base := "template0"
	if f.base != nil {
		if base, err = l.template(ctx, *f.base); err != nil {
			return "", err
		}
	}
	progress("preparing %s", f.key)
	db, err := l.copyOf(ctx, base, withoutFlush)
	if err != nil {
		return "", err
	}
	defer db.Close()
	if err = f.fill(ctx, db); err == nil {
		err = db.vacuum(ctx)
	}
	if err != nil {
		l.drop(ctx, db.name)
		return "", fmt.Errorf("preparing %s: %w", f.key, err)
	}
	l.templates[f.key] = db.name
	return db.name, nil
}

// vacuum does what autovacuum would have: it leaves alone the tables that were never written.
func (db database) vacuum(ctx context.Context) error {
	var tables *string
	err := db.QueryRow(ctx, `SELECT string_agg(relid::regclass::text, ', ') FROM pg_stat_user_tables WHERE pg_relation_size(relid) > 8192`).Scan(&tables)
	if err != nil || tables == nil {
		return err
	}
	return db.run(ctx, "VACUUM ANALYZE "+*tables)
}

// copyOf makes and opens a database. The settings are appended to its URL.
func (l *lab) copyOf(ctx context.Context, template, settings string) (database, error) {
	name := l.unique()
	create := "CREATE DATABASE " + name + " TEMPLATE " + template
	if l.PostgresVersion >= "15" {
		create += " STRATEGY FILE_COPY" // the only way before 15, and much the faster for a large one
	}
	if _, err := l.admin.Exec(ctx, create); err != nil {
		return database{}, err
	}
	return l.open(ctx, name, settings)
}

func (l *lab) open(ctx context.Context, name, settings string) (database, error) {
	address, err := url.Parse(l.DatabaseURL)
	if err != nil {
		return database{}, err
	}
	address.Path = "/" + name
	db := database{name: name, url: address.String() + settings}
	db.Pool, err = pgxpool.New(ctx, db.url)
	return db, err
}

func (l *lab) drop(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if _, err := l.admin.Exec(ctx, "DROP DATABASE "+name+" WITH (FORCE)"); err != nil {
		progress("database %s is left behind: %v", name, err)
	}
}
