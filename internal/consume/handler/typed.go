package handler

import (
	"fmt"
	"reflect"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/dialect"
)

// Typed returns a handler for the payload type t, whose Spec has its defaults, with Run left to fill in.
func Typed(spec event.Spec, t reflect.Type) (*Handler, error) {
	major, err := envelope.Major(spec.Version)
	if err != nil {
		return nil, err
	}
	key := route.Key{Topic: spec.Topic, Type: spec.Type, Major: major}
	return &Handler{
		Handler: route.Handler{Key: key, External: spec.External, IDHeader: spec.IDHeader},
		Spec:    spec,
		Decode: func(r envelope.Record) (event.Payload, error) {
			into := reflect.New(t)
			if err := dialect.Decode(r, into.Interface()); err != nil {
				return nil, fmt.Errorf("%s: %w", spec.Type, err)
			}
			p, _ := reflect.TypeAssert[event.Payload](into.Elem()) // t is a Payload's type
			return p, nil
		},
	}, nil
}

// Read decodes a record's payload, and returns the aggregate that it names. A raw handler has neither.
// It runs the payload type's own methods, which a record can make panic.
func (h *Handler) Read(r envelope.Record) (payload event.Payload, aggregate string, err error) {
	if h.Decode == nil {
		return nil, "", nil
	}
	defer func() {
		if cause := recover(); cause != nil {
			payload, aggregate, err = nil, "", fmt.Errorf("reading %s panicked: %v", h, cause)
		}
	}()
	if payload, err = h.Decode(r); err != nil {
		return nil, "", err
	}
	return payload, payload.AggregateID(), nil
}
