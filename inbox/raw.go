package inbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/consume"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/topics"
)

// Raw is an event whose payload is not decoded.
type Raw struct {
	// Envelope always has an ID and an AggregateID. Its Type and SchemaVersion are
	// empty if the record names none.
	Envelope envelope.Envelope
	// Record is as the broker delivered it. Its Value is the payload, and is nil
	// for a tombstone.
	Record envelope.Record
}

// HandleRaw is [Handle] for topics by name. h gets every record of those topics
// whose type has no typed handler there, whatever its payload. A topic that does not
// exist yet delivers nothing until it appears.
//
// A name that ends in a star, such as "booking.*", stands for every topic that begins so,
// except the .dlq ones. New topics are found within seconds. The options are of the
// whole call: its topics share one Concurrency, one RateLimit and one outage.
func HandleRaw(c *Consumer, topicNames []string, h func(context.Context, pgx.Tx, Raw) error, opts ...Option) {
	c.register(rawHandlers(c.Service(), topicNames, h, opts))
}

func rawHandlers(service string, names []string, h func(context.Context, pgx.Tx, Raw) error, opts []Option) ([]*consume.Handler, error) {
	switch {
	case h == nil:
		return nil, errors.New("HandleRaw: the handler is nil")
	case len(names) == 0:
		return nil, errors.New("HandleRaw: no topic is named")
	}
	run := func(ctx context.Context, tx pgx.Tx, ds []consume.Delivery) error {
		// The handler gets copies, since a dead letter must keep the original bytes.
		r := ds[0].Record
		r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), maps.Clone(r.Headers)
		return h(ctx, tx, Raw{Envelope: ds[0].Envelope, Record: r})
	}
	var handlers []*consume.Handler
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		literal := name
		if prefix := strings.TrimSuffix(name, "*"); route.IsPattern(name) && prefix != "" {
			literal = prefix + "x"
		}
		if err := topics.Validate(literal); err != nil {
			if strings.Contains(name, "*") {
				err = fmt.Errorf("pattern %q is not the start of a topic's name and one star, as in booking.*", name)
			}
			return nil, fmt.Errorf("HandleRaw: %w", err)
		}
		for _, spec := range event.KazMaps.Specs() {
			if route.Matches(name, spec.Topic) && spec.Internal && spec.Publisher != service {
				return nil, fmt.Errorf("topic %s is internal to service %s: service %s may not subscribe", spec.Topic, spec.Publisher, service)
			}
		}
		handler := &consume.Handler{Handler: route.Handler{Key: route.Raw(name)}, Run: run}
		if err := apply(handler, opts); err != nil {
			return nil, err
		}
		handlers = append(handlers, handler)
	}
	return handlers, nil
}
