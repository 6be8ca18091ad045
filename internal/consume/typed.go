package consume

import (
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/route"
)

// Typed returns a handler for a Spec that has its defaults, with Decode and Run left to fill in.
func Typed(spec event.Spec) (*Handler, error) {
	major, err := envelope.Major(spec.Version)
	if err != nil {
		return nil, err
	}
	key := route.Key{Topic: spec.Topic, Type: spec.Type, Major: major}
	return &Handler{Handler: route.Handler{Key: key, External: spec.External}, Spec: spec}, nil
}
