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

func (r *rig) admin() *admin.Store {
	r.t.Helper()
	name, err := schema.Parse(r.schema)
	testenv.Check(r.t, err)
	return admin.New(r.pool, name)
}

// pause pauses a type, or the group for "".
func (r *rig) pause(eventType string) (resume func()) {
	r.t.Helper()
	_, err := r.admin().Pause(r.t.Context(), adminAction, eventType, 0)
	testenv.Check(r.t, err)
	r.heartbeats()
	return func() {
		_, err := r.admin().Resume(r.t.Context(), adminAction, eventType)
		testenv.Check(r.t, err)
	}
}

func (r *rig) unregister(eventType string, major int) {
	r.t.Helper()
	_, err := r.admin().Unregister(r.t.Context(), adminAction, admin.Selection{Type: eventType, Major: &major}, false)
	testenv.Check(r.t, err)
}

func (r *rig) discard(id string) {
	r.t.Helper()
	testenv.Check(r.t, r.deadLetters().Discard(r.t.Context(), byOperator, id))
}

var adminAction = admin.Action{Group: byOperator.Group, Actor: byOperator.Actor, Reason: byOperator.Reason}
