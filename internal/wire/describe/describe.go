// Package describe writes a catalog's events down for people and for tools, as a page and as
// an AsyncAPI document, and reads that document back.
package describe

import (
	"fmt"
	"reflect"

	"github.com/invopop/jsonschema"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
)

// Event is one event of a catalog, with all that is derived from it.
type Event struct {
	event.Spec
	Major int
	// GoType is nil for an event that was read from a document.
	GoType reflect.Type
	// Schema describes the Kafka value.
	Schema  *jsonschema.Schema
	Example envelope.Record
	// Aggregate is how the aggregate id is made of the value's fields, such as "photo:{photo_id}".
	// It is empty if no such template gives it.
	Aggregate string
}

// Name is how messages and a contract's Retired list name an event in one version.
func Name(eventType string, major int) string { return fmt.Sprintf("%s v%d", eventType, major) }

// Name is the event's type and major version.
func (e Event) Name() string { return Name(e.Type, e.Major) }
