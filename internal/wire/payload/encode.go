package payload

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strconv"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

var (
	// valueOptions are encoding/json's rules, except that broken text and a repeated key are
	// errors, and that nothing is escaped for HTML.
	valueOptions = jsonv2.JoinOptions(
		jsonv1.DefaultOptionsV1(),
		jsontext.AllowInvalidUTF8(false),
		jsontext.AllowDuplicateNames(false),
		jsontext.EscapeForHTML(false),
		jsontext.EscapeForJS(false),
		jsonv2.WithMarshalers(jsonv2.JoinMarshalers(
			jsonv2.MarshalToFunc(writeNumber), jsonv2.MarshalToFunc(writeByMarshalJSON), jsonv2.MarshalToFunc(writeByMarshalText),
		)),
	)
	// payloadOptions spare readers in other languages a null where they expect a list.
	payloadOptions = jsonv2.JoinOptions(valueOptions, jsonv2.FormatNilSliceAsNull(false), jsonv2.FormatNilMapAsNull(false))
)

// Encode returns value's JSON as encoding/json writes it, except that a nil
// slice or map is empty instead of null, and that HTML is not escaped. It
// refuses what Decode would refuse, or read differently.
func Encode(value any) ([]byte, error) {
	if value == nil {
		return nil, problemf("is nil")
	}
	s, err := shapeOf(reflect.TypeOf(value))
	if err != nil {
		return nil, err
	}
	data, err := jsonv2.Marshal(value, payloadOptions)
	switch {
	case err != nil:
		return nil, s.explain(value, err)
	case len(data) > MaxSize:
		return nil, problemf("is %d bytes, want at most %d", len(data), MaxSize)
	case tooDeep(data):
		return nil, errTooDeep()
	case s.ownWriter:
		if err := Decode(data, reflect.New(s.typ).Interface()); err != nil {
			return nil, problemf("cannot be read back from what its MarshalJSON wrote: %v", err)
		}
	}
	return data, nil
}

// explain turns the library's error into one that names the field.
func (s *shape) explain(value any, err error) error {
	if err := checkText(reflect.ValueOf(value), 0); err != nil {
		return err
	}
	// Under encoding/json's rules an error has no place, so we write again and see where that stops.
	enc := jsontext.NewEncoder(new(bytes.Buffer), payloadOptions)
	_ = jsonv2.MarshalEncode(enc, value)
	place := enc.StackPointer()
	if kind, written := enc.StackIndex(enc.StackDepth()); kind == '[' {
		if written > 0 {
			place = place.Parent()
		}
		place = place.AppendToken(strconv.FormatInt(written, 10))
	}
	return s.locate(slices.Collect(place.Tokens()), cannotWrite(err))
}

// locate puts err under the steps of a JSON pointer, as far as the shape can tell a field's name from data.
func (s *shape) locate(steps []string, err error) error {
	switch {
	case len(steps) == 0 || s.ownWriter:
		return err
	case s.kind == reflect.Pointer:
		return s.elem.locate(steps, err)
	case s.kind == reflect.Map:
		return under(anyKey, s.elem.locate(steps[1:], err))
	case s.kind == reflect.Slice || s.kind == reflect.Array:
		return under("["+steps[0]+"]", s.elem.locate(steps[1:], err))
	}
	if i := slices.Index(s.names, steps[0]); i >= 0 {
		return under(steps[0], s.fields[i].shape.locate(steps[1:], err))
	}
	return err
}

// cannotWrite returns the problem behind an error of the library or of a type's method.
func cannotWrite(err error) error {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	return &problem{text: "cannot be written: " + err.Error(), cause: err}
}
