package transport

import (
	"bytes"
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"
)

var errNacked = errors.New("the handler nacked its message")

// Attempt gives a Router's handler a copy of msg in ctx. So it cannot acknowledge the
// record before its work is safe, nor change what a retry or a dead letter sees.
func Attempt(ctx context.Context, h message.HandlerFunc, msg *message.Message) ([]*message.Message, error) {
	own := msg.Copy()
	own.Payload = bytes.Clone(msg.Payload)
	own.SetContext(ctx)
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
