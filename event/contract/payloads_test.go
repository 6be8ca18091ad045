package contract_test

import (
	"encoding/json"
	"errors"
	"net/netip"
	"time"

	"github.com/kazmaps/eventkit/event"
)

const reserved = "kazmaps.booking.table.reserved"

// v1 gives each variant below the same Spec, as successive edits of one type have.
type v1 struct{}

func (v1) Spec() event.Spec {
	return event.Spec{Type: reserved, Publisher: "booking", Consumers: []string{"notification"}}
}
func (v1) AggregateID() string { return "booking:1" }

type guest struct {
	Name string `json:"name"`
}

type (
	// variant lets a test change the type of one field.
	variant[ID, Note, Guest any] struct {
		v1
		ID     ID      `json:"id"`
		Note   Note    `json:"note"`
		Guests []Guest `json:"guests"`
	}
	original = variant[int64, *string, guest]
	removed  struct {
		v1
		ID     int64   `json:"id"`
		Guests []guest `json:"guests"`
	}
	renamed struct {
		removed
		Comment *string `json:"comment"`
	}
	added[T any] struct {
		original
		Extra T `json:"extra"`
	}
	asDocument  struct{ original }
	movedTopic  struct{ original }
	minorRaised struct{ original }
	v2          struct{ renamed }
	v2Topic     struct{ renamed }
	badName     struct{ original }
	picky       struct{ original }
)

func edited(edit func(*event.Spec)) event.Spec {
	spec := v1{}.Spec()
	edit(&spec)
	return spec
}

func (asDocument) Spec() event.Spec { return edited(func(s *event.Spec) { s.Document = true }) }
func (movedTopic) Spec() event.Spec {
	return edited(func(s *event.Spec) { s.Topic = reserved + ".v2" })
}
func (minorRaised) Spec() event.Spec { return edited(func(s *event.Spec) { s.Version = "1.1" }) }
func (v2) Spec() event.Spec          { return edited(func(s *event.Spec) { s.Version = "2" }) }
func (v2Topic) Spec() event.Spec     { return edited(func(s *event.Spec) { s.Type += ".v2" }) }
func (badName) Spec() event.Spec     { return edited(func(s *event.Spec) { s.Type = "table.reserved" }) }

func (p picky) Validate() error {
	if p.ID < 100 {
		return errors.New("id is too low")
	}
	return nil
}

type tree struct {
	Label    string  `json:"label"`
	Children []*tree `json:"children"`
}

// awkward has the fields and the texts that generators get wrong.
type awkward struct {
	Tree    tree              `json:"tree" jsonschema_description:"A | B"`
	Maybe   *guest            `json:"maybe"`
	At      time.Time         `json:"at"`
	Addr    netip.Addr        `json:"addr"`
	ByID    map[int]*guest    `json:"by_id"`
	Labels  map[string]string `json:"labels"`
	Blob    []byte            `json:"blob"`
	Raw     json.RawMessage   `json:"raw,omitempty"`
	Big     int64             `json:"big,string"`
	Wait    time.Duration     `json:"wait,omitzero"`
	Amount  json.Number       `json:"amount,omitempty"`
	Ratio   float32           `json:"ratio"`
	Skipped chan int          `json:"-"`
}

func (awkward) Spec() event.Spec {
	return event.Spec{
		Type: `odd/"type" ~1`, Topic: "kazmaps.odd.thing.made", Publisher: `a"]) --> b`, Consumers: []string{"қала|x"},
		Purpose: "<script>alert(1)</script>\n# [link](x)",
	}
}
func (awkward) AggregateID() string { return "a`b" }
