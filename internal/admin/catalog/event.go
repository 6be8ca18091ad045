package catalog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	validator "github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/describe"
	"github.com/kazmaps/eventkit/internal/wire/dialect"
	"github.com/kazmaps/eventkit/internal/wire/payload"
)

// Event is one event of a catalog, in one major version.
type Event struct{ describe.Event }

func (e Event) key() route.Key { return route.Key{Topic: e.Topic, Type: e.Type, Major: e.Major} }

func (e Event) fieldNames() (names []string) {
	if e.Schema.Properties != nil {
		names = slices.Collect(e.Schema.Properties.KeysFromOldest())
	}
	return names
}

func (e Event) aggregate(r envelope.Record) string {
	value, err := dialect.Payload(r, e.fieldNames())
	if err != nil {
		return ""
	}
	return e.AggregateOf(value)
}

func (e Event) check(r envelope.Record) error {
	value, err := dialect.Payload(r, e.fieldNames())
	if err != nil {
		return err
	}
	if e.Document {
		if value, err = withoutHead(r, value); err != nil {
			return err
		}
	}
	_, _, err = e.Payload(value)
	return err
}

// withoutHead returns a document's payload. That may repeat the aggregateId, which therefore stays.
func withoutHead(r envelope.Record, document []byte) ([]byte, error) {
	head, err := envelope.Read(r)
	if err != nil {
		return nil, err
	}
	empty, err := head.Document([]byte("{}"))
	if err != nil {
		return nil, err
	}
	var headMembers, members map[string]json.RawMessage
	if err := errors.Join(json.Unmarshal(empty, &headMembers), json.Unmarshal(document, &members)); err != nil {
		return nil, err
	}
	for name := range headMembers {
		if name != "aggregateId" {
			delete(members, name)
		}
	}
	return json.Marshal(members)
}

// Payload checks JSON that a person wrote for the event, and returns it as the publisher would
// write it, with the aggregate that it names or "". For a Document it is without the envelope.
func (e Event) Payload(data []byte) (value []byte, aggregate string, err error) {
	members, err := payload.Members(data)
	if err != nil {
		return nil, "", err
	}
	known := e.fieldNames()
	for _, m := range members {
		// Consumers ignore an unknown field, so a slip of the hand would go unseen.
		if !slices.ContainsFunc(known, func(name string) bool { return strings.EqualFold(name, m.Name) }) {
			return nil, "", fmt.Errorf("%s has no field %.64q: it has %s", e.Name(), m.Name, strings.Join(known, ", "))
		}
	}
	if e.GoType != nil {
		value, err = e.byGoType(data)
	} else {
		value, err = e.bySchema(data)
	}
	return value, e.AggregateOf(value), err
}

func (e Event) byGoType(data []byte) ([]byte, error) {
	into := reflect.New(e.GoType)
	if err := payload.Decode(data, into.Interface()); err != nil {
		return nil, err
	}
	p, _ := reflect.TypeAssert[event.Payload](into.Elem())
	if _, err := event.Encode(context.Background(), e.Publisher, event.New(p)); err != nil {
		return nil, err
	}
	return payload.Encode(p)
}

func (e Event) bySchema(data []byte) ([]byte, error) {
	value, err := e.Rewrite(data)
	if err != nil {
		return nil, err
	}
	whole := value
	if e.Document {
		head, err := envelope.Read(e.Example)
		if err != nil {
			return nil, fmt.Errorf("the example of %s: %w", e.Name(), err)
		}
		head.AggregateID = cmp.Or(aggregateMember(whole), head.AggregateID)
		if whole, err = head.Document(whole); err != nil {
			return nil, err
		}
	}
	return value, e.validate(whole)
}

// aggregateMember returns the aggregateId that a document's payload may repeat.
func aggregateMember(value []byte) string {
	var p struct{ AggregateID string }
	_ = json.Unmarshal(value, &p) // Document names what is wrong with it
	return p.AggregateID
}

func (e Event) validate(value []byte) error {
	schema, err := e.compile()
	if err != nil {
		return fmt.Errorf("the schema of %s: %w", e.Name(), err)
	}
	instance, err := validator.UnmarshalJSON(bytes.NewReader(value))
	if err == nil {
		err = schema.Validate(instance)
	}
	invalid, ok := errors.AsType[*validator.ValidationError](err)
	if !ok {
		return err
	}
	var problems []string
	for _, cause := range invalid.Causes {
		problems = append(problems, strings.Join(strings.Fields(cause.Error()), " "))
	}
	return fmt.Errorf("the payload does not fit %s: %s", e.Name(), strings.Join(problems, "; "))
}

func (e Event) compile() (*validator.Schema, error) {
	text, err := json.Marshal(e.Schema)
	if err != nil {
		return nil, err
	}
	document, err := validator.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	const name = "urn:eventkit:payload"
	compiler := validator.NewCompiler()
	compiler.UseLoader(validator.SchemeURLLoader{}) // a reference in the file must not read other files
	compiler.AssertFormat()
	compiler.AssertContent()
	if err := compiler.AddResource(name, document); err != nil {
		return nil, err
	}
	return compiler.Compile(name)
}
