package contract

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/invopop/jsonschema"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/wire/describe"
	"github.com/kazmaps/eventkit/internal/wire/payload"
)

// JSONSchema returns the JSON Schema (draft 2020-12) of the Kafka value of p's
// type. It allows unknown fields, as consumers do. The jsonschema tags and
// methods of github.com/invopop/jsonschema refine it.
func JSONSchema(p event.Payload) ([]byte, error) {
	_, spec, err := event.Describe(event.Event[event.Payload]{Payload: p})
	if err != nil {
		return nil, err
	}
	s, err := valueSchema(reflect.TypeOf(p), spec)
	if err != nil {
		return nil, err
	}
	s.Version, s.Title, s.Description = jsonschema.Version, spec.Type, spec.Purpose
	return describe.Indented(s)
}

func valueSchema(t reflect.Type, spec event.Spec) (*jsonschema.Schema, error) {
	s := new(reflector).schema(t)
	if s.Properties == nil {
		return nil, fmt.Errorf("%s writes its own JSON, so its fields are unknown: describe them in a method JSONSchema() *jsonschema.Schema", t)
	}
	if spec.Document {
		return documentSchema(s, spec), nil
	}
	return s, nil
}

func documentSchema(own *jsonschema.Schema, spec event.Spec) *jsonschema.Schema {
	doc := &jsonschema.Schema{Type: "object", Properties: jsonschema.NewProperties()}
	head := func(name string, s *jsonschema.Schema) {
		s.Type = "string"
		doc.Properties.Set(name, s)
		doc.Required = append(doc.Required, name)
	}
	head("eventId", &jsonschema.Schema{Description: "Consumers deduplicate on it."})
	head("eventName", &jsonschema.Schema{Const: spec.Type})
	head("version", &jsonschema.Schema{Description: "Compared by major number."})
	head("aggregateId", &jsonschema.Schema{Description: "The scope of ordering."})
	head("correlationId", &jsonschema.Schema{})
	head("idempotencyKey", &jsonschema.Schema{Description: "The event id, if none was given."})
	head("occurredAt", &jsonschema.Schema{Format: "date-time"})
	for name, s := range own.Properties.FromOldest() {
		if _, inHead := doc.Properties.Get(name); inHead {
			continue
		}
		doc.Properties.Set(name, s)
		if slices.Contains(own.Required, name) {
			doc.Required = append(doc.Required, name)
		}
	}
	return doc
}

// reflector has the library describe one type at a time, so that each result can
// be brought in line with what our own reader and writer do.
type reflector struct{ enclosing []reflect.Type }

func (r *reflector) schema(t reflect.Type) *jsonschema.Schema {
	if slices.Contains(r.enclosing, t) {
		// Schemas are inlined, since references would not survive embedding in AsyncAPI.
		return &jsonschema.Schema{Description: "Repeats the shape of an enclosing value."}
	}
	_, describesItself := t.MethodByName("JSONSchema")
	if !describesItself && isOpaque(t) {
		return opaqueSchema(t)
	}
	r.enclosing = append(r.enclosing, t)
	defer func() { r.enclosing = r.enclosing[:len(r.enclosing)-1] }()

	outermost := true
	library := jsonschema.Reflector{
		Anonymous: true, DoNotReference: true, AllowAdditionalProperties: true,
		Mapper: func(inner reflect.Type) *jsonschema.Schema {
			if outermost && inner == t {
				outermost = false
				return nil
			}
			return r.schema(inner)
		},
	}
	s := library.ReflectFromType(t)
	s.Version, s.Definitions = "", nil
	if !describesItself {
		refine(s, t)
	}
	return s
}

// isOpaque reports whether a type's Go fields say nothing about its JSON.
func isOpaque(t reflect.Type) bool {
	if t == reflect.TypeFor[time.Time]() {
		return false
	}
	return t == reflect.TypeFor[json.Number]() || payload.WritesItself(t) && (payload.ReadsItself(t) || t.Kind() != reflect.Struct)
}

// opaqueSchema goes by how the type writes its zero value.
func opaqueSchema(t reflect.Type) *jsonschema.Schema {
	s := &jsonschema.Schema{Description: "Written by the Go type " + t.String() + "."}
	switch zero, err := json.Marshal(reflect.New(t).Interface()); {
	case err != nil:
	case zero[0] == '"':
		s.Type = "string"
	case zero[0] == '0':
		s.Type = "number"
	}
	return s
}

func refine(s *jsonschema.Schema, t reflect.Type) {
	switch k := t.Kind(); {
	case s.Type == "integer" && k == reflect.Int:
		s.Format = "int64"
	case s.Type == "integer" && k == reflect.Uint:
		s.Format = "uint64"
	case s.Type == "integer":
		s.Format = k.String()
	case k == reflect.Struct && s.Properties != nil:
		refineFields(s, t)
	case k == reflect.Map:
		for _, values := range s.PatternProperties { // its pattern for integer keys lacks the minus sign
			s.AdditionalProperties, s.PatternProperties = values, nil
		}
		if t.Elem().Kind() == reflect.Pointer && s.AdditionalProperties != nil {
			s.AdditionalProperties = orNull(s.AdditionalProperties)
		}
	case s.Items != nil && (k == reflect.Slice || k == reflect.Array) && t.Elem().Kind() == reflect.Pointer:
		s.Items = orNull(s.Items)
	}
}

func refineFields(s *jsonschema.Schema, t reflect.Type) {
	fields, _ := payload.Fields(t) // checked with the payload's Spec
	s.Required = nil
	for _, f := range fields {
		if f.Required {
			s.Required = append(s.Required, f.Name)
		}
		if property, ok := s.Properties.Get(f.Name); ok && f.Nullable {
			s.Properties.Set(f.Name, orNull(property))
		}
	}
}

func orNull(s *jsonschema.Schema) *jsonschema.Schema {
	return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{s, {Type: "null"}}}
}
