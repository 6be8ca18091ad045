// Package payload writes payloads as JSON strictly, and reads them carefully.
//
// It follows encoding/json's tags and output. It differs where encoding/json
// would lose or invent data in silence: a missing required field, a repeated
// key and broken text are errors, and every error names its field. No error
// quotes the data, which may be a secret.
package payload

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"sync"
	"time"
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
	// ownWriter and ownReader mark what is left to encoding/json.
	ownWriter, ownReader bool
	besideWriter         []int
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

// WritesItself reports whether t has a MarshalJSON or MarshalText method.
func WritesItself(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t)
}

// ReadsItself reports whether t has an UnmarshalJSON or UnmarshalText method.
func ReadsItself(t reflect.Type) bool {
	return implements[json.Unmarshaler](t) || implements[encoding.TextUnmarshaler](t)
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
		ownWriter: opaque || WritesItself(t), ownReader: opaque || ReadsItself(t), besideWriter: besideWriter(t),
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

// problem is an error at a path such as "tags[2]", built up as it is returned.
type problem struct {
	path, text string
	cause      error
}

func problemf(format string, args ...any) error {
	return &problem{text: fmt.Sprintf(format, args...)}
}

func (p *problem) Unwrap() error { return p.cause }

func (p *problem) Error() string {
	if p.path == "" {
		return "payload " + p.text
	}
	return p.path + " " + p.text
}

// under puts a field's name or an index in brackets before err's path.
func under(step string, err error) error {
	p, ok := err.(*problem) //nolint:errorlint // never wrapped on its way up
	if !ok {
		return err
	}
	if p.path != "" && p.path[0] != '[' {
		step += "."
	}
	p.path = step + p.path
	return p
}
