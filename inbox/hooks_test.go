package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// notes is what hooks have seen.
type notes struct {
	mu    sync.Mutex
	lines []string
}

func (n *notes) add(format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lines = append(n.lines, fmt.Sprintf(format, args...))
}

func (n *notes) await(t *testing.T, count int) []string {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint(count, " notes"), func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return len(n.lines) >= count
	})
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.lines)
}

type tenantKey struct{}

func TestUseWrapsEachCallWithTheFirstOutermost(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic)
		c := r.consumer(inbox.Config{})
		var seen notes
		for _, name := range []string{"outer", "inner"} {
			c.Use(func(ctx context.Context, e envelope.Envelope, next func(context.Context) error) error {
				err := next(context.WithValue(ctx, tenantKey{}, name))
				seen.add("%s %s: %v", name, e.AggregateID, err)
				return err
			})
		}
		handle[opened](c, k, func(ctx context.Context, _ string) error {
			seen.add("attempt %d under %s", inbox.Attempt(ctx), ctx.Value(tenantKey{}))
			if inbox.Attempt(ctx) == 1 {
				return errors.New("no")
			}
			return nil
		})
		r.run(c)
		r.add(opening("a1"))
		r.await(effectsSQL, "a1")
		const want = "attempt 1 under inner, inner a: no, outer a: no, attempt 2 under inner, inner a: <nil>, outer a: <nil>"
		if got := strings.Join(seen.await(t, 6), ", "); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	})
}

func TestUseGetsOnlyTheTypeOfABatch(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	c := r.consumer(inbox.Config{})
	var seen notes
	c.Use(func(ctx context.Context, e envelope.Envelope, next func(context.Context) error) error {
		seen.add("%s %s [%s]", e.Type, e.SchemaVersion, e.ID)
		return next(ctx)
	})
	inbox.HandleBatch(c, func(context.Context, pgx.Tx, []event.Event[opened]) error { return nil })
	r.run(c)
	r.add(opening("a1"))
	if got := seen.await(t, 1)[0]; got != "door.opened 1 []" {
		t.Errorf("the wrapper got %s", got)
	}
}

func TestOnFailureHearsOfEverySpentAttemptAndDeadLetterWhateverOtherHooksDo(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	r.exec(`CREATE TABLE deferred (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	c := r.consumer(inbox.Config{Retry: dlq.Retry{Attempts: 2, Max: 1}})
	var heard notes
	wait, open := gate(t)
	defer open()
	c.OnFailure(func(context.Context, inbox.Failure) { panic("boom") })
	c.OnFailure(func(ctx context.Context, _ inbox.Failure) { _ = wait(ctx, "") })
	c.OnFailure(func(_ context.Context, f inbox.Failure) {
		cause, _, _ := strings.Cut(f.Err.Error(), ":")
		heard.add("%s %d %t %s", f.Envelope.AggregateID, f.Attempt, f.Dead, cause)
	})
	snoozed := false
	inbox.Handle(c, recording[opened](func(ctx context.Context, tx pgx.Tx, label string) error {
		switch {
		case label == "a1":
			return errors.New("no")
		case label == "b1":
			return running(`INSERT INTO deferred VALUES (1), (1)`, nil)(ctx, tx)
		case !snoozed:
			snoozed = true
			return dlq.Snooze(0)
		}
		return nil
	}), inbox.Concurrency(1))
	r.run(c)
	unreadable := r.forge(opening("c1"))
	unreadable.Value = nil
	r.send(unreadable)
	r.add(opening("a1"), opening("b1"), opening("d1"))
	r.await(effectsSQL, "d1")
	got := heard.await(t, 5)
	slices.Sort(got)
	want := []string{"a 1 false no", "a 2 true no", "b 1 false commit refused", "b 2 true commit refused"}
	if len(got) != 5 || !slices.Equal(got[:4], want) || !strings.HasPrefix(got[4], "c 0 true") {
		t.Errorf("it heard %q", got)
	}
}
