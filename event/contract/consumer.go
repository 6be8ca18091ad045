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
// after registering the handlers.
func CheckConsumer(c Consumer) error {
	service, handled := c.Service(), c.Handled()
	if len(handled) == 0 {
		return fmt.Errorf("service %q handles no typed event: register its handlers before the check", service)
	}
	var problems []error
	for _, spec := range handled {
		switch {
		case slices.Contains(spec.Consumers, service):
		case spec.Internal && spec.Publisher != service:
			problems = append(problems, fmt.Errorf("service %q handles %s, which is internal to %q: remove the handler",
				service, spec.Type, spec.Publisher))
		default:
			problems = append(problems, fmt.Errorf(
				"service %q handles %s version %s, but is not among its consumers: add it to Consumers in the event's Spec, and regenerate the catalog",
				service, spec.Type, spec.Version))
		}
	}
	return errors.Join(problems...)
}
