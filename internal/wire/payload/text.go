package payload

import (
	"cmp"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"
)

// checkText looks for broken text in a value that is left to encoding/json,
// which would mend it in silence.
func checkText(v reflect.Value, steps int) error {
	if steps++; steps > maxSteps {
		return errCycle()
	}
	switch v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			return problemf(brokenText)
		}
	case reflect.Pointer, reflect.Interface:
		return checkText(v.Elem(), steps)
	case reflect.Struct:
		return checkStructText(v, steps)
	case reflect.Slice, reflect.Array:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return nil
		}
		for i := range v.Len() {
			if err := checkText(v.Index(i), steps); err != nil {
				return under("["+strconv.Itoa(i)+"]", err)
			}
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			if err := cmp.Or(checkText(key, steps), checkText(value, steps)); err != nil {
				return under(anyKey, err)
			}
		}
	default:
	}
	return nil
}

func checkStructText(v reflect.Value, steps int) error {
	for i := range v.NumField() {
		sf := v.Type().Field(i)
		tag := sf.Tag.Get("json")
		if tag == "-" || !sf.IsExported() && !sf.Anonymous {
			continue
		}
		if err := checkText(v.Field(i), steps); err != nil {
			name, _, _ := strings.Cut(tag, ",")
			return under(cmp.Or(name, sf.Name), err)
		}
	}
	return nil
}
