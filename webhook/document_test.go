package webhook_test

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/eventtest"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/webhook"
)

type stop struct {
	Name string `json:"name"`
}

type tourPlanned struct {
	Guide *event.UserRegistered `json:"guide"`
	Stops []stop                `json:"stops"`
	ByDay map[string]stop       `json:"by_day"`
}

func (tourPlanned) Spec() event.Spec    { return event.Spec{Type: "tour.planned", Publisher: "tour"} }
func (tourPlanned) AggregateID() string { return "tour" }

func TestTheBodyIsTheDocumentWithUnknownFieldsKeptAndKnownOnesMasked(t *testing.T) {
	t.Parallel()
	const tail = `"correlationId":"c","idempotencyKey":"e","occurredAt":"2026-10-15T05:00:00Z",`
	s := newService(t)
	for name, c := range map[string]struct {
		payload     event.Payload
		value, want string
	}{
		"an old producer's clear values": {
			event.UserRegistered{},
			"\xef\xbb\xbf{\r\n" + `"new": {"a": [1, 9007199254740993]}, "user_id": 5.0, "name": "N", "Email": "anna@example.com", "phone": "+77011234567", "PHONE": "+77011234567", "version": 9}`,
			`{"eventId":"e","eventName":"user.registered","version":"1.3","aggregateId":"user:5",` + tail +
				`"user_id":5,"name":"N","email":"a***@example.com","phone":"+7 *** *** 67","new":{"a":[1,9007199254740993]}}`,
		},
		"another stack's wrapper": {
			event.UserRegistered{},
			`{"schema":{"type":"struct"},"payload":{"user_id":5,"name":"N","email":"anna@example.com","age":30}}`,
			`{"eventId":"e","eventName":"user.registered","version":"1.3","aggregateId":"user:5",` + tail +
				`"user_id":5,"name":"N","email":"a***@example.com","age":30}`,
		},
		"nested fields": {
			tourPlanned{},
			`{"guide":{"user_id":5,"name":"N","email":"anna@example.com","age":30},"stops":[{"name":"A","version":2},{"name":"B"}],"by_day":{"mon":{"name":"C","x":null}}}`,
			`{"eventId":"e","eventName":"tour.planned","version":"1.3","aggregateId":"tour",` + tail +
				`"guide":{"user_id":5,"name":"N","email":"a***@example.com","age":30},"stops":[{"name":"A","version":2},{"name":"B"}],"by_day":{"mon":{"name":"C","x":null}}}`,
		},
		"a value that is a document already": {
			ltans.ArchiveAccepted{},
			`{"seal":"<ok>","eventId":"e","eventName":"ArchiveAccepted","version":"1.3","aggregateId":"arc","occurredAt":"2026-10-15T10:00:00+05:00","state":"NEW"}`,
			`{"eventId":"e","eventName":"ArchiveAccepted","version":"1.3","aggregateId":"arc",` + tail + `"state":"NEW","seal":"<ok>"}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			p, broker := newPartner(t, nil), eventtest.NewBroker(t)
			consumer := s.forwarder(webhook.Endpoint{URL: p.URL}, c.payload)
			broker.Run(consumer)
			spec := consumer.Handled()[0]
			msg := message.NewMessage("e", []byte(c.value))
			msg.Metadata = message.Metadata{"Event-Type": spec.Type, "Schema-Version": "1.3", "Correlation-Id": "c", "Published-At": "2026-10-15T05:00:00Z"}
			check(t, broker.Publish(spec.Topic, msg))
			broker.Wait()
			if seen := p.seen(); len(seen) != 1 || string(seen[0].body) != c.want {
				t.Errorf("the partner got\n%s\nwant\n%s", seen, c.want)
			}
		})
	}
}
