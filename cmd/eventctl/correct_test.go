package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/topics"
)

func rated(rating int) string {
	return fmt.Sprintf(`{"review_id":12,"place_id":2,"user_id":3,"rating":%d}`, rating)
}

func reviewRecord(id string, rating int) envelope.Record {
	r := admintest.Record(topics.ReviewCreated, id, event.ReviewCreated{ReviewID: 12}.AggregateID())
	r.Value = []byte(rated(rating))
	return r
}

// reviewGroup records each review's id and rating, and refuses a rating of 1.
func reviewGroup(db *admintest.Database, name string) *admintest.Group {
	g := db.Group(name)
	inbox.Handle(g.Consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[event.ReviewCreated]) error {
		if e.Payload.Rating == 1 {
			return dlq.Permanent(errors.New("too low"))
		}
		_, err := tx.Exec(ctx, `INSERT INTO effects (group_name, event_id) VALUES ($1, $2)`, name, fmt.Sprint(e.ID, ":", e.Payload.Rating))
		return err
	})
	return g
}

func TestACorrectionRunsUnderTheSameIDInTheSamePlaceInOneGroup(t *testing.T) {
	t.Parallel()
	db := admintest.NewDatabase(t)
	g, other, sh := reviewGroup(db, "g"), reviewGroup(db, "other"), newShell(t, db)
	for _, group := range []*admintest.Group{g, other} {
		group.Run(nil)
		group.Deliver(reviewRecord("first", 1), reviewRecord("second", 5))
	}
	correct := "dlq replay first --group g --reason typo --wait --data"
	for data, want := range map[string]string{
		rated(9): "rating",
		strings.Replace(rated(4), "rating", "ratign", 1): `no field "ratign"`,
		strings.Replace(rated(4), "12", "13", 1):         "may not change the event's aggregate",
		`{"review_id":`:                                  "payload is refused",
	} {
		sh.run(exitFailed, correct, data).has(want)
	}
	sh.run(exitUsage, correct, "")
	sh.run(exitUsage, "dlq replay --all --group g --reason r --data", rated(4)).has("one event id")
	sh.run(exitFailed, "dlq replay second --group g --reason r --data", rated(4)).has("is not dead")
	db.Want(`SELECT action FROM audit`)

	file := filepath.Join(t.TempDir(), "review.json")
	db.Must(os.WriteFile(file, []byte("\ufeff"+rated(4)+"\r\n"), 0o600))
	sh.run(exitFine, correct, "@"+file).has("first corrected", "first handled")
	g.AwaitEffects(2)
	g.WantEffects("first:4", "second:5")
	db.Want(`SELECT group_name || ' ' || readable(record_value) FROM stored_events WHERE state = 'dead'`, "other "+rated(1))
	db.Want(`SELECT concat_ws(' ', action, actor, reason, outcome, readable(value_before)) FROM audit_trail JOIN corrections ON audit_id = id`,
		"correct on-call typo handled "+rated(1))
}

func TestACorrectionReplacesSomebodyElsesOnlyIfThatWasSeen(t *testing.T) {
	t.Parallel()
	g := reviewGroup(admintest.NewDatabase(t), "g")
	g.Run(nil)
	g.Deliver(reviewRecord("e", 1))
	sh := newShell(t, g.Database)
	correct := "dlq replay e --group g --reason r --wait --actor "
	sh.run(exitFailed, correct+"ann --data", rated(1)).has("e died again")
	stale := sh.run(exitFine, "dlq show e --group g").find(`Revision +(\d+)`)
	sh.run(exitFailed, correct+"ann --data", rated(1)).has("e died again")

	sh.run(exitFailed, correct+"bob --data", rated(3)).has("corrected meanwhile, by ann", "--revision")
	sh.run(exitFailed, correct+"bob --revision "+stale+" --data", rated(3)).has("corrected meanwhile")
	latest := sh.run(exitFine, "dlq show e --group g").find(`Revision +(\d+)`)
	sh.run(exitFine, correct+"bob --revision "+latest+" --data", rated(3))
	g.WantEffects("e:3")
}

func TestPublishRefusesAnIDThatAGroupHas(t *testing.T) {
	s := newStage(t)
	g := reviewGroup(s.Database, "g")
	g.Deliver(reviewRecord("done", 5), reviewRecord("dead", 1))
	publish := "publish review.created --reason r --data " + rated(4) + " --event-id"
	s.sh.run(exitFailed, publish, "dead").has("eventctl dlq replay dead --group g --data").lacks("Sent")
	s.sh.run(exitFailed, publish, "done").has("has already handled event done")
	s.Want(`SELECT action FROM audit`)
}
