package eventtest

import (
	"context"
	"fmt"
	"testing"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/consume"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// Deliver gives each event to c as the broker would, and returns once its handler has
// committed. c must be migrated, and need not run: a job runs inline, and no hold or rate
// applies. An event that c has handled before
// is dropped, as in production. The test fails if an event is invalid, if c has no
// handler for it, or if the handler fails.
func Deliver(t testing.TB, c *inbox.Consumer, events ...event.Any) {
	t.Helper()
	for _, e := range events {
		if err := TryDeliver(t, c, e); err != nil {
			t.Fatalf("eventtest: the handler of %s failed: %v", name(e), err)
		}
	}
}

// TryDeliver is [Deliver] for a handler that may fail: it makes one attempt, and
// returns the handler's error, which may be a dlq.Snooze. A failed event is not left stored, so the test can
// deliver it again.
func TryDeliver(t testing.TB, c *inbox.Consumer, e event.Any) error {
	t.Helper()
	return deliver(t, c, e, false)
}

func deliver(t testing.TB, c *inbox.Consumer, e event.Any, rehearse bool) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	// The highest version comes first, so the first that is not skipped is the one that runs.
	for _, r := range encode(t, e) {
		result, err := engineOf(c).Deliver(ctx, r, rehearse)
		must(t, err)
		switch result.Outcome {
		case consume.Handled, consume.Duplicate:
			return nil
		case consume.Retrying, consume.Dead:
			must(t, storeOf(c).Forget(ctx, result.ID))
			return result.Err
		case consume.Waiting:
			t.Fatalf("eventtest: %s did not run: it waits for an earlier event of its aggregate, or for another Consumer of its group", name(e))
		}
	}
	t.Fatalf("eventtest: %s did not run: group %s has no handler for it, or one that starts later", name(e), engineOf(c).Config().Group)
	return nil
}

// DeliverTwice does the worst that at-least-once delivery can: the handler runs and
// its transaction is lost, as in a crash just before the commit; it runs again and
// commits; and one more copy arrives, which the inbox drops.
//
// Assert one effect afterwards. Writes in the handler's transaction happen once. Any
// other effect, such as a write through the pool or a call to another system, happens
// twice unless the handler makes it idempotent. A job runs twice with its steps stored,
// unless the first run calls Complete.
func DeliverTwice(t testing.TB, c *inbox.Consumer, e event.Any) {
	t.Helper()
	if err := deliver(t, c, e, true); err != nil {
		t.Fatalf("eventtest: delivering %s failed: %v", name(e), err)
	}
	Deliver(t, c, e)
}

// Rerun erases c's claim of an event and delivers it, so that the handler runs on top
// of its own committed effect. After [Deliver], it shows whether the handler is
// idempotent without the inbox's help. That matters for a copy that outlives its
// claim, and for a record that the service applied before it had an inbox.
func Rerun(t testing.TB, c *inbox.Consumer, e event.Any) {
	t.Helper()
	must(t, storeOf(c).Forget(context.Background(), encode(t, e)[0].Header(envelope.HeaderEventID)))
	Deliver(t, c, e)
}

func engineOf(c *inbox.Consumer) *consume.Engine { return (*consume.Engine)(c) }

func storeOf(c *inbox.Consumer) *inboxdb.Store { return engineOf(c).Store() }

// name is for an event that has been encoded, and so is valid.
func name(e event.Any) string {
	env, spec, _ := event.Describe(e)
	return fmt.Sprintf("%s %s", spec.Type, env.ID)
}
