package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/outbox"
	"github.com/kazmaps/eventkit/topics"
)

// tablesWith lists the tables that have a text anywhere, as it is or as bytes.
func tablesWith(db *admintest.Database, text string) (tables []string) {
	for _, table := range db.Texts(`SELECT tablename::text FROM pg_tables WHERE schemaname = $1 ORDER BY 1`, db.Schema) {
		if len(db.Texts(`SELECT '' FROM `+table+` t WHERE strpos(t::text, $1) > 0 OR strpos(t::text, $2) > 0`, text, fmt.Sprintf("%x", text))) > 0 {
			tables = append(tables, table)
		}
	}
	return tables
}

func withValue(r envelope.Record, value string) envelope.Record {
	r.Value = []byte(value)
	return r
}

func TestEraseLeavesAValueInNoTable(t *testing.T) {
	t.Parallel()
	const email = "ann@example.com"
	db := admintest.NewDatabase(t)
	g, other, sh := db.Group("g", admintest.Key("made")), db.Group("other", admintest.Key("made")), newShell(t, db)
	inbox.HandleRawJob(g.Consumer, []string{"jobs"}, func(ctx context.Context, _ inbox.Raw) error {
		_, err := inbox.Step(ctx, "look up", func(context.Context) (string, error) { return email, nil })
		return errors.Join(err, dlq.Permanent(errors.New("no mailbox for "+email)))
	})
	g.Run(nil)
	hers := `{"user":{"Email":"` + email + `"}}`
	for id, value := range map[string]string{
		"dead": hers, "discarded": hers, "corrected": hers, "broken": `{"n":tru,"email":"` + email + `"`,
		"framed": "\x00\x00\x00\x00\x01" + hers, "bob": `{"email":"bob@example.com"}`,
	} {
		g.Kill(withValue(admintest.Record("made", id, "of-"+id), value), "refused "+value)
	}
	other.Kill(withValue(admintest.Record("made", "keyed", email), hers), "bug")
	g.Deliver(withValue(admintest.Record("jobs", "job", "j"), hers))
	awaitDead(t, db, 8)
	sh.run(exitFine, "dlq discard discarded --group g --reason r")
	sh.run(exitFine, "dlq discard keyed --group other --reason r")
	sh.run(exitFailed, "dlq replay corrected --group g --reason r --wait --data {}")
	before := tablesWith(db, email)
	if got := strings.Join(before, " "); got != "audit corrections discarded_records events failures steps" {
		t.Fatalf("it begins in %s", got)
	}

	erase := "erase --match email=" + email
	sh.run(exitUsage, erase).has("--reason")
	sh.run(exitUsage, "erase --reason r")
	sh.run(exitUsage, "erase --reason r --aggregate", "")
	sh.run(exitUsage, "erase --reason r --match "+email).lacks(email)
	sh.run(exitFine, erase+" --dry-run").has("Would erase 5 events")
	if got := tablesWith(db, email); len(got) != len(before) {
		t.Fatalf("after a dry run it is in %s", got)
	}
	sh.run(exitFine, erase+" --reason", "asked by "+email).lacks(email).
		has("Erased 5 events with their errors and steps, 1 correction and 2 discarded records.", "What stays", "made.dlq")
	if got := tablesWith(db, email); got != nil {
		t.Errorf("it is still in %s", got)
	}
	db.Want(`SELECT event_id FROM dead_letters`, "bob")
	db.Want(`SELECT reason || ' ' || outcome FROM audit_trail WHERE action = 'erase' AND event_id = ''`, "asked by *** erased")
	sh.run(exitFine, erase+" --reason again").has("Erased 0 events")

	g.Fix()
	g.Deliver(withValue(admintest.Record("made", "dead", "of-dead"), hers))
	g.WantEffects()
}

func TestEraseLeavesWhatIsOnItsWayToFinishAndSaysSo(t *testing.T) {
	s := newStage(t)
	person := event.ReviewCreated{ReviewID: 4242, PlaceID: 2, UserID: 3, Rating: 5}
	aggregate := person.AggregateID()
	box, err := outbox.New(s.Pool, outbox.Config{Service: "review", Schema: s.Schema, Logger: testenv.Logger(t)})
	s.Must(err)
	s.Must(pgx.BeginFunc(t.Context(), s.Pool, func(tx pgx.Tx) error {
		return box.Schedule(t.Context(), tx, "reminder", time.Now().Add(time.Hour), event.New(person))
	}))
	g := s.consumer()
	g.Kill(admintest.Record(s.made, "dead", aggregate), "bug")
	g.Deliver(admintest.Record(s.made, "behind", aggregate))
	s.sh.run(exitFine, "find --json", aggregate).values("kind", "scheduled; parked; parked")
	s.sh.run(exitFine, "find reminder --json").values("kind", "scheduled")

	erase := "erase --reason r --aggregate " + aggregate
	p := s.sh.run(exitFailed, erase).has("Erased 2 events", "Left to finish", "behind "+s.group, "1 event on the way").lacks(aggregate)
	until, err := time.Parse(time.RFC3339, p.find(s.made+`, until (\S+)`))
	if err != nil || time.Until(until) < topics.Regular {
		t.Errorf("the topic keeps it until %s, %v", until, err)
	}
	g.Run(nil)
	g.AwaitEffects(1)
	s.sh.run(exitFine, erase+" --json").values("removed under_way", "0 0")
	s.sh.run(exitFailed, "find", aggregate).has("no trace")
	if got := tablesWith(s.Database, aggregate); got != nil {
		t.Errorf("it is still in %s", got)
	}
}
