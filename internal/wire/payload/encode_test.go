package payload_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/kazmaps/eventkit/internal/wire/payload"
)

type shadowed struct {
	Name  int `json:"name"`
	Inner bool
}

type Everything struct {
	Name   string `json:"name"`
	Int    int64
	Uint   uint64            `json:"uint,omitempty"`
	Float  float64           `json:"float"`
	Small  float32           `json:"small,omitzero"`
	Quoted *int32            `json:"quoted,string"`
	Text   string            `json:"text,string"`
	Maybe  *string           `json:"maybe"`
	Bytes  []byte            `json:"bytes"`
	Pair   [2]uint8          `json:"pair"`
	Lines  []*line           `json:"lines"`
	Map    map[string][]bool `json:"map"`
	ByID   map[int16]string  `json:"by_id"`
}

func TestRoundTripsAgreeWithEncodingJSON(t *testing.T) {
	t.Parallel()
	type embedding struct {
		shadowed
		Everything `json:"all"`
		Name       string `json:"name"`
	}
	rapid.Check(t, func(t *rapid.T) {
		want := embedding{shadowed{Inner: true}, rapid.Make[Everything]().Draw(t, "value"), "outer"}
		ours, err := payload.Encode(want)
		if math.IsInf(want.Float, 0) || math.IsInf(float64(want.Small), 0) {
			t.Skip()
		}
		var standard bytes.Buffer
		encoder := json.NewEncoder(&standard)
		encoder.SetEscapeHTML(false)
		if standardErr := encoder.Encode(want); err != nil || standardErr != nil {
			t.Fatal(err, standardErr)
		}
		// encoding/json also escapes the two line separators, for JavaScript's sake.
		if !strings.Contains(standard.String(), `\u202`) && string(ours)+"\n" != standard.String() {
			t.Fatalf("wrote %s\nwant  %s", ours, &standard)
		}
		for _, data := range [][]byte{ours, standard.Bytes()} {
			var got embedding
			if err := payload.Decode(data, &got); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("read %s as %+v, %v", data, got, err)
			}
		}
	})
}

func TestNilListsAreWrittenEmpty(t *testing.T) {
	t.Parallel()
	got, err := payload.Encode(struct {
		A []string
		B map[string]int
		C []byte
		D [][]int
	}{D: [][]int{nil}})
	if want := `{"A":[],"B":{},"C":"","D":[[]]}`; string(got) != want {
		t.Errorf("got %s, %v, want %s", got, err, want)
	}
}

// colour has its own JSON, which encoding/json does not use for a key.
type colour int

func (colour) MarshalJSON() ([]byte, error) { return []byte(`"red"`), nil }

func TestTheLibrarysOwnDefaultsDoNotReachTheWire(t *testing.T) {
	t.Parallel()
	type Label string
	got, err := payload.Encode(struct {
		Label
		Wait    time.Duration
		Number  json.Number
		Quoted  json.Number `json:",string"`
		Unset   json.Number
		Zero    int `json:",omitempty"`
		Private struct{ n int }
		ByValue map[colour]colour
		Big     map[string]big.Int
		Text    map[string]big.Rat
		HTML    string
	}{
		Label: "a", Wait: time.Second, Number: "1.10", Quoted: "7", ByValue: map[colour]colour{2: 2, 1: 1},
		Big: map[string]big.Int{"n": *big.NewInt(5)}, Text: map[string]big.Rat{"r": *big.NewRat(1, 3)}, HTML: "<&>",
	})
	want := `{"Label":"a","Wait":1000000000,"Number":1.10,"Quoted":"7","Unset":0,"Private":{},` +
		`"ByValue":{"1":"red","2":"red"},"Big":{"n":5},"Text":{"r":"1/3"},"HTML":"<&>"}`
	if string(got) != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}

type selfWritten struct {
	Text string `json:"text"`
}

func (s selfWritten) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]string{"text": s.Text})
}

func TestWhatWouldBeAlteredIsRefused(t *testing.T) {
	t.Parallel()
	cycle := &order{}
	cycle.Next = cycle
	deep := order{}
	for range 64 {
		deep = order{Next: new(deep)}
	}
	for _, c := range []struct {
		value any
		want  string
	}{
		{order{Name: "\xff"}, "name is not valid UTF-8"},
		{order{Note: new("a\xc3")}, "note is not valid UTF-8"},
		{order{Lines: []line{{}, {SKU: "\xff"}}}, "lines[1].sku is not valid UTF-8"},
		{order{Prices: map[string]line{"\xff": {}}}, "prices[…] is not valid UTF-8"},
		{order{Raw: json.RawMessage("\"\xff\"")}, "raw cannot be written"},
		{order{Raw: json.RawMessage("{")}, "raw cannot be written"},
		{order{Raw: json.RawMessage(`{"SECRET":1,"SECRET":2}`)}, "raw cannot be written"},
		{order{Weight: math.NaN()}, "weight cannot be written: json: unsupported value: NaN"},
		{struct{ V []float32 }{[]float32{float32(math.Inf(1))}}, "V[0] cannot be written"},
		{struct{ V map[string][]float64 }{map[string][]float64{"SECRET": {1, 2, math.NaN()}}}, "V[…][2] cannot be written"},
		{struct{ V any }{map[string]any{"SECRET": make(chan int)}}, "V cannot be written"},
		{struct{ N json.Number }{"SECRET"}, "N is a json.Number that holds no number"},
		{order{At: time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)}, "at cannot be written"},
		{selfWritten{"\xff"}, "text is not valid UTF-8"},
		{struct{ V any }{[]any{map[string]string{"k": "\xff"}}}, "V[0][…] is not valid UTF-8"},
		{struct {
			selfWritten
			Extra int
		}{}, "cannot be read back from what its MarshalJSON wrote: Extra is missing"},
		{struct {
			selfWritten
			Optional *int
		}{Optional: new(1)}, "Optional would be dropped by the MarshalJSON of an embedded type"},
		{order{Name: strings.Repeat("x", 8<<20)}, "want at most 8388608"},
		{*cycle, "nested more than 64"},
		{deep, "nested more than 64"},
		{struct{ C chan int }{}, "C has type chan int"},
		{struct{ M map[bool]int }{}, "M has keys of type bool"},
		{struct{ *line }{}, "line is an embedded pointer"},
		{struct {
			shadowed
			other
		}{}, "Inner is the JSON name of two fields"},
	} {
		_, err := payload.Encode(c.value)
		wantError(t, err, c.want)
		if strings.Contains(fmt.Sprint(err), "SECRET") {
			t.Errorf("%v quotes the payload", err)
		}
	}
}

type other struct{ Inner string }
