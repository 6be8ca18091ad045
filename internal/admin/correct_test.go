package admin_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/admin/catalog"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestACorrectionKeepsWhatTheOldValueSaidOfItsEvent(t *testing.T) {
	t.Parallel()
	const (
		head  = `{"eventId":"doc","eventName":"made","version":"1","aggregateId":"a","occurredAt":"2026-01-31T09:00:00Z","correlationId":"c","source":"s",`
		cloud = `{"specversion":"1.0","source":"shop","type":"made","id":"7","data":`
	)
	for name, c := range map[string]struct{ value, data, refusal string }{
		"a document's payload":    {head + `"n":"bad"}`, `{"n":"good"}`, ""},
		"a whole document":        {head + `"n":"bad"}`, head + `"n":"good"}`, ""},
		"a CloudEvent's data":     {cloud + `{"n":"bad"}}`, `{"n":"good"}`, ""},
		"a whole CloudEvent":      {cloud + `{"n":"bad"}}`, cloud + `{"n":"good"}}`, ""},
		"another aggregate":       {head + `"n":"bad"}`, strings.Replace(head, `"a"`, `"b"`, 1) + `"n":"good"}`, "may not change the event's aggregate"},
		"another type":            {cloud + `{"n":"bad"}}`, strings.Replace(cloud, "made", "sold", 1) + `{}}`, "may not change the event's type"},
		"another id field":        {`{"n":"bad","order_id":5}`, `{"n":"good","order_id":6}`, "its field order_id"},
		"a field that is no id":   {`{"n":"bad","order_id":5,"count":5}`, `{"n":"good","order_id":"5","count":6}`, ""},
		"a token that was masked": {`{"n":"bad","token":"a1b2c3d4"}`, `{"n":"good","token":"***"}`, "masked"},
		"too much":                {`{"n":"bad"}`, strings.Repeat(" ", admin.MaxCorrection+1), "want at most"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := admintest.NewDatabase(t).Group("g")
			var calls []envelope.Envelope
			inbox.HandleRaw(g.Consumer, []string{"made"}, func(_ context.Context, _ pgx.Tx, r inbox.Raw) error {
				calls = append(calls, r.Envelope)
				if !strings.Contains(string(r.Record.Value), "good") {
					return dlq.Permanent(errors.New("bad"))
				}
				return nil
			})
			g.Deliver(envelope.Record{Topic: "made", Key: []byte("order:5"), Value: []byte(c.value), Headers: map[string]string{}})
			_, err := g.Store.Correct(t.Context(), g.Action(), admin.Correction{ID: calls[0].ID, Data: []byte(c.data)})
			if c.refusal != "" {
				if !errors.Is(err, admin.ErrPayload) || !strings.Contains(err.Error(), c.refusal) {
					t.Errorf("got %v, want %s", err, c.refusal)
				}
				return
			}
			g.Must(err)
			g.RunDue()
			g.Want(`SELECT outcome FROM audit_trail`, "handled")
			if was, is := calls[0], calls[1]; is.ID != was.ID || is.Type != was.Type || is.AggregateID != was.AggregateID || is.Source != was.Source {
				t.Errorf("the event was %+v, and is %+v", was, is)
			}
		})
	}
}

func TestTheCatalogChecksADocumentsPayload(t *testing.T) {
	t.Parallel()
	known, err := catalog.Load("ltans")
	testenv.Check(t, err)
	for _, spec := range ltans.Catalog.Specs() {
		e, err := known.Find(spec.Type, 0)
		testenv.Check(t, err)
		key, r := route.Key{Topic: e.Topic, Type: e.Type, Major: e.Major}, e.Example
		if err := known.Check(key, r); err != nil {
			t.Errorf("%s: its example: %v", e.Type, err)
		}
		r.Value = []byte(strings.Replace(string(r.Value), "{", `{"slip":1,`, 1))
		if err := known.Check(key, r); err == nil || !strings.Contains(err.Error(), "slip") {
			t.Errorf("%s: with an unknown field: %v", e.Type, err)
		}
	}
}

func TestOfTwoCorrectionsAtOnceOneIsRefused(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"))
	g.KillMany("made", "e", 1, "bug")
	g.Run(nil) // so that the first can die again before the second has the lock
	queue, err := dlq.New(g.Pool, dlq.Config{Schema: g.Schema})
	g.Must(err)
	var wg sync.WaitGroup
	for range 6 {
		wg.Go(func() {
			err := queue.Correct(t.Context(), dlq.Action{Group: g.Name, Actor: "tester", Reason: "a test"}, dlq.Correction{ID: "e0", Payload: []byte(`{"n":2}`)})
			if err != nil && !errors.Is(err, dlq.ErrNotDead) && !errors.Is(err, dlq.ErrConflict) {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	g.Want(`SELECT readable(value_before) || readable(value_after) FROM corrections`, `{"n":1}{"n":2}`)
}
