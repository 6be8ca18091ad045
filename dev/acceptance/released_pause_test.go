package acceptance

import (
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestAPauseWarnsOnlyWhileAReleasedReplicaIsLive(t *testing.T) {
	t.Parallel()
	type own struct{}
	program, eventctl := testenv.BuildReleased(t, "testdata/released"), testenv.Build(t, module+"/cmd/eventctl")
	db := openDatabase(t, testenv.Database(t), "")
	s := newSystem(t, kindsOf[own](), setting{producer: db})
	db.exec(t, "CREATE TABLE writing AS SELECT false AS wanted, 0 AS last")
	s.consume(s.newConsumer(s.group))
	released := testenv.Start(t, nil, program, db.url, strings.Join(s.brokers, ","), s.group, s.odd, s.even)
	released.Await(t, "both replicas", func() bool { return len(query[string](t, db, `SELECT host FROM eventkit.replicas`)) == 2 })

	warns := func() bool {
		pause := testenv.Start(t, nil, eventctl, "group", "pause", "--database-url", db.url, "--group", s.group, "--reason", "r")
		testenv.Check(t, pause.Wait())
		return strings.Contains(pause.Output(), "it knows no pause")
	}
	if !warns() {
		t.Error("there is no warning")
	}
	released.Kill()
	db.exec(t, `UPDATE eventkit.replicas SET seen_at = seen_at - interval '1 minute'`)
	if warns() {
		t.Error("there is a warning, although only a new replica is live")
	}
}
