package acceptance

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/provision"
)

// newRole returns d as seen by a new role, which has the grants with its name in place of ROLE.
func (d database) newRole(t *testing.T, grants string) database {
	role := "eventkit_test_" + provision.Unique()
	d.exec(t, "CREATE ROLE "+role+";"+strings.ReplaceAll(grants, "ROLE", role))
	t.Cleanup(func() { d.exec(t, "DROP OWNED BY "+role+"; DROP ROLE "+role) })
	return openDatabase(t, d.url+"&role="+role, d.schema, roomy)
}

const leastGrants = `
REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA eventkit FROM PUBLIC;
GRANT USAGE ON SCHEMA eventkit TO ROLE;
GRANT SELECT ON eventkit.eventkit_migrations TO ROLE;
GRANT ALL ON effects, effects_id_seq TO ROLE`

var grantsToRun = regexp.MustCompile(`run: ((GRANT [^;]+; ?)+)`)

// grantAsTold runs the statements that a message names.
func (d database) grantAsTold(t *testing.T, message string) {
	t.Helper()
	told := grantsToRun.FindStringSubmatch(message)
	if told == nil {
		t.Fatalf("no missing grant is named in: %s", message)
	}
	d.exec(t, told[1])
}

func TestTheGrantsThatAConsumerAndItsMiddlewareAskForSuffice(t *testing.T) {
	t.Parallel()
	type own struct{}
	owner, logs := openDatabase(t, testenv.Database(t), ""), newLogs(t)
	s := newSystem(t, kindsOf[own](), setting{producer: owner, logger: logs.logger})
	s.consumer = owner.newRole(t, leastGrants)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	owner.grantAsTold(t, fmt.Sprint(s.newConsumer(s.group).Run(ctx, s.broker)))
	_, err := inbox.Middleware(s.bareConsumer(s.group))(nil)(message.NewMessage("first", nil))
	owner.grantAsTold(t, fmt.Sprint(err))

	s.relay(s.box)
	e := s.openEntrances()
	s.consumer = owner // for eventctl
	e.exercise("account")
	s.incident("granted")
	e.close()
	if strings.Contains(logs.String(), "42501") {
		t.Error("a statement was refused")
	}
}

func TestTheMiddlewareAndTheReceiverNameMissingGrantsAndWaitForThem(t *testing.T) {
	t.Parallel()
	type router struct{}
	type hook struct{}
	for name, k := range map[string]kinds{"a Router": kindsOf[router](), "a webhook": kindsOf[hook]()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			owner, logs := openDatabase(t, testenv.Database(t), ""), newLogs(t)
			s := newSystem(t, k, setting{producer: owner, logger: logs.logger})
			s.consumer = owner.newRole(t, leastGrants)
			s.relay(s.box)
			e := &entrances{system: s}
			if name == "a Router" {
				e.route(s.group)
			} else {
				e.groups = []string{s.group}
				e.receive(s.newConsumer(s.group))
			}
			first := e.publish("account", 1)
			e.wantRefused(first)
			testenv.Eventually(t, "the log names the grants", func() bool { return grantsToRun.MatchString(logs.String()) })
			owner.grantAsTold(t, logs.String())
			e.finish(first)

			// A repeat takes other statements.
			e.finish(first)
			if name == "a Router" {
				twice := s.event("account", 2)
				s.check(s.commit(t.Context(), twice, twice))
				s.awaitCommitted()
				s.await("account", 2)
			}
			if strings.Contains(logs.String(), "42501") {
				t.Error("a statement was refused")
			}
		})
	}
}

func (d database) exec(t *testing.T, sql string) {
	t.Helper()
	_, err := d.pool.Exec(context.Background(), sql)
	testenv.Check(t, err)
}
