package launch_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

func TestASynchronousStandbyHoldsCommitsBackAndCanBePromoted(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	primary, err := launch.StartPostgres(ctx, launch.PostgresConfig{Settings: map[string]string{"fsync": "off"}})
	testenv.Check(t, err)
	t.Cleanup(primary.Close)
	standby, err := primary.StartStandby(ctx, true)
	testenv.Check(t, err)
	t.Cleanup(standby.Close)
	pool := testenv.Pool(t, launch.PrimaryURL(primary, standby))
	_, err = pool.Exec(ctx, "CREATE TABLE kept AS SELECT 1 AS n")
	testenv.Check(t, err)
	testenv.Check(t, primary.AwaitStandbys(ctx))

	standby.Stop()
	brief, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	if _, err := pool.Exec(brief, "INSERT INTO kept VALUES (2)"); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a commit without the standby: %v", err)
	}

	primary.Crash()
	testenv.Check(t, standby.Restart(ctx))
	testenv.Check(t, standby.Promote(ctx))
	pool.Reset()
	tag, err := pool.Exec(ctx, "DELETE FROM kept")
	if err != nil || tag.RowsAffected() != 1 {
		t.Errorf("the promoted standby had %d rows, want 1: %v", tag.RowsAffected(), err)
	}
}
