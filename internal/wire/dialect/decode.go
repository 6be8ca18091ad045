package dialect

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/payload"
)

// Decode is payload.Decode for a record of any stack. into points to a struct.
func Decode(r envelope.Record, into any) error {
	t := reflect.TypeOf(into).Elem()
	fields, err := payload.FieldNames(t)
	if err != nil {
		return err
	}
	value, err := Payload(r, fields)
	if err != nil {
		return err
	}
	if err := checkDecimals(r.Value, t, fields); err != nil {
		return err
	}
	return payload.Decode(value, into)
}

// Payload returns the part of a record's value that is a payload with the given fields. Its
// error says what the value is instead, where that is known; syntax is left to the decoder.
func Payload(r envelope.Record, fields []string) ([]byte, error) {
	value, err := unwrap(r.Value, func(w wrapper, o object, content []byte) bool { return !w.isDescribedBy(fields, o, content) })
	switch {
	case err != nil:
		return nil, err
	case isNative(r):
		return value, nil
	case len(value) > 0 && !beginsObject(value):
		return value, checkContentType(contentType(r))
	}
	return value, checkFit(value, fields)
}

// isDescribedBy reports whether the fields are those of the wrapper rather than of its content:
// a payload may look like a wrapper, or have been written to read one.
func (w wrapper) isDescribedBy(fields []string, o object, content []byte) bool {
	if !slices.ContainsFunc(w.content, func(name string) bool { return isField(fields, name) }) {
		return false
	}
	outer, inner := o.count(fields), objectOf(content).count(fields)
	if content == nil && outer < len(fields) {
		inner = 1 // with nothing to compare, one field may share its name by chance
	}
	return outer > inner || !slices.ContainsFunc(w.marks, func(mark string) bool { return !isField(fields, mark) })
}

func isField(fields []string, name string) bool {
	return slices.ContainsFunc(fields, func(field string) bool { return strings.EqualFold(field, name) })
}

// count returns how many of the object's members are among the fields.
func (o object) count(fields []string) (n int) {
	for _, m := range o {
		if isField(fields, m.Name) {
			n++
		}
	}
	return n
}

func checkContentType(media string) error {
	switch {
	case strings.HasPrefix(media, cloudEventsType+"-batch"):
		return errors.New("the value is a batch of CloudEvents, want one event in a record")
	case media == "" || strings.HasSuffix(media, "json") || media == "text/plain":
		return nil
	}
	return fmt.Errorf("the value has the content type %.64q, want JSON", media)
}

var separators = strings.NewReplacer("_", "", "-", "")

// checkFit refuses an object that has none of the fields as they are, but has one in another
// spelling or inside a wrapper that no table lists. If all of them are optional, it would
// otherwise be read as a payload of zeros.
func checkFit(value []byte, fields []string) error {
	o := objectOf(value)
	// A document's own members are no misplaced payload.
	if o.count(fields) > 0 || o.get("eventId") != nil && o.get("eventName") != nil {
		return nil
	}
	for _, m := range o {
		inner := objectOf(m.Value)
		for _, field := range fields {
			switch {
			case strings.EqualFold(separators.Replace(m.Name), separators.Replace(field)):
				return fmt.Errorf("%s is missing: the value spells it %.64q, so change the producer's naming or the field's JSON tag", field, m.Name)
			case inner.get(field) != nil:
				return fmt.Errorf("%s is missing: the value has it one level down, in a wrapper that the payload type has to describe", field)
			}
		}
	}
	return nil
}
