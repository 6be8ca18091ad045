package orm

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	"gorm.io/gorm"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/eventtest"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/outbox"
)

// within is the manual's recipe: it returns a db that works in tx.
func within(ctx context.Context, db *gorm.DB, tx *sql.Tx) *gorm.DB {
	db = db.Session(&gorm.Session{Context: ctx, NewDB: true})
	db.Statement.ConnPool = tx
	return db
}

func TestAHandlersWritesCommitWithTheClaim(t *testing.T) {
	t.Parallel()
	type write func(context.Context, *sql.Tx, Review) error
	withGORM := func(prepare bool) func(*service) write {
		return func(s *service) write {
			db := s.gorm(prepare)
			return func(ctx context.Context, tx *sql.Tx, r Review) error {
				db := within(ctx, db, tx)
				if r.ID == 1 {
					return db.Create(&r).Error
				}
				return db.Transaction(func(nested *gorm.DB) error { return nested.Create(&r).Error })
			}
		}
	}
	for name, open := range map[string]func(*service) write{
		"GORM":                  withGORM(false),
		"GORM with PrepareStmt": withGORM(true),
		"sqlx": func(s *service) write {
			db := sqlx.NewDb(s.db, "pgx")
			return func(ctx context.Context, tx *sql.Tx, r Review) error {
				insert, args, err := db.BindNamed(`INSERT INTO reviews VALUES (:id, :rating) RETURNING *`, r)
				if err != nil {
					return err
				}
				return (&sqlx.Tx{Tx: tx, Mapper: db.Mapper}).GetContext(ctx, &r, insert, args...)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, broker := newService(t), eventtest.NewBroker(t)
			box := broker.Outbox(s.pool, outbox.Config{Service: "review", Schema: s.schema, Logger: testenv.Logger(t)})
			consumer, err := inbox.New(s.pool, inbox.Config{Service: "search", Schema: s.schema, Logger: testenv.Logger(t)})
			testenv.Check(t, err)
			write := open(s)
			// Each event's first attempt writes, and then fails.
			inbox.HandleSQL(consumer, func(ctx context.Context, tx *sql.Tx, e event.Event[event.ReviewCreated]) error {
				if err := write(ctx, tx, Review{e.Payload.ReviewID, inbox.Attempt(ctx)}); err != nil || inbox.Attempt(ctx) > 1 {
					return err
				}
				return errUndone
			})
			broker.Run(consumer)
			first, second := Review{1, 5}.created(), Review{2, 5}.created()
			testenv.Check(t, pgx.BeginFunc(t.Context(), s.pool, func(tx pgx.Tx) error { return box.Add(t.Context(), tx, first, second, first) }))
			broker.Wait()
			s.want(`SELECT format('%s at attempt %s', id, rating) FROM reviews ORDER BY id`, "1 at attempt 2", "2 at attempt 2")
		})
	}
}
