package contract

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kazmaps/eventkit/event"
)

// Consumer is what [CheckConsumer] needs of an *inbox.Consumer.
type Consumer interface {
	Service() string
	Handled() []event.Spec
}

// CheckConsumer reports each event that c handles although the event's Spec does
// not list c's service among its Consumers. Call it from a service's own tests,
// after registering the handlers. For events that another repository defines, such
// as the built-in ones, use [CheckConsumes].
func CheckConsumer(c Consumer) error { return CheckConsumes(c) }

// CheckConsumes is [CheckConsumer] for a service that cannot add itself to a Spec, and
// so declares in its own repository which further events it consumes:
//
//	contract.CheckConsumes(consumer, event.ReviewCreated{}, event.UserBanned{})
//
// It also reports a declared event that c does not handle. No declaration opens an
// event that is Internal to another service.
func CheckConsumes(c Consumer, declared ...event.Payload) error {
	service, handled := c.Service(), c.Handled()
	if len(handled) == 0 {
		return fmt.Errorf("service %q handles no typed event: register its handlers before the check", service)
	}
	catalog, err := event.NewCatalog(declared...)
	if err != nil {
		return err
	}
	declarations := catalog.Specs()
	var problems []error
	for _, spec := range handled {
		switch {
		case spec.Internal && spec.Publisher != service:
			problems = append(problems, fmt.Errorf("service %q handles %s, which is internal to %q: remove the handler",
				service, spec.Type, spec.Publisher))
		case !slices.Contains(spec.Consumers, service) && !includes(declarations, spec):
			problems = append(problems, fmt.Errorf(
				"service %q handles %s version %s, but is not among its consumers: add it to Consumers in the event's Spec and regenerate the catalog, "+
					"or, if the event is another repository's, declare it with contract.CheckConsumes", service, spec.Type, spec.Version))
		}
	}
	for _, spec := range declarations {
		if !includes(handled, spec) {
			problems = append(problems, fmt.Errorf("service %q declares that it consumes %s version %s, but has no handler for it: add one, or remove the declaration",
				service, spec.Type, spec.Version))
		}
	}
	return errors.Join(problems...)
}

func includes(specs []event.Spec, spec event.Spec) bool {
	return slices.ContainsFunc(specs, func(s event.Spec) bool { return s.Type == spec.Type && s.Version == spec.Version })
}
