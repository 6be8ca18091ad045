package describe

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/invopop/jsonschema"

	"github.com/kazmaps/eventkit/internal/wire/payload"
)

// Rewrite reads a bare payload as consumers do, and returns it as its publisher would write it.
// It goes by the schema, so it needs no GoType.
func (e Event) Rewrite(value []byte) ([]byte, error) {
	var head []string
	if e.Document {
		head = []string{"eventId", "eventName", "version", "aggregateId", "correlationId", "idempotencyKey", "occurredAt"}
	}
	into := reflect.New(structFor(e.Schema, head))
	if err := payload.Decode(value, into.Interface()); err != nil {
		return nil, err
	}
	return payload.Encode(into.Interface())
}

// typesByKind are the Go types of the kinds of Field that have no parts.
var typesByKind = map[string]reflect.Type{
	"string": reflect.TypeFor[string](), "boolean": reflect.TypeFor[bool](),
	"date-time": reflect.TypeFor[time.Time](), "base64": reflect.TypeFor[[]byte](),
	"integer": reflect.TypeFor[int64](),
	"int8":    reflect.TypeFor[int8](), "int16": reflect.TypeFor[int16](), "int32": reflect.TypeFor[int32](), "int64": reflect.TypeFor[int64](),
	"uint8": reflect.TypeFor[uint8](), "uint16": reflect.TypeFor[uint16](), "uint32": reflect.TypeFor[uint32](), "uint64": reflect.TypeFor[uint64](),
}

// typeFor returns a Go type that reads what the type behind the schema does.
func typeFor(s *jsonschema.Schema) reflect.Type {
	if inner := withoutNull(s); inner != s {
		return reflect.PointerTo(typeFor(inner))
	}
	if t, ok := typesByKind[kindOf(s)]; ok {
		return t
	}
	switch {
	case s.Properties != nil:
		return structFor(s, nil)
	case s.Items != nil:
		return reflect.SliceOf(typeFor(s.Items))
	case s.AdditionalProperties != nil:
		return reflect.MapOf(reflect.TypeFor[string](), typeFor(s.AdditionalProperties))
	case s.Type == "object":
		return reflect.TypeFor[map[string]json.RawMessage]()
	}
	// A number may stand for a float or for a decimal, so it too is left as it is.
	return reflect.TypeFor[json.RawMessage]()
}

// structFor is typeFor for an object. The properties in head are the envelope's, so they may be absent.
func structFor(s *jsonschema.Schema, head []string) reflect.Type {
	var fields []reflect.StructField
	if s.Properties == nil {
		return reflect.StructOf(fields)
	}
	for name, property := range s.Properties.FromOldest() {
		t, options := typeFor(property), ""
		switch {
		case slices.Contains(head, name):
			t, options = reflect.TypeFor[json.RawMessage](), "omitzero"
		case !slices.Contains(s.Required, name) && t.Kind() != reflect.Pointer:
			t, options = reflect.PointerTo(t), "omitzero"
		}
		tag := fmt.Sprintf("json:%q", name+","+options)
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", len(fields)), Type: t, Tag: reflect.StructTag(tag)})
	}
	return reflect.StructOf(fields)
}
