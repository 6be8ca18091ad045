package orm

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"
	"github.com/pressly/goose/v3"
	"go.uber.org/goleak"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/outbox"
)

func TestMain(m *testing.M) {
	// GORM's cache of prepared statements has a goroutine that nothing stops.
	testenv.Main(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

type Review struct {
	ID     int64 `db:"id"`
	Rating int   `db:"rating"`
}

func (r Review) created() event.Event[event.ReviewCreated] {
	return event.New(event.ReviewCreated{ReviewID: r.ID, PlaceID: 7, UserID: 1234, Rating: r.Rating})
}

var errUndone = errors.New("undone")

// service has the table reviews, with no key so that a repeated write would show.
type service struct {
	t      *testing.T
	schema string
	pool   *pgxpool.Pool
	db     *sql.DB
	box    *outbox.Outbox
}

func newService(t *testing.T) *service {
	s := &service{t: t}
	s.pool, s.schema = testenv.Schema(t)
	s.db = stdlib.OpenDBFromPool(s.pool)
	t.Cleanup(func() { testenv.Check(t, s.db.Close()) })
	var err error
	s.box, err = outbox.New(s.pool, outbox.Config{Service: "review", Schema: s.schema})
	testenv.Check(t, err)
	_, err = s.pool.Exec(t.Context(), `CREATE TABLE reviews (id bigint, rating int)`)
	testenv.Check(t, err)
	return s
}

func (s *service) gorm(prepare bool) *gorm.DB {
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: s.db}), &gorm.Config{PrepareStmt: prepare, Logger: logger.Discard})
	testenv.Check(s.t, err)
	return db
}

func (s *service) want(sql string, want ...string) {
	s.t.Helper()
	rows, _ := s.pool.Query(s.t.Context(), sql)
	got, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil || !slices.Equal(got, want) {
		s.t.Errorf("%s: got %q, %v, want %q", sql, got, err, want)
	}
}

// publish makes each of the outbox's calls, and fails for the second review.
func (s *service) publish(ctx context.Context, tx *sql.Tx, r Review) error {
	later := time.Now().Add(time.Hour)
	err := errors.Join(s.box.AddSQL(ctx, tx, r.created()), s.box.AddSQL(ctx, tx, r.created(), r.created()),
		s.box.ScheduleSQL(ctx, tx, fmt.Sprint("kept", r.ID), later, r.created()), s.box.ScheduleSQL(ctx, tx, "cancelled", later, r.created()))
	cancelled, unscheduleErr := s.box.UnscheduleSQL(ctx, tx, "cancelled")
	if err = errors.Join(err, unscheduleErr); err != nil || !cancelled {
		s.t.Errorf("got %v, and cancelled is %t", err, cancelled)
	}
	if r.ID == 2 {
		return errUndone
	}
	return nil
}

func TestEventsCommitAndRollBackWithEachLibrarysTransaction(t *testing.T) {
	t.Parallel()
	withGORM := func(db func(*service) *gorm.DB) func(context.Context, *service, Review) error {
		return func(ctx context.Context, s *service, r Review) error {
			return db(s).WithContext(ctx).Transaction(func(tx *gorm.DB) error {
				if err := tx.Create(&r).Error; err != nil {
					return err
				}
				return s.publish(ctx, outbox.SQLTx(tx.Statement.ConnPool), r)
			})
		}
	}
	for name, write := range map[string]func(context.Context, *service, Review) error{
		"GORM":                  withGORM(func(s *service) *gorm.DB { return s.gorm(false) }),
		"GORM with PrepareStmt": withGORM(func(s *service) *gorm.DB { return s.gorm(true) }),
		"GORM with a session's PrepareStmt": withGORM(func(s *service) *gorm.DB {
			return s.gorm(true).Session(&gorm.Session{PrepareStmt: true})
		}),
		"sqlx": func(ctx context.Context, s *service, r Review) error {
			tx, err := sqlx.NewDb(s.db, "pgx").BeginTxx(ctx, nil)
			if err != nil {
				return err
			}
			defer func() { _ = tx.Rollback() }()
			if _, err := tx.NamedExecContext(ctx, `INSERT INTO reviews VALUES (:id, :rating)`, r); err != nil {
				return err
			}
			if err := s.publish(ctx, tx.Tx, r); err != nil {
				return err
			}
			return tx.Commit()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newService(t)
			testenv.Check(t, s.box.Migrate(t.Context()))
			testenv.Check(t, write(t.Context(), s, Review{1, 5}))
			if err := write(t.Context(), s, Review{2, 5}); !errors.Is(err, errUndone) {
				t.Errorf("got %v", err)
			}
			s.want(`SELECT id::text FROM reviews`, "1")
			s.want(`SELECT aggregate_id FROM outbox`, "review:1", "review:1", "review:1")
			s.want(`SELECT key FROM outbox_scheduled`, "kept1")
		})
	}
}

func TestGORMOutsideATransactionIsRefused(t *testing.T) {
	t.Parallel()
	s := newService(t)
	for _, conn := range []gorm.ConnPool{s.gorm(false).Statement.ConnPool, s.gorm(true).Statement.ConnPool, nil, (*gorm.PreparedStmtTX)(nil), &gorm.PreparedStmtTX{}} {
		if err := s.box.AddSQL(t.Context(), outbox.SQLTx(conn), Review{1, 5}.created()); err == nil || !strings.Contains(err.Error(), "inside a transaction") {
			t.Errorf("%T: got %v", conn, err)
		}
	}
}

func TestGooseRunsThePrintedMigration(t *testing.T) {
	t.Parallel()
	s, ctx := newService(t), t.Context()
	eventctl := testenv.Build(t, "github.com/kazmaps/eventkit/cmd/eventctl")
	script, err := exec.CommandContext(ctx, eventctl, "migrate", "--print", "--format", "goose", "--schema", s.schema).Output()
	testenv.Check(t, err)
	// After an upgrade of eventkit, the script is printed into a second file.
	files := fstest.MapFS{"00001_eventkit.sql": {Data: script}, "00002_eventkit.sql": {Data: script}}
	provider, err := goose.NewProvider(goose.DialectPostgres, s.db, files)
	testenv.Check(t, err)
	if applied, err := provider.Up(ctx); err != nil || len(applied) != 2 {
		t.Fatalf("goose applied %v: %v", applied, err)
	}
	name, err := schema.Parse(s.schema)
	testenv.Check(t, err)
	testenv.Check(t, schema.Check(ctx, s.pool, name))
	testenv.Check(t, pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error { return s.box.Add(ctx, tx, Review{1, 5}.created()) }))

	_, err = provider.DownTo(ctx, 0)
	testenv.Check(t, err)
	s.want(`SELECT aggregate_id FROM outbox`, "review:1")
}
