package event

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/kazmaps/eventkit/topics"
)

// Catalog is the list of a system's events. It never changes once made.
type Catalog struct {
	payloads []Payload
	kinds    []*kind
}

// NewCatalog checks each payload's Spec, and that the Specs agree: one entry for
// each type and major version, and one retention for each topic. A payload that
// is filled in also serves as the example on the catalog page.
func NewCatalog(payloads ...Payload) (*Catalog, error) {
	c := &Catalog{payloads: slices.Clone(payloads)}
	for i, p := range payloads {
		k, err := kindOf(reflect.TypeOf(p))
		if err != nil {
			return nil, fmt.Errorf("event: catalog entry %d: %w", i+1, err)
		}
		for j, earlier := range c.kinds {
			if conflict := earlier.conflict(k); conflict != "" {
				return nil, fmt.Errorf("event: catalog: %T and %T %s", payloads[j], p, conflict)
			}
		}
		c.kinds = append(c.kinds, k)
	}
	return c, nil
}

// MustCatalog is [NewCatalog] for a package-level variable: it panics on an error.
func MustCatalog(payloads ...Payload) *Catalog {
	c, err := NewCatalog(payloads...)
	if err != nil {
		panic(err)
	}
	return c
}

func (k *kind) conflict(other *kind) string {
	a, b := k.spec, other.spec
	switch {
	case a.Type == b.Type && k.major == other.major:
		return fmt.Sprintf("are both %q in major version %d: give one another Type or Version", a.Type, k.major)
	case a.Type == b.Type && a.Publisher != b.Publisher:
		return fmt.Sprintf("are versions of %q with different publishers", a.Type)
	case a.Topic == b.Topic && a.Retention != b.Retention:
		return fmt.Sprintf("share topic %q but differ in Retention", a.Topic)
	case a.Topic == b.Topic && a.Internal != b.Internal:
		return fmt.Sprintf("share topic %q but only one is Internal", a.Topic)
	case topics.Collide(a.Topic, b.Topic) || topics.Collide(topics.DLQ(a.Topic), b.Topic) || topics.Collide(a.Topic, topics.DLQ(b.Topic)):
		return fmt.Sprintf("have topics %q and %q, which Kafka cannot tell apart: it equates '.' and '_'", a.Topic, b.Topic)
	}
	return ""
}

// Payloads returns the catalog's payloads, in the order given.
func (c *Catalog) Payloads() []Payload { return slices.Clone(c.payloads) }

// Specs returns the Spec of each of [Catalog.Payloads], with defaults filled in.
func (c *Catalog) Specs() []Spec {
	specs := make([]Spec, len(c.kinds))
	for i, k := range c.kinds {
		specs[i] = k.spec
		specs[i].Consumers = slices.Clone(k.spec.Consumers)
	}
	return specs
}

// Topics returns each topic once, with its retention. Dead-letter topics are not
// listed: EnsureTopics adds them.
func (c *Catalog) Topics() []topics.Topic {
	var list []topics.Topic
	for _, k := range c.kinds {
		if topic := (topics.Topic{Name: k.spec.Topic, Retention: k.spec.Retention}); !slices.Contains(list, topic) {
			list = append(list, topic)
		}
	}
	return list
}
