// Package match finds payloads by the exact value of a field.
package match

import (
	"bytes"
	"errors"
	"math/big"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Field is a field's name and a value.
//
// The name may be at any depth and in any letter case, and may begin with those of the objects
// around it, as in "author.email". Lists are looked into. The value is a string's text, or
// a number or a boolean as JSON has it.
type Field struct{ Name, Value string }

// Parse reads NAME=VALUE. Its error does not quote the text, which may be personal.
func Parse(text string) (Field, error) {
	name, value, _ := strings.Cut(text, "=")
	if name == "" || value == "" {
		return Field{}, errors.New("want FIELD=VALUE, with neither empty")
	}
	return Field{name, value}, nil
}

// Any reports whether a JSON payload has one of the fields. Of one that is broken, it reads as much as it can.
func Any(fields []Field, payload []byte) bool {
	if len(fields) == 0 {
		return false
	}
	d := jsontext.NewDecoder(bytes.NewReader(payload), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for {
		token, err := d.ReadToken()
		if err != nil {
			return false
		}
		if isName(d) {
			continue
		}
		for _, f := range fields {
			if f.hasValue(token) && f.hasName(d) {
				return true
			}
		}
	}
}

// isName reports whether the token that d has just read is the name of an object's member.
func isName(d *jsontext.Decoder) bool {
	kind, read := d.StackIndex(d.StackDepth())
	return kind == '{' && read%2 == 1
}

func (f Field) hasValue(token jsontext.Token) bool {
	switch token.Kind() {
	case '"', 't', 'f':
		return token.String() == f.Value
	case '0':
		return sameNumber(token.String(), f.Value)
	}
	return false
}

// sameNumber takes 5.0 for 5, as consumers do, but keeps apart the ids that a float cannot.
func sameNumber(a, b string) bool {
	roughA, errA := strconv.ParseFloat(a, 64)
	roughB, errB := strconv.ParseFloat(b, 64)
	if errA != nil || errB != nil || roughA != roughB || !jsontext.Value(b).IsValid() {
		return a == b
	}
	exactA, okA := new(big.Rat).SetString(a)
	exactB, okB := new(big.Rat).SetString(b)
	return okA && okB && exactA.Cmp(exactB) == 0
}

// hasName reports whether the names that lead to the value that d has just read end in f's.
func (f Field) hasName(d *jsontext.Decoder) bool {
	var path strings.Builder
	depth := 0
	for step := range d.StackPointer().Tokens() {
		depth++
		if kind, _ := d.StackIndex(depth); kind == '{' {
			path.WriteString("." + step)
		}
	}
	return strings.HasSuffix(strings.ToLower(path.String()), "."+strings.ToLower(f.Name))
}
