package contract_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"testing"

	validator "github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/contract"
	"github.com/kazmaps/eventkit/event/ltans"
)

func parse(t *testing.T, data []byte) any {
	t.Helper()
	value, err := validator.UnmarshalJSON(bytes.NewReader(data))
	must(t, err)
	return value
}

func compile(t *testing.T, schema []byte) *validator.Schema {
	t.Helper()
	compiler := validator.NewCompiler()
	compiler.AssertFormat()
	must(t, compiler.AddResource("urn:schema", parse(t, schema)))
	compiled, err := compiler.Compile("urn:schema")
	must(t, err)
	return compiled
}

func wire(t *testing.T, p event.Payload) envelope.Record {
	t.Helper()
	records, err := event.Encode(t.Context(), p.Spec().Publisher, event.New(p))
	must(t, err)
	return records[0]
}

func TestSchemasAcceptRealValuesAndRefuseWrongOnes(t *testing.T) {
	t.Parallel()
	optional := []string{"email", "phone", "expires_at", "state", "reference", "maybe", "raw", "wait", "amount"}
	for _, p := range slices.Concat(event.KazMaps.Payloads(), ltans.Catalog.Payloads(), []event.Payload{
		event.PhotoTagged{PhotoID: 1},
		awkward{},
		awkward{Tree: tree{Children: []*tree{nil, {}}}, Maybe: &guest{}, ByID: map[int]*guest{-1: nil, 2: {}}, Blob: []byte{1}, Wait: 1, Amount: "1.5"},
	}) {
		text, err := contract.JSONSchema(p)
		must(t, err)
		schema := compile(t, text)
		value, _ := parse(t, wire(t, p).Value).(map[string]any)
		for name := range value {
			changed := maps.Clone(value)
			if changed[name] = true; schema.Validate(changed) == nil {
				t.Errorf("%T: %s may be a boolean", p, name)
			}
			delete(changed, name)
			want := slices.Contains(optional, name) || name == "user_id" && p.Spec().Publisher == "media"
			if got := schema.Validate(changed) == nil; got != want {
				t.Errorf("%T: %s is optional: %t, want %t", p, name, got, want)
			}
		}
		value["added_later"] = true
		if err := schema.Validate(value); err != nil {
			t.Errorf("%T: %v", p, err)
		}
	}
}

type selfCoded struct{ v1 }

func (selfCoded) MarshalJSON() ([]byte, error) { return json.Marshal(struct{}{}) }
func (*selfCoded) UnmarshalJSON([]byte) error  { return nil }

func TestAPayloadWithUnknowableFieldsMustDescribeThem(t *testing.T) {
	t.Parallel()
	_, err := contract.JSONSchema(selfCoded{})
	wantError(t, err, "JSONSchema()")
}
