package inbox_test

import (
	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/testenv"
)

var byOperator = dlq.Action{Group: "lights", Reason: "the test says so"}

func (r *rig) deadLetters() *dlq.Queue {
	r.t.Helper()
	queue, err := dlq.New(r.pool, dlq.Config{Schema: r.schema})
	testenv.Check(r.t, err)
	return queue
}

func (r *rig) replay(id string) {
	r.t.Helper()
	testenv.Check(r.t, r.deadLetters().Replay(r.t.Context(), byOperator, id))
}

func (r *rig) unregister(eventType string, major int) {
	r.t.Helper()
	name, err := schema.Parse(r.schema)
	testenv.Check(r.t, err)
	_, err = admin.New(r.pool, name).Unregister(r.t.Context(), admin.Action(byOperator), admin.Selection{Type: eventType, Major: &major}, false)
	testenv.Check(r.t, err)
}

func (r *rig) discard(id string) {
	r.t.Helper()
	testenv.Check(r.t, r.deadLetters().Discard(r.t.Context(), byOperator, id))
}
