package payload_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/internal/wire/payload"
)

type line struct {
	SKU   string `json:"sku"`
	Count uint8  `json:"count"`
}

type common struct {
	ID int64 `json:"id"`
}

type order struct {
	common
	Name   string          `json:"name"`
	Lines  []line          `json:"lines"`
	At     time.Time       `json:"at"`
	Note   *string         `json:"note,omitempty"`
	Best   *line           `json:"best,omitempty"`
	Prices map[string]line `json:"prices,omitempty"`
	ByID   map[int]bool    `json:"by_id,omitempty"`
	Weight float64         `json:"weight,omitempty"`
	Big    int64           `json:"big,string,omitempty"`
	Blob   []byte          `json:"blob,omitempty"`
	Point  [2]int          `json:"point,omitzero"`
	Addr   netip.Addr      `json:"addr,omitzero"`
	Raw    json.RawMessage `json:"raw,omitempty"`
	Next   *order          `json:"next,omitempty"`
	Local  string          `json:"-"`
}

const clean = `{"id":5,"name":"Қала/😀","lines":[{"sku":"a","count":2}],"at":"2026-10-15T05:00:00Z"}`

func TestOtherProducersJSONReadsLikeCleanJSON(t *testing.T) {
	t.Parallel()
	want := order{common: common{5}, Name: "Қала/😀", Lines: []line{{"a", 2}}, At: time.Date(2026, 10, 15, 5, 0, 0, 0, time.UTC)}
	for _, change := range [][]string{
		{},
		{`{"id"`, "\ufeff\r\n{\"id\""},
		{`,`, " ,\r\n\t", `":`, `" : `, `}`, "\r\n}\r\n"},
		{`"id":5,`, ``, `Z"`, `Z","id":5`},
		{`"id"`, `"\u0069d"`, `Қ`, `\u049A`, `/`, `\/`, `😀`, `\ud83d\ude00`},
		{`"id"`, `"ID"`},
		{`"id":5`, `"ID":6,"id":5,"Id":7`},
		{`"id":5`, `"id":5,"note":null,"best":null,"weight":null,"addr":null`},
		{`"id":5`, `"x":{"id":[1,"}\""]},"x":2,"-":"no","Local":"no","id":5`},
		{`:5`, `:5.0`, `:2}`, `:2.000}`},
		{`:5`, `:5e0`, `:2}`, `:0.02E+2}`},
		{`:5`, `:500e-2`},
		{`05:00:00Z`, `10:00:00+05:00`},
		{`05:00:00Z`, `10:00:00.000000+0500`},
		{`T05:00:00Z`, ` 00:00:00-05`},
	} {
		data := strings.NewReplacer(change...).Replace(clean)
		var got order
		err := payload.Decode([]byte(data), &got)
		if got.At = got.At.UTC(); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", data, got, err)
		}
	}
}

func TestWhatIsMissingOrAmbiguousIsNamedAndNeverQuoted(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ old, new, want string }{
		{`"id":5,`, ``, "id is missing"},
		{`"lines"`, `"other"`, "lines is missing"},
		{`,"count":2`, ``, "lines[0].count is missing"},
		{`:5`, `:5,"best":{"sku":"SECRET"}`, "best.count is missing"},
		{`:5`, `:5,"prices":{"SECRET":{"count":1}}`, "prices[…].sku is missing"},
		{`:5`, `:null`, "id is null, want an integer"},
		{`[{`, `[null,{`, "lines[0] is null, want an object"},
		{`"2026-10-15T05:00:00Z"`, `null`, "at is null"},
		{`:5`, `:5,"\u0069d":6`, "id appears 2 times"},
		{`"id":5`, `"ID":5,"Id":6`, "id appears 2 times"},
		{`"a"`, `"a","sku":"SECRET"`, "lines[0].sku appears 2 times"},
		{`:5`, `:5,"by_id":{"1":true,"01":false}`, "by_id has a key that appears twice"},
		{`:5`, `:5,"by_id":{"SECRET":true}`, "by_id has a key that is not a valid int"},
		{`:5`, `:5.5`, "id has a fraction"},
		{`:5`, `:5.0000000000000000001`, "id has a fraction"},
		{`:5`, `:5e-99999999999`, "id has a fraction"},
		{`:5`, `:1.2345678901234568e18`, "id is a floating-point number too large to be exact"},
		{`:5`, `:5e99999999999`, "too large"},
		{`:5`, `:9223372036854775808`, "id is out of range for int64"},
		{`:2}`, `:256.0}`, "count is out of range for uint8"},
		{`:2}`, `:-1}`, "count is out of range"},
		{`:5`, `:5,"weight":1e999`, "weight is out of range"},
		{`:5`, `:"SECRET"`, "id is a string, want an integer"},
		{`"a"`, `7`, "sku is a number, want a string"},
		{`"a"`, "\"SECRET\xff\"", "sku is not valid UTF-8"},
		{`"a"`, `"SECRET\ud83d"`, "sku is not valid UTF-8"},
		{`"a"`, `"\ude00\ud83d"`, "sku is not valid UTF-8"},
		{`:5`, `:5,"raw":["\ud83d"]`, "raw is not valid UTF-8"},
		{`:5`, `:5,"raw":[{"SECRET":1,"SECRET":2}]`, "raw has a key that appears twice"},
		{`00Z`, `00`, "at is not an RFC 3339 time with an offset"},
		{`00Z`, `00+24:00`, "at is not an RFC 3339 time"},
		{`2026`, `SECRET`, "at is not an RFC 3339 time"},
		{`:5`, `:5,"addr":"SECRET"`, "addr is not a valid netip.Addr"},
		{`:5`, `:5,"blob":"SECRET!"`, "blob is not base64"},
		{`:5`, `:5,"big":"SECRET"`, "big is a string that does not hold"},
		{`:5`, `:5,"point":[1]`, "point has 1 elements, want 2"},
		{`:5`, `:5,"point":[1,2,3]`, "point has 3 elements, want 2"},
		{`:5`, `:SECRET`, "payload is not valid JSON (at byte 7"},
		{clean, clean + clean, "more follows the value"},
		{`Z"}`, "Z\",\n}", "a trailing comma"},
		{`Z"}`, `Z`, "it is cut short"},
		{`{`, "// SECRET\n{", "a comment"},
		{`"a"`, "\"SECRET\n\"", "an unescaped control character"},
		{clean, ` `, "payload is empty"},
		{clean, `null`, "payload is null, want an object"},
		{clean, `"SECRET"`, "payload is a string, want an object"},
		{clean, "\xff\xfe{\x00}\x00", "UTF-16"},
	} {
		err := payload.Decode([]byte(strings.Replace(clean, c.old, c.new, 1)), new(order))
		wantError(t, err, c.want)
		if strings.Contains(fmt.Sprint(err), "SECRET") {
			t.Errorf("%v quotes the payload", err)
		}
	}
	wantError(t, payload.Decode(nil, new(order)), "tombstone")
	wantError(t, payload.Decode([]byte(`{"Addr":null}`), new(struct{ Addr netip.Addr })), "Addr is null")
}

