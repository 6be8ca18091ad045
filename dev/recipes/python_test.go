package recipes

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

const pythonProgram = `
import json, os, psycopg

def send_parcel(conn):
    with conn.transaction():
        [parcel_id] = conn.execute("INSERT INTO parcels DEFAULT VALUES RETURNING id").fetchone()
        conn.execute("SELECT eventkit.add_event('shop', 'parcel.sent', %s, %s)",
                     (f"parcel:{parcel_id}", json.dumps({"parcel_id": parcel_id})))

with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as conn:
    conn.execute("CREATE TABLE parcels (id bigserial)")
    with conn.transaction(force_rollback=True):
        send_parcel(conn)
    send_parcel(conn)
`

func TestAGoServiceHandlesWhatPythonCommits(t *testing.T) {
	const python = "/usr/bin/python3" // the one that Debian's psycopg is for
	if exec.CommandContext(t.Context(), python, "-c", "import psycopg").Run() != nil {
		testenv.Lacks(t, python+" has no psycopg")
	}
	eventctl := testenv.Build(t, "github.com/kazmaps/eventkit/cmd/eventctl")
	setUpServers(t)

	const commands = `
		eventctl migrate
		eventctl relay --service shop`

	migrate, relay, _ := strings.Cut(strings.TrimSpace(commands), "\n")
	testenv.Check(t, testenv.Start(t, nil, eventctl, strings.Fields(migrate)[1:]...).Wait())
	billing := openAs(t, eventkit.Config{Service: "billing"})
	inbox.Handle(billing.Consumer, charge)
	run(t, billing)
	testenv.Check(t, billing.Broker.EnsureTopics(t.Context(), catalog.Topics()...))
	testenv.Start(t, nil, eventctl, strings.Fields(relay)[1:]...)

	testenv.Check(t, testenv.Start(t, nil, python, "-c", pythonProgram).Wait())
	awaitEffects(t, billing, "charge parcel:2")
}
