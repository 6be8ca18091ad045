package describe

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/topics"
)

// object is a part of the document that is only ever written.
type object = map[string]any

type reference struct {
	To string `json:"$ref"`
}

type channel struct {
	Address     string               `json:"address"`
	Description string               `json:"description,omitempty"`
	Messages    map[string]reference `json:"messages,omitempty"`
	Bindings    object               `json:"bindings"`
}

type operation struct {
	Action   string      `json:"action"`
	Summary  string      `json:"summary"`
	Channel  reference   `json:"channel"`
	Messages []reference `json:"messages"`
	Bindings object      `json:"bindings,omitempty"`
}

// AsyncAPI returns the events as an AsyncAPI 3.1 document, which ReadAsyncAPI reads back.
func AsyncAPI(title string, events []Event) ([]byte, error) {
	channels, operations, messages := map[string]channel{}, map[string]*operation{}, map[string]object{}
	for _, e := range events {
		id := fmt.Sprintf("%s.v%d", identifier(e.Type), e.Major)
		messages[id] = e.message()
		if _, ok := channels[e.Topic]; !ok {
			channels[e.Topic] = newChannel(e.Topic, e.Retention, "")
			channels[topics.DLQ(e.Topic)] = newChannel(topics.DLQ(e.Topic), topics.DeadLetters,
				"Records of "+e.Topic+" that a consumer group could not handle, unchanged but for added headers.")
		}
		channels[e.Topic].Messages[id] = reference{"#/components/messages/" + id}

		operate := func(service, action string, bindings object) {
			key := identifier(service) + "." + action + "." + e.Topic
			if operations[key] == nil {
				operations[key] = &operation{
					Action: action, Summary: fmt.Sprintf("The %s service %ss %s.", service, action, e.Topic),
					Channel: reference{"#/channels/" + e.Topic}, Bindings: bindings,
				}
			}
			operations[key].Messages = append(operations[key].Messages, reference{"#/channels/" + e.Topic + "/messages/" + id})
		}
		operate(e.Publisher, "send", nil)
		for _, consumer := range e.Consumers {
			operate(consumer, "receive", kafkaBinding(object{"groupId": object{"type": "string", "default": consumer}}))
		}
	}
	return Indented(struct {
		AsyncAPI           string                `json:"asyncapi"`
		Info               object                `json:"info"`
		DefaultContentType string                `json:"defaultContentType"`
		Channels           map[string]channel    `json:"channels"`
		Operations         map[string]*operation `json:"operations"`
		Components         object                `json:"components"`
	}{
		"3.1.0",
		object{
			"title": title + " events", "version": "1.0.0",
			"description": "Delivery is at least once, and consumers deduplicate on the event id. " +
				"Order is kept per aggregate, whose id is the Kafka key. Each message has a schema version of its own.",
		},
		"application/json", channels, operations,
		object{"messages": messages, "messageTraits": object{"envelope": envelopeTrait()}},
	})
}

func kafkaBinding(binding object) object {
	binding["bindingVersion"] = "0.5.0"
	return object{"kafka": binding}
}

func newChannel(topic string, retention time.Duration, description string) channel {
	return channel{Address: topic, Description: description, Messages: map[string]reference{}, Bindings: kafkaBinding(object{
		"topic":              topic,
		"topicConfiguration": object{"cleanup.policy": []string{"delete"}, "retention.ms": retention.Milliseconds()},
	})}
}

func (e Event) message() object {
	headers := object{"type": "object", "properties": object{
		envelope.HeaderEventType:     object{"type": "string", "const": e.Type},
		envelope.HeaderSchemaVersion: object{"type": "string", "pattern": fmt.Sprintf(`^%d(\.[0-9]+)*$`, e.Major)},
		envelope.HeaderSource:        object{"type": "string", "const": e.Publisher},
	}}
	if !e.External && !e.Document {
		headers["required"] = []string{envelope.HeaderEventType, envelope.HeaderSchemaVersion}
	}
	message := object{
		"name": e.Type, "title": e.Name(),
		"traits":  []reference{{"#/components/messageTraits/envelope"}},
		"headers": headers, "payload": e.Schema,
		"bindings": kafkaBinding(object{"key": object{
			"type": "string", "description": "The aggregate id.", "examples": []string{string(e.Example.Key)},
		}}),
		"examples":         []object{{"headers": e.Example.Headers, "payload": json.RawMessage(e.Example.Value)}},
		"x-schema-version": e.Version,
		"x-ordering":       object{"scope": "aggregate", "location": "$message.header#/" + envelope.HeaderAggregateID},
	}
	if e.Document {
		message["x-ordering"] = object{"scope": "aggregate", "location": "$message.payload#/aggregateId"}
		message["correlationId"] = object{"location": "$message.payload#/correlationId"}
	}
	if e.Purpose != "" {
		message["summary"] = e.Purpose
	}
	if e.Internal {
		message["x-internal"] = true
	}
	if e.External {
		message["x-external"] = true
	}
	if e.IDHeader != "" {
		message["x-id-header"] = e.IDHeader
	}
	if e.Aggregate != "" {
		message["x-aggregate-id"] = e.Aggregate
	}
	return message
}

// envelopeTrait describes the headers that all messages share.
func envelopeTrait() object {
	properties := object{}
	for name, description := range map[string]string{
		envelope.HeaderEventID:        "Identifies the event. Consumers deduplicate on it.",
		envelope.HeaderWatermillID:    "The same id, where Watermill looks for it.",
		envelope.HeaderAggregateID:    "The scope of ordering, and the record's key.",
		envelope.HeaderCorrelationID:  "Shared by everything that one request set off.",
		envelope.HeaderCausationID:    "The id of the event whose handler added this one.",
		envelope.HeaderIdempotencyKey: "The key that the event id was derived from.",
		envelope.HeaderOccurredAt:     "When the event happened, in RFC 3339.",
		envelope.HeaderPublishedAt:    "When it was sent to the broker, in RFC 3339.",
		envelope.HeaderTraceParent:    "W3C trace context.",
		envelope.HeaderTraceState:     "W3C trace context.",
		envelope.HeaderSchemaVersions: "All versions of an event that goes out in several schemas, separated by commas.",
		envelope.HeaderPosition:       "The outbox's identity and the event's place in it.",
		envelope.HeaderAfter:          "For each event type, the latest earlier event of the same aggregate.",
	} {
		properties[name] = object{"type": "string", "description": description}
	}
	return object{
		"headers":       object{"type": "object", "properties": properties},
		"correlationId": object{"location": "$message.header#/" + envelope.HeaderCorrelationID},
	}
}

// identifier makes a name fit to be a key and a part of a reference. Distinct
// names stay distinct, because the escape character is itself escaped.
func identifier(name string) string {
	var b strings.Builder
	for _, c := range []byte(name) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || slices.Contains([]byte("._"), c) {
			b.WriteByte(c)
		} else if c == '-' {
			b.WriteString("--")
		} else {
			fmt.Fprintf(&b, "-%02x", c)
		}
	}
	return b.String()
}

// Indented returns JSON as the committed files have it.
func Indented(value any) ([]byte, error) {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(value)
	return b.Bytes(), err
}
