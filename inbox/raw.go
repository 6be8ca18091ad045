package inbox

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/consume/handler"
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
	c.register(rawHandlers("HandleRaw", c.Service(), topicNames, h == nil, opts, func(r *handler.Handler) {
		r.Run = func(ctx context.Context, tx pgx.Tx, ds []handler.Delivery) error { return h(ctx, tx, rawOf(ds[0])) }
	}))
}

// HandleRawJob is [HandleJob] for topics by name, which are as for [HandleRaw].
func HandleRawJob(c *Consumer, topicNames []string, h func(context.Context, Raw) error, opts ...Option) {
	c.register(rawHandlers("HandleRawJob", c.Service(), topicNames, h == nil, opts, func(r *handler.Handler) {
		r.Job = func(ctx context.Context, ds []handler.Delivery) error { return h(ctx, rawOf(ds[0])) }
	}))
}

// rawOf gives the handler copies, since the event may be called again from the same bytes.
func rawOf(d handler.Delivery) Raw {
	r := d.Record
	r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), maps.Clone(r.Headers)
	return Raw{Envelope: d.Envelope, Record: r}
}

func rawHandlers(call, service string, names []string, isNil bool, opts []Option, fill func(*handler.Handler)) ([]*handler.Handler, error) {
	switch {
	case isNil:
		return nil, fmt.Errorf("%s: the handler is nil", call)
	case len(names) == 0:
		return nil, fmt.Errorf("%s: no topic is named", call)
	}
	var handlers []*handler.Handler
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		literal := name
		if prefix := strings.TrimSuffix(name, "*"); route.IsPattern(name) && prefix != "" {
			literal = prefix + "x"
		}
		if err := topics.Validate(literal); err != nil {
			if strings.Contains(name, "*") {
				err = fmt.Errorf("pattern %q is not the start of a topic's name and one star, as in booking.*", name)
			}
			return nil, fmt.Errorf("%s: %w", call, err)
		}
		for _, spec := range event.KazMaps.Specs() {
			if route.Matches(name, spec.Topic) && spec.Internal && spec.Publisher != service {
				return nil, fmt.Errorf("topic %s is internal to service %s: service %s may not subscribe", spec.Topic, spec.Publisher, service)
			}
		}
		h := &handler.Handler{Handler: route.Handler{Key: route.Raw(name)}}
		fill(h)
		if err := apply(h, opts); err != nil {
			return nil, err
		}
		handlers = append(handlers, h)
	}
	return handlers, nil
}
