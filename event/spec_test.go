package event

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/topics"
)

type minimal struct{}

func (minimal) Spec() Spec          { return Spec{Type: "a.b", Publisher: "p", Consumers: []string{"c"}} }
func (minimal) AggregateID() string { return "a" }

type notAStruct string

func (notAStruct) Spec() Spec          { return minimal{}.Spec() }
func (notAStruct) AggregateID() string { return "a" }

type reservedField struct {
	minimal
	Version int
}

func (reservedField) Spec() Spec { return Spec{Type: "a.b", Publisher: "p", Document: true} }

func TestSpecOfFillsInDefaultsAndHandsOutCopies(t *testing.T) {
	t.Parallel()
	want := Spec{Type: "a.b", Topic: "a.b", Version: "1", Publisher: "p", Consumers: []string{"c"}, Retention: topics.Regular}
	for range 2 {
		got, err := SpecOf[minimal]()
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v", got, err)
		}
		got.Consumers[0] = "changed"
	}
}

func TestUnfitTypesAndSpecsAreErrors(t *testing.T) {
	t.Parallel()
	second := func(_ any, err error) error { return err }
	spoiled := func(spoil func(*Spec)) error {
		spec, _ := SpecOf[minimal]()
		spoil(&spec)
		return spec.validate()
	}
	for want, err := range map[string]error{
		"is a pointer":                  second(SpecOf[*minimal]()),
		"kind interface, want a struct": second(SpecOf[Payload]()),
		"kind string, want a struct":    second(SpecOf[notAStruct]()),
		`"version", which the document`: second(SpecOf[reservedField]()),
		"entry 2: payload is nil":       second(NewCatalog(minimal{}, nil)),
		"both \"a.b\" in major version": second(NewCatalog(minimal{}, minimal{})),
		"Spec.Type is empty":            spoiled(func(s *Spec) { s.Type = "" }),
		`Spec.Publisher is " p"`:        spoiled(func(s *Spec) { s.Publisher = " p" }),
		"Spec.Topic: topic name":        spoiled(func(s *Spec) { s.Topic = "a b" }),
		"name of a dead-letter topic":   spoiled(func(s *Spec) { s.Topic = "a.dlq" }),
		"Spec.Retention is 30ns":        spoiled(func(s *Spec) { s.Retention = 30 }),
		`lists "c" twice`:               spoiled(func(s *Spec) { s.Consumers = []string{"c", "c"} }),
		`is internal to "p"`:            spoiled(func(s *Spec) { s.Internal = true }),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}

func TestSpecsOfOneCatalogMustAgree(t *testing.T) {
	t.Parallel()
	first := &kind{major: 1, spec: Spec{Type: "a", Topic: "t.x", Publisher: "p"}}
	for want, other := range map[string]Spec{
		"":                     {Type: "a", Topic: "t.x", Publisher: "p"},
		"different publishers": {Type: "a", Topic: "t.x", Publisher: "q"},
		"differ in Retention":  {Type: "b", Topic: "t.x", Retention: time.Hour},
		"only one is Internal": {Type: "b", Topic: "t.x", Internal: true},
		"cannot tell apart":    {Type: "b", Topic: "t_x"},
		"equates":              {Type: "b", Topic: "t.x_dlq"},
	} {
		if got := first.conflict(&kind{major: 2, spec: other}); (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
