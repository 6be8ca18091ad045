package describe

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/invopop/jsonschema"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/names"
	"github.com/kazmaps/eventkit/internal/wire/payload"
	"github.com/kazmaps/eventkit/topics"
)

// document is as much of what AsyncAPI writes as is read back.
type document struct {
	AsyncAPI string
	Info     struct{ Title string }
	Channels map[string]struct {
		Address  string
		Messages map[string]reference
		Bindings struct {
			Kafka struct {
				TopicConfiguration struct {
					Retention int64 `json:"retention.ms"`
				}
			}
		}
	}
	Operations map[string]struct {
		Messages []reference
		Bindings struct {
			Kafka struct{ GroupID struct{ Default string } }
		}
	}
	Components struct{ Messages map[string]writtenMessage }
}

type writtenMessage struct {
	Name, Summary string
	Headers       struct {
		Properties map[string]struct{ Const string }
	}
	Payload  *jsonschema.Schema
	Examples []struct {
		Headers map[string]string
		Payload json.RawMessage
	}
	Version   string                    `json:"x-schema-version"`
	Ordering  struct{ Location string } `json:"x-ordering"`
	Internal  bool                      `json:"x-internal"`
	External  bool                      `json:"x-external"`
	IDHeader  string                    `json:"x-id-header"`
	Aggregate string                    `json:"x-aggregate-id"`
}

// ReadAsyncAPI returns the title and the events of a document that AsyncAPI wrote, in any version.
func ReadAsyncAPI(data []byte) (title string, events []Event, err error) {
	data = bytes.TrimPrefix(data, []byte("\xef\xbb\xbf"))
	if !json.Valid(data) {
		return "", nil, errors.New("it " + payload.SyntaxProblem(data))
	}
	var doc document
	if err := json.Unmarshal(data, &doc); err != nil || !strings.HasPrefix(doc.AsyncAPI, "3.") {
		return "", nil, errors.Join(errors.New("it is not an AsyncAPI 3 document as package event/contract writes it"), err)
	}
	for _, key := range slices.Sorted(maps.Keys(doc.Channels)) {
		channel := doc.Channels[key]
		for _, id := range slices.Sorted(maps.Keys(channel.Messages)) {
			e, err := doc.Components.Messages[id].event()
			e.Topic = channel.Address
			e.Consumers = doc.consumersOf(reference{"#/channels/" + key + "/messages/" + id})
			millis := channel.Bindings.Kafka.TopicConfiguration.Retention
			if e.Retention = time.Duration(millis) * time.Millisecond; millis <= 0 || e.Retention.Milliseconds() != millis {
				err = cmp.Or(err, errors.New("its channel has no positive retention.ms"))
			}
			if err = cmp.Or(err, topics.Validate(e.Topic)); err != nil {
				return "", nil, fmt.Errorf("message %q: %w", id, err)
			}
			events = append(events, e)
		}
	}
	if len(events) == 0 {
		return "", nil, errors.New("it has no channel with a message")
	}
	return strings.TrimSuffix(doc.Info.Title, " events"), events, nil
}

func (m writtenMessage) event() (e Event, err error) {
	if m.Version == "" || m.Payload == nil || len(m.Examples) == 0 {
		return e, errors.New("it lacks x-schema-version, a payload or an example, so package event/contract did not write it")
	}
	if hasNull(m.Payload) {
		return e, errors.New("its payload has a null in place of a schema")
	}
	e = Event{Schema: m.Payload, Aggregate: m.Aggregate}
	e.Type = m.Name
	e.Version = m.Version
	e.Publisher = m.Headers.Properties[envelope.HeaderSource].Const
	e.Purpose = m.Summary
	e.Internal = m.Internal
	e.External = m.External
	e.IDHeader = m.IDHeader
	e.Document = strings.HasPrefix(m.Ordering.Location, "$message.payload")
	example := m.Examples[0]
	e.Example = envelope.Record{Key: []byte(example.Headers[envelope.HeaderAggregateID]), Value: example.Payload, Headers: example.Headers}
	e.Major, err = envelope.Major(m.Version)
	return e, cmp.Or(err, names.Check("its name", e.Type), names.Check("its Source-Service", e.Publisher))
}

func (d document) consumersOf(message reference) (services []string) {
	for _, op := range d.Operations {
		if group := op.Bindings.Kafka.GroupID.Default; group != "" && slices.Contains(op.Messages, message) {
			services = append(services, group)
		}
	}
	slices.Sort(services)
	return services
}

// hasNull looks wherever Fields does.
func hasNull(s *jsonschema.Schema) bool {
	if s == nil {
		return true
	}
	inner := slices.Concat(s.AnyOf, s.OneOf, slices.DeleteFunc([]*jsonschema.Schema{s.Items, s.AdditionalProperties}, func(s *jsonschema.Schema) bool { return s == nil }))
	if s.Properties != nil {
		inner = slices.AppendSeq(inner, s.Properties.ValuesFromOldest())
	}
	return slices.ContainsFunc(inner, hasNull)
}