func TestNullIsHowGoProducersWriteAnEmptyList(t *testing.T) {
	t.Parallel()
	var got struct{ Tags []string }
	if err := payload.Decode([]byte(`{"Tags":null}`), &got); err != nil || len(got.Tags) != 0 {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestANumberInAnInterfaceKeepsItsDigits(t *testing.T) {
	t.Parallel()
	type attribute any
	for number, want := range map[string]any{
		"5": 5.0, "-0": 0.0, "0.1": 0.1, "1.50": 1.5, "1E3": 1000.0, "1e300": 1e300, "9007199254740992": float64(1 << 53),
		"9007199254740993": nil, "-9007199254740993": nil, "18446744073709551615": nil, "1152921504606846976": nil,
		"1152921504606847000": nil, "0.12345678901234567890": nil, "9007199254740993.0": nil, "1e999": nil, "1e-999": nil,
	} {
		if want == nil {
			want = json.Number(number)
		}
		var got struct {
			Any  any
			Map  map[string]any
			List []attribute
		}
		err := payload.Decode(fmt.Appendf(nil, `{"Any":{"a":[%s]},"Map":{"ref":%[1]s},"List":[%[1]s]}`, number), &got)
		if err != nil || !reflect.DeepEqual(got.Any, map[string]any{"a": []any{want}}) || got.Map["ref"] != want || got.List[0] != want {
			t.Errorf("%s: got %#v, %v, want %#v", number, got, err, want)
		}
		if written, err := payload.Encode(got); want == json.Number(number) && strings.Count(string(written), number) != 3 {
			t.Errorf("%s is passed on as %s, %v", number, written, err)
		}
	}
}

func TestLimitsAreExactAndRefusalAllocatesAlmostNothing(t *testing.T) {
	nested := func(depth int) []byte {
		return []byte(`{"s":"[[[","x":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + `}`)
	}
	padded := func(size int) []byte { return []byte(`{}` + strings.Repeat(" ", size-2)) }
	for _, data := range [][]byte{nested(64), padded(8 << 20)} {
		if err := payload.Decode(data, new(struct{})); err != nil {
			t.Errorf("at the limit: %v", err)
		}
	}
	wantError(t, payload.Decode(nested(65), new(order)), "nested more than 64 levels")
	for want, data := range map[string][]byte{
		"nested more than 64 levels":          nested(1 << 20),
		"8388609 bytes, want at most 8388608": padded(8<<20 + 1),
		"lines[0].sku is missing":             []byte(`{"id":1,"name":"","lines":[{}` + strings.Repeat(",{}", 1<<16) + `]}`),
	} {
		var err error
		if allocations := testing.AllocsPerRun(1, func() { err = payload.Decode(data, new(order)) }); allocations > 50 {
			t.Errorf("%s: %v allocations", want, allocations)
		}
		wantError(t, err, want)
	}
}

// FuzzDecode holds what is accepted against encoding/json, and against a second trip.
func FuzzDecode(f *testing.F) {
	f.Add([]byte(clean))
	for _, more := range []string{
		`"next":` + clean, `"prices":{"a\n":{"sku":"\ud83d\ude00","count":1e1}}`, `"big":"12","blob":"AA==","point":[1,-0.0]`,
		`"addr":"::1","raw":{ "a":[1] },"weight":1e-7`, `"by_id":{"-1":true},"ID":1`, `"x":[[["\\"]]]`, `"note":"\u0000\b"`,
	} {
		f.Add([]byte(clean[:len(clean)-1] + "," + more + "}"))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second, standard order
		if payload.Decode(data, &first) != nil {
			return
		}
		written, err := payload.Encode(first)
		if err != nil {
			t.Fatalf("read %q but cannot write it: %v", data, err)
		}
		if err := payload.Decode(written, &second); err != nil {
			t.Fatalf("wrote %q but cannot read it: %v", written, err)
		}
		if err := json.Unmarshal(written, &standard); err != nil {
			t.Fatalf("encoding/json cannot read %q: %v", written, err)
		}
		if again, _ := payload.Encode(second); string(again) != string(written) || !reflect.DeepEqual(second, standard) {
			t.Errorf("%q became %q; we read %+v, and encoding/json %+v", written, again, second, standard)
		}
	})
}
