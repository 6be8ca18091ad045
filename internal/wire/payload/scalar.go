package payload

import (
	"bytes"
	"encoding/base64"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

func decodeScalar(raw []byte, v reflect.Value) error {
	isNumber := jsontext.Value(raw).Kind() == '0'
	switch k := v.Kind(); {
	case k == reflect.String:
		text, err := decodeText(raw, "a string")
		v.SetString(string(text))
		return err
	case k == reflect.Bool:
		if raw[0] != 't' && raw[0] != 'f' {
			return mismatch(raw, "a boolean")
		}
		v.SetBool(raw[0] == 't')
		return nil
	case isFloat(k):
		if !isNumber {
			return mismatch(raw, "a number")
		}
		f, err := strconv.ParseFloat(string(raw), v.Type().Bits())
		if err != nil {
			return problemf("is out of range for %s", k)
		}
		v.SetFloat(f)
		return nil
	case !isNumber:
		return mismatch(raw, "an integer")
	default:
		return decodeInteger(raw, v)
	}
}

func decodeText(raw []byte, want string) ([]byte, error) {
	if raw[0] != '"' {
		return nil, mismatch(raw, want)
	}
	text, ok := unquote(raw)
	if !ok {
		return nil, problemf(brokenText)
	}
	return text, nil
}

func decodeInteger(raw []byte, v reflect.Value) error {
	if setInteger(string(raw), v) {
		return nil
	}
	if bytes.ContainsAny(raw, ".eE") {
		whole, err := wholeNumber(string(raw))
		if err != nil || setInteger(whole, v) {
			return err
		}
	}
	return problemf("is out of range for %s", v.Kind())
}

func setInteger(digits string, v reflect.Value) bool {
	if isSigned(v.Kind()) {
		n, err := strconv.ParseInt(digits, 10, v.Type().Bits())
		v.SetInt(n)
		return err == nil
	}
	n, err := strconv.ParseUint(digits, 10, v.Type().Bits())
	v.SetUint(n)
	return err == nil
}

func decodeBytes(raw []byte, v reflect.Value) error {
	text, err := decodeText(raw, "a base64 string")
	if err != nil {
		return err
	}
	b, err := base64.StdEncoding.AppendDecode([]byte{}, text)
	if err != nil {
		return problemf("is not base64")
	}
	v.SetBytes(b)
	return nil
}

// ParseTime reads RFC 3339 and its common dialects. A time with no offset is
// ambiguous, and refused.
func ParseTime(text string) (time.Time, bool) {
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range [...]string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04Z07:00"} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

func decodeTime(raw []byte, v reflect.Value) error {
	const want = "an RFC 3339 time with an offset, such as 2026-10-15T05:00:00Z"
	text, err := decodeText(raw, want)
	if err != nil {
		return err
	}
	t, ok := ParseTime(string(text))
	// Parse takes an offset of a whole day, which could not be written again.
	if _, offset := t.Zone(); !ok || max(offset, -offset) >= 24*60*60 {
		return problemf("is not %s", want)
	}
	v.Set(reflect.ValueOf(t))
	return nil
}
