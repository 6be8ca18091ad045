package dialect

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"github.com/kazmaps/eventkit/internal/wire/payload"
)

// object is a JSON object's members.
type object []payload.Member

// objectOf returns nil for anything but an object.
func objectOf(value []byte) object {
	members, _ := payload.Members(value)
	return members
}

// get returns a member's value, or nil.
func (o object) get(name string) []byte {
	if i := slices.IndexFunc(o, func(m payload.Member) bool { return m.Name == name }); i >= 0 {
		return o[i].Value
	}
	return nil
}

// text returns a member that is a string, or the digits of one that is a number, as some
// producers write an id.
func (o object) text(name string) string {
	value := o.get(name)
	if len(value) > 0 && '0' <= value[0] && value[0] <= '9' {
		return string(value)
	}
	text, _ := payload.Text(value)
	return text
}

// unwrap takes off a value's frame, and then each wrapper that opens approves of, having seen
// the wrapper and its content. With an error it returns the value as far as it got.
func unwrap(value []byte, opens func(w wrapper, o object, content []byte) bool) ([]byte, error) {
	value, err := unframe(value)
	if err != nil {
		return value, err
	}
	for _, w := range wrappers {
		o := w.recognize(value)
		if o == nil {
			continue
		}
		content, err := w.open(o)
		if !opens(w, o, content) {
			continue
		}
		if err == nil {
			err = w.checkRepeats(o)
		}
		if err != nil {
			return value, fmt.Errorf("the value is %s, %w", w.name, err)
		}
		value = content
	}
	return value, nil
}

func unframe(value []byte) ([]byte, error) {
	for _, f := range frames {
		// UTF-16 and UTF-32 can begin with a zero too, and the decoder names those.
		if !bytes.HasPrefix(value, []byte(f.magic)) || beginsWideText(value) {
			continue
		}
		for _, size := range f.sizes {
			if content, ok := objectIn(value[min(size, len(value)):]); ok {
				return content, nil
			}
		}
		return value, errors.New("the value is " + f.otherwise)
	}
	if content, ok := objectIn(value); ok {
		return content, nil
	}
	return value, nil
}

// objectIn returns the object that a JSON value is, or holds as a string. Debezium's outbox
// router writes a string unless it is told to expand it.
func objectIn(value []byte) ([]byte, bool) {
	if beginsObject(value) {
		return value, true
	}
	text, _ := payload.Text(trim(value))
	return []byte(text), beginsObject([]byte(text))
}

func trim(value []byte) []byte {
	return bytes.Trim(bytes.TrimPrefix(value, []byte("\xef\xbb\xbf")), " \t\r\n")
}

func beginsObject(value []byte) bool { return bytes.HasPrefix(trim(value), []byte("{")) }

// beginsWideText tells big-endian text from a frame, whose schema id is far below 0x7b000000.
func beginsWideText(value []byte) bool {
	return bytes.HasPrefix(value, []byte("\x00{")) || bytes.HasPrefix(value, []byte("\x00\x00\x00{\x00\x00\x00")) ||
		bytes.HasPrefix(value, []byte("\x00\x00\xfe\xff\x00\x00\x00"))
}

// recognize returns the members of a value that is this wrapper, or nil.
func (w wrapper) recognize(value []byte) object {
	// Looking for the names first spares ordinary payloads a parse.
	if slices.ContainsFunc(w.marks, func(mark string) bool { return !bytes.Contains(value, []byte(mark)) }) {
		return nil
	}
	o := objectOf(value)
	if slices.ContainsFunc(w.marks, func(mark string) bool { return o.get(mark) == nil }) ||
		w.exact && slices.ContainsFunc(o, func(m payload.Member) bool { return !slices.Contains(w.marks, m.Name) }) {
		return nil
	}
	return o
}

func (w wrapper) checkRepeats(o object) error {
	seen := map[string]bool{}
	for _, m := range o {
		if seen[m.Name] && (slices.Contains(w.marks, m.Name) || slices.Contains(w.content, m.Name)) {
			return fmt.Errorf("in which %s appears twice", m.Name)
		}
		seen[m.Name] = true
	}
	return nil
}

func openConnect(o object) ([]byte, error) { return jsonIn(o, "payload") }

func openCloudEvent(o object) ([]byte, error) {
	encoded, ok := payload.Text(o.get("data_base64"))
	if !ok {
		return jsonIn(o, "data")
	}
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || !beginsObject(data) {
		return nil, errors.New("whose data_base64 does not hold a JSON object")
	}
	return data, nil
}

// jsonIn returns the object in a member.
func jsonIn(o object, name string) ([]byte, error) {
	value, ok := objectIn(o.get(name))
	if !ok {
		return nil, fmt.Errorf("which has no JSON object as its %s", name)
	}
	return value, nil
}

// refuseChange does not take the row for the event: a deletion or a snapshot would pass for one.
func refuseChange(object) ([]byte, error) {
	return nil, errors.New("not an event's payload: give the payload type the fields op, before and after, or use Debezium's outbox router")
}
