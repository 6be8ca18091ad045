package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/consume"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

// Endpoint is where [Forward] sends events.
type Endpoint struct {
	// URL is https or http. A user and password in it are sent as basic
	// authentication. Only its host ever appears in an error. Required.
	URL string
	// Secrets all sign each request, so that the partner can move from one to the
	// next at its own pace. At least one is required.
	Secrets []string
	// AllowPrivate permits loopback, private, link-local and other addresses that
	// are not public. Without it they are refused, whatever name led to them.
	AllowPrivate bool
	// Timeout bounds one request, as the Consumer's HandlerTimeout also does.
	// Default 15 s.
	Timeout time.Duration
	// TLS is for a private authority or a client certificate. Default: the system's roots.
	TLS *tls.Config
}

// handlerName is what all the endpoint's types are held by.
const handlerName = "webhook"

// forwarding makes the check for an earlier endpoint and the registration one step.
var forwarding sync.Mutex

// Forward makes c post each event of the payloads' types to an endpoint: at least
// once, and those of one aggregate in order. Call it before Run. Each endpoint needs
// a Consumer with a Group of its own, so that one partner's outage holds back no other.
//
// Only a 2xx answer is a delivery. No answer, a 429 and any 5xx hold the whole endpoint as
// dlq.Unavailable does, and 410 Gone holds it until an operator resumes it. A refused address
// makes the event a dead letter at once. Anything else, a redirect included, is retried as
// the Consumer's Retry says. Retry-After is obeyed up to an hour.
//
// Each request is a job, so it holds no database connection. The Consumer's Concurrency
// bounds how many are under way. Proxy settings in the environment are ignored.
func Forward(c *inbox.Consumer, to Endpoint, payloads ...event.Payload) error {
	if err := forward((*consume.Engine)(c), to, payloads); err != nil {
		return fmt.Errorf("webhook: %w", err)
	}
	return nil
}

func forward(engine *consume.Engine, to Endpoint, payloads []event.Payload) error {
	switch {
	case engine == nil:
		return errors.New("the consumer is nil")
	case len(payloads) == 0:
		return errors.New("no payload is named: list the events to forward")
	}
	s, err := newSender(to)
	if err != nil {
		return err
	}
	catalog, err := event.NewCatalog(payloads...)
	if err != nil {
		return err
	}
	handlers := make([]*handler.Handler, len(payloads))
	for i, spec := range catalog.Specs() {
		if handlers[i], err = forwarder(s, spec, reflect.TypeOf(payloads[i])); err != nil {
			return fmt.Errorf("%s: %w", spec.Type, err)
		}
		handlers[i].Limits = handler.Limits{
			Timeout: engine.Config().HandlerTimeout, Concurrency: engine.Config().Concurrency, Rate: inboxdb.Rate{Limit: inboxdb.Limit{Name: handlerName}},
		}
	}

	forwarding.Lock()
	defer forwarding.Unlock()
	if slices.ContainsFunc(engine.Handlers(), func(h *handler.Handler) bool { return h.Rate.Name == handlerName }) {
		return fmt.Errorf("group %s already has an endpoint: give each a Consumer with its own Group, and list all its events in one call", engine.Config().Group)
	}
	return engine.Add(handlers...)
}

func forwarder(s *sender, spec event.Spec, t reflect.Type) (*handler.Handler, error) {
	if err := fitsDocument(t); err != nil {
		return nil, err
	}
	h, err := handler.Typed(spec, t)
	if err != nil {
		return nil, err
	}
	h.Job = func(ctx context.Context, ds []handler.Delivery) error {
		d := ds[0]
		body, err := document(d)
		if err != nil {
			return retry.Permanent(fmt.Errorf("webhook: %s has no document form: %w", spec.Type, err))
		}
		if err := s.post(ctx, messageID(d.Envelope.ID), body); err != nil {
			return fmt.Errorf("webhook: %w", err)
		}
		return nil
	}
	return h, nil
}
