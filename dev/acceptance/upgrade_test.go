package acceptance

import (
	"context"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
)

// migrateAhead does to the database what a later release's Migrate would.
func (s *system) migrateAhead(breaking bool) {
	_, err := s.producer.pool.Exec(s.t.Context(), `
		ALTER TABLE outbox ADD COLUMN later text;
		ALTER TABLE inbox ADD COLUMN later text;
		ALTER TABLE events ADD COLUMN later text;
		ALTER TABLE audit ADD COLUMN later text;
		CREATE TABLE later (id int)`)
	s.check(err)
	_, err = s.producer.pool.Exec(s.t.Context(), `INSERT INTO eventkit_migrations (version, name, breaking) VALUES (900, 'later', $1)`, breaking)
	s.check(err)
}

// In a rolling deploy the first new replica migrates under the old ones, which may also restart.
func TestDatabaseNewerThanTheCodeIsUsed(t *testing.T) {
	t.Parallel()
	type own struct{}
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t)})
	stop := s.start()
	s.add("account", 1, 2)
	s.awaitQuiet()
	s.migrateAhead(false)
	dead := s.breakDown("mixed")
	stop()
	s.check(s.box.Migrate(t.Context()))
	s.start()
	s.recover("mixed", dead)
}

func TestDatabaseWithABreakingMigrationIsRefused(t *testing.T) {
	t.Parallel()
	type own struct{}
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t)})
	s.add("account", 1, 1)
	s.migrateAhead(true)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	consumer := s.newConsumer(s.group)
	for name, err := range map[string]error{
		"the outbox's Migrate": s.box.Migrate(ctx), "Relay": s.box.Relay(ctx, s.broker),
		"the consumer's Migrate": consumer.Migrate(ctx), "Run": consumer.Run(ctx, s.broker),
	} {
		if err == nil {
			t.Fatalf("%s accepted the database", name)
		}
		contains(t, name+"'s error", err.Error(), "migration 900", "upgrade eventkit")
	}
	contains(t, "status", s.eventctl(1, "status"), "migration 900", "upgrade eventkit")
	if pending := query[int64](t, s.producer, `SELECT id FROM outbox`); len(pending) != 1 {
		t.Errorf("%d events are pending, want the one left alone", len(pending))
	}
}
