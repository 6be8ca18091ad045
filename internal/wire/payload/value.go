package payload

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	jsonv2 "github.com/go-json-experiment/json"
)

// EncodeValue returns the JSON of any value, such as a step's result, or an error if DecodeValue
// would not give it back as it is. In an interface only the content counts: an int may come back
// as a float64 of the same digits, and a []string as a []any.
func EncodeValue[T any](v T) ([]byte, error) {
	data, err := jsonv2.Marshal(&v, valueOptions)
	if err != nil {
		return nil, ofValue(cmp.Or(checkText(reflect.ValueOf(v), 0), cannotWrite(err)))
	}
	back, err := DecodeValue[T](data)
	if err != nil {
		return nil, fmt.Errorf("the value cannot be read back: %w", err)
	}
	if err := compare(reflect.ValueOf(&v).Elem(), reflect.ValueOf(&back).Elem()); err != nil {
		return nil, ofValue(err)
	}
	return data, nil
}

// DecodeValue reads what EncodeValue or encoding/json wrote, by the rules of the latter. But a
// number in an interface becomes a json.Number if a float64 cannot hold its digits.
func DecodeValue[T any](data []byte) (T, error) {
	var v, zero T
	if err := jsonv2.Unmarshal(data, &v, readOptions); err != nil {
		return zero, err
	}
	return v, nil
}

// ofValue keeps an error from calling the value a payload.
func ofValue(err error) error {
	if p, ok := errors.AsType[*problem](err); ok && p.path == "" {
		p.path = "the value"
	}
	return err
}
