package payload

import (
	"encoding/json"
	"errors"
	"reflect"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// decimal is a JSON number's exact value: digits, with no zero at either end, times ten to
// the exponent. Zero has no digits.
type decimal struct {
	negative bool
	digits   string
	exponent int64
}

func parseDecimal(number string) decimal {
	mantissa, exponent, _ := strings.Cut(strings.ToLower(number), "e")
	mantissa, negative := strings.CutPrefix(mantissa, "-")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	all := strings.TrimLeft(whole+fraction, "0")
	digits := strings.TrimRight(all, "0")
	if digits == "" {
		return decimal{}
	}
	shift, _ := strconv.ParseInt(exponent, 10, 32) // 0 if there is none, and it saturates
	return decimal{negative, digits, shift + int64(len(all)-len(digits)-len(fraction))}
}

// wholeNumber rewrites 5.0 or 1.5e3 as plain digits. It works on the text, so
// nothing is rounded. From 2^53 on it refuses, since a producer that writes such
// a number held it in a float, and may have rounded it into another id.
func wholeNumber(number string) (string, error) {
	d := parseDecimal(number)
	if d.digits == "" {
		return "0", nil
	}
	if d.exponent < 0 {
		return "", problemf("has a fraction, want an integer")
	}
	digits := d.digits + strings.Repeat("0", int(min(d.exponent, 20)))
	if n, err := strconv.ParseUint(digits, 10, 64); err != nil || n >= 1<<53 {
		return "", problemf("is a floating-point number too large to be exact, want an integer in plain digits")
	}
	if d.negative {
		return "-" + digits, nil
	}
	return digits, nil
}

// readExactly reads a number into an interface: as a float64 if that holds its digits, and
// otherwise as a json.Number. It is offered a pointer to every value, since *any would not
// match an interface type that has a name.
func readExactly(dec *jsontext.Decoder, pointer any) error {
	into := reflect.ValueOf(pointer).Elem()
	if into.Kind() != reflect.Interface || into.Type().NumMethod() > 0 || dec.PeekKind() != '0' {
		return errors.ErrUnsupported // the library reads the rest
	}
	raw, err := dec.ReadValue()
	if err != nil {
		return err
	}
	if f, exact := exactFloat(string(raw)); exact {
		into.Set(reflect.ValueOf(f))
	} else {
		into.Set(reflect.ValueOf(json.Number(raw)))
	}
	return nil
}

func exactFloat(number string) (f float64, exact bool) {
	f, err := strconv.ParseFloat(number, 64)
	if err != nil || parseDecimal(strconv.FormatFloat(f, 'e', -1, 64)) != parseDecimal(number) {
		return 0, false
	}
	// The float nearest to 1152921504606847000 prints as that, but converts to another integer.
	isInteger := !strings.ContainsAny(number, ".eE")
	return f, !isInteger || strconv.FormatFloat(f, 'f', 0, 64) == number
}

// To the library, encoding/json's Number is just a string. These two treat it as its own Number.

func readNumber(dec *jsontext.Decoder, n *json.Number) error {
	return (*jsonv1.Number)(n).UnmarshalJSONFrom(dec)
}

func writeNumber(enc *jsontext.Encoder, n json.Number) error {
	if jsonv1.Number(n).MarshalJSONTo(enc) != nil {
		return problemf("is a json.Number that holds no number") // the library's error would quote it
	}
	return nil
}
