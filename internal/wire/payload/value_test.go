package payload_test

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/internal/wire/payload"
)

// comesBack checks what becomes of v, both through EncodeValue and as encoding/json stored it.
func comesBack[T any](t *testing.T, v, want T) {
	t.Helper()
	ours, err := payload.EncodeValue(v)
	if err != nil {
		t.Errorf("%#v: %v", v, err)
		return
	}
	standard, _ := json.Marshal(v)
	for _, data := range [][]byte{ours, standard} {
		if got, err := payload.DecodeValue[T](data); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s came back as %#v, %v, want %#v", data, got, err, want)
		}
	}
}

func unchanged[T any](t *testing.T, v T) {
	t.Helper()
	comesBack(t, v, v)
}

func TestAValueComesBackAsItWentIn(t *testing.T) {
	t.Parallel()
	type Line line
	type embedsPointer struct{ *Line }
	unchanged(t, "<a>\u2028\x00")
	unchanged(t, uint64(math.MaxUint64))
	unchanged(t, struct{}{})
	unchanged(t, []string(nil))
	unchanged(t, []string{})
	unchanged(t, (*line)(nil))
	unchanged(t, any(nil))
	unchanged(t, error(nil))
	unchanged(t, []byte{0xff})
	unchanged(t, [2]byte{1, 2})
	unchanged(t, time.Minute)
	unchanged(t, json.Number("1.10"))
	unchanged(t, big.NewInt(math.MaxInt64))
	unchanged(t, map[netip.Addr]bool{netip.IPv6Loopback(): true})
	unchanged(t, embedsPointer{&Line{"a", 1}})
	unchanged(t, order{common: common{5}, Lines: []line{{"a", 2}}, Big: 1 << 60, Raw: json.RawMessage(`[1]`), Next: &order{}})

	type attribute any
	comesBack(t, []attribute{uint64(math.MaxUint64)}, []attribute{json.Number("18446744073709551615")})
	comesBack(t, order{Blob: []byte{}}, order{})
	comesBack(t,
		map[string]any{"ref": int64(9007199254740993), "n": 5, "f": float32(0.1), "tags": []string{"a"}, "none": []int(nil), "p": new(true)},
		map[string]any{"ref": json.Number("9007199254740993"), "n": 5.0, "f": 0.1, "tags": []any{"a"}, "none": nil, "p": true})
	now := time.Now().In(time.FixedZone("Almaty", 5*60*60))
	for _, v := range []func() ([]byte, error){
		func() ([]byte, error) { return payload.EncodeValue(time.Now()) },
		func() ([]byte, error) { return payload.EncodeValue(map[time.Time]int{now: 1}) },
		func() ([]byte, error) { return payload.EncodeValue(json.RawMessage(`{ "a": 1 }`)) },
	} {
		if _, err := v(); err != nil {
			t.Error(err)
		}
	}
}

func refusal[T any](v T) error {
	_, err := payload.EncodeValue(v)
	return err
}

func TestAValueThatWouldChangeIsRefused(t *testing.T) {
	t.Parallel()
	type receipt struct{ id string }
	type stamped struct {
		time.Time
		By string
	}
	cycle := &order{}
	cycle.Next = cycle
	for want, err := range map[string]error{
		"id is unexported":                         refusal(receipt{"r-1"}),
		"[0].Local is unexported or tagged":        refusal([]order{{Local: "x"}}),
		"the value is not valid UTF-8":             refusal("\xff"),
		"the value cannot be written":              refusal(math.NaN()),
		"unsupported type: chan int":               refusal(make(chan int)),
		"nested more than":                         refusal(cycle),
		"By would be dropped":                      refusal(stamped{By: "x"}),
		"Inner would not come back":                refusal(tied{shadowed{Inner: true}, other{}}),
		"the value would not come back":            refusal(time.Date(1900, 1, 1, 0, 0, 0, 0, time.FixedZone("", 5*60*60+7))),
		"the value cannot be read back":            refusal(errors.New("failed")),
		"is a payload_test.line in an interface":   refusal[any](line{}),
		"[…] is a []uint8 in an interface":         refusal(map[string]any{"a": []byte("x")}),
		"[0] is a time.Time in an interface":       refusal([]any{time.Now()}),
		"is a map[int]bool in an interface":        refusal[any](map[int]bool{1: true}),
		"is a payload_test.colour in an interface": refusal[any](colour(1)),
	} {
		wantError(t, err, want)
	}
}

type tied struct {
	shadowed
	other
}

func TestAStoredValueOutlivesSmallChangesToItsType(t *testing.T) {
	t.Parallel()
	if got, err := payload.DecodeValue[line]([]byte(`{"SKU":"a","gone":1}`)); err != nil || got != (line{SKU: "a"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	_, err := payload.DecodeValue[line]([]byte(`"a"`))
	wantError(t, err, "cannot unmarshal string")
}
