// Package payload writes payloads as JSON strictly, and reads them carefully.
//
// It follows encoding/json's tags and output. It differs where encoding/json
// would lose or invent data in silence: a missing required field, a repeated
// key and broken text are errors, and every error names its field. No error
// quotes the data, which may be a secret.
//
// github.com/go-json-experiment/json writes and tokenises. Reading into a payload's
// fields is our own walk, since the library checks no required field, refuses 5.0
// for an integer, and quotes values in its errors.
package payload

import (
	"encoding"
	"encoding/json"
	"reflect"
	"sync"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
)

// Limits on reading and writing alike.
const (
	MaxSize  = 8 << 20
	MaxDepth = 64
)

// shape is what reflection has to say about a type, worked out once.
type shape struct {
	typ    reflect.Type
	kind   reflect.Kind
	elem   *shape
	fields []field
	names  []string // of the fields

	isTime, isBytes bool
	// ownWriter and ownReader mark a type whose JSON is not given by its fields or elements.
	ownWriter, ownReader bool
}

var shapes sync.Map // reflect.Type to *shape

func shapeOf(t reflect.Type) (*shape, error) {
	cached, _ := shapes.Load(t)
	if s, ok := cached.(*shape); ok {
		return s, nil
	}
	s, err := builder{}.build(t)
	if err != nil {
		return nil, err
	}
	shapes.Store(t, s)
	return s, nil
}

// WritesItself reports whether t has a method such as MarshalJSON or MarshalText.
func WritesItself(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t) ||
		implements[jsonv2.MarshalerTo](t) || implements[encoding.TextAppender](t)
}

// ReadsItself reports whether t has a method such as UnmarshalJSON or UnmarshalText.
func ReadsItself(t reflect.Type) bool {
	return implements[json.Unmarshaler](t) || implements[encoding.TextUnmarshaler](t) || implements[jsonv2.UnmarshalerFrom](t)
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

// builder holds the shapes under construction, so that types may be recursive.
type builder map[reflect.Type]*shape

func (b builder) build(t reflect.Type) (*shape, error) {
	if s, ok := b[t]; ok {
		return s, nil
	}
	opaque := t.Kind() == reflect.Interface || t == reflect.TypeFor[json.Number]()
	s := &shape{
		typ: t, kind: t.Kind(), isTime: t == reflect.TypeFor[time.Time](),
		ownWriter: opaque || WritesItself(t), ownReader: opaque || ReadsItself(t),
	}
	b[t] = s
	if s.ownWriter && s.ownReader {
		return s, nil
	}
	var err error
	switch k := s.kind; {
	case k == reflect.Struct:
		s.fields, err = b.fields(t)
		for _, f := range s.fields {
			s.names = append(s.names, f.Name)
		}
	case k == reflect.Map && !canBeKey(t.Key()):
		err = problemf("has keys of type %s, which JSON cannot hold", t.Key())
	case k == reflect.Pointer || k == reflect.Slice || k == reflect.Array || k == reflect.Map:
		s.isBytes = k == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && !WritesItself(t.Elem())
		s.elem, err = b.build(t.Elem())
	case !isScalar(k):
		err = problemf("has type %s, which JSON cannot hold", t)
	}
	return s, err
}

func isSigned(k reflect.Kind) bool   { return reflect.Int <= k && k <= reflect.Int64 }
func isUnsigned(k reflect.Kind) bool { return reflect.Uint <= k && k <= reflect.Uintptr }
func isFloat(k reflect.Kind) bool    { return k == reflect.Float32 || k == reflect.Float64 }

func isScalar(k reflect.Kind) bool {
	return k == reflect.Bool || k == reflect.String || isSigned(k) || isUnsigned(k) || isFloat(k)
}

func canBeKey(t reflect.Type) bool {
	return t.Kind() == reflect.String || isSigned(t.Kind()) || isUnsigned(t.Kind()) ||
		t.Implements(reflect.TypeFor[encoding.TextMarshaler]()) && implements[encoding.TextUnmarshaler](t)
}
