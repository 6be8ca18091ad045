package transport

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
)

var errNacked = errors.New("the handler nacked its message")

type givenIDKey struct{}

// SetEventID gives an id to a message that has none and, unlike any other change, also to
// the message that it is an Attempt's copy of: its dead letter must have the same.
func SetEventID(msg *message.Message, id string) {
	msg.Metadata.Set(envelope.HeaderEventID, id)
	if given, ok := msg.Context().Value(givenIDKey{}).(*atomic.Pointer[string]); ok {
		given.Store(&id)
	}
}

// Attempt gives a Router's handler a copy of msg in ctx. So it cannot acknowledge the
// record before its work is safe, nor change what a retry or a dead letter sees.
func Attempt(ctx context.Context, h message.HandlerFunc, msg *message.Message) ([]*message.Message, error) {
	own := msg.Copy()
	own.Payload = bytes.Clone(msg.Payload)
	given := new(atomic.Pointer[string])
	own.SetContext(context.WithValue(ctx, givenIDKey{}, given))
	defer func() {
		if id := given.Load(); id != nil {
			SetEventID(msg, *id)
		}
	}()
	produced, err := h(own)
	select {
	case <-own.Nacked():
		if err == nil {
			return nil, errNacked
		}
	default:
	}
	return produced, err
}

// Witness carries a request, from inside a Router's handler, to be told if its message becomes a dead letter.
type Witness struct {
	tell atomic.Pointer[func(context.Context) error]
}

type witnessKey struct{}

// WithWitness returns the context for the attempts at one message.
func WithWitness(ctx context.Context) (context.Context, *Witness) {
	w := &Witness{}
	return context.WithValue(ctx, witnessKey{}, w), w
}

// OnDeadLetter has tell called, until it succeeds, before the message in hand becomes a dead letter.
// It replaces any earlier request.
func OnDeadLetter(ctx context.Context, tell func(context.Context) error) {
	if w, ok := ctx.Value(witnessKey{}).(*Witness); ok {
		w.tell.Store(&tell)
	}
}

// Tell carries out the request, if there is one.
func (w *Witness) Tell(ctx context.Context) error {
	if tell := w.tell.Load(); tell != nil {
		return (*tell)(ctx)
	}
	return nil
}
