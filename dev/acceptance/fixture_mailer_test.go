package acceptance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/baggage"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/topics"
)

// mailer is the group that has what the first format did not store: jobs, steps and a pause.
type mailer struct {
	stop func()

	mu   sync.Mutex
	sent []string
}

// startMailer runs a job whose step returns text, and which then ends with outcome.
func (f *fleet) startMailer(text string, outcome error) *mailer {
	c, err := inbox.New(f.pool, inbox.Config{
		Service: "mailer", Logger: testenv.Logger(f.t), Retry: dlq.Retry{Attempts: 1000, Initial: time.Second, Max: time.Second},
	})
	testenv.Check(f.t, err)
	m := &mailer{}
	inbox.HandleJob(c, func(ctx context.Context, e event.Event[event.UserUnbanned]) error {
		rendered, err := inbox.Step(ctx, "render", func(context.Context) (string, error) { return text, nil })
		if err != nil || outcome != nil {
			return errors.Join(err, outcome)
		}
		m.send(fmt.Sprintf("%s: %s, for %s", e.AggregateID, rendered, baggage.FromContext(ctx)))
		return nil
	})
	inbox.Handle(c, func(_ context.Context, _ pgx.Tx, e event.Event[event.UserBanned]) error {
		m.send(e.AggregateID + ": banned")
		return nil
	})
	m.stop = testenv.Go(f.t, func(ctx context.Context) error { return c.Run(ctx, f.broker) })
	return m
}

func (m *mailer) send(line string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sent = append(m.sent, line)
}

func (m *mailer) await(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	testenv.Eventually(t, fmt.Sprintf("%d mails", len(want)), func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		got = slices.Sorted(slices.Values(m.sent))
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		t.Fatalf("the mails are %q, want %q", got, want)
	}
}

// leaveMailersWork leaves a job with a stored step, a pause with an event for it, and two
// scheduled events. The fleet's relays must be running, and stop ends them.
func (f *fleet) leaveMailersWork(stop func()) {
	m := f.startMailer("rendered before", errors.New("the mail server is busy"))
	f.add("user", event.New(event.UserUnbanned{UserID: 10}))
	testenv.Eventually(f.t, "the job has failed after its step", func() bool {
		return len(query[string](f.t, f.database, `SELECT event_id FROM eventkit.steps JOIN eventkit.stored_events USING (event_id) WHERE attempts > 0`)) > 0
	})
	eventctl(f.t, f.database, f.brokers, 0, "group", "pause", "--group", "mailer", "--type", topics.UserBanned, "--reason", "a new template", "--actor", operator.Actor)
	m.stop()
	stop()
	f.add("user", event.New(event.UserBanned{UserID: 11, Reason: "spam"}))
	ctx, box := f.request(), f.outbox("user")
	testenv.Check(f.t, pgx.BeginFunc(ctx, f.pool, func(tx pgx.Tx) error {
		return errors.Join(box.Schedule(ctx, tx, "unban:12", time.Now(), event.New(event.UserUnbanned{UserID: 12})),
			box.Schedule(ctx, tx, "unban:13", time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC), event.New(event.UserUnbanned{UserID: 13})))
	}))
}

func (f *fleet) finishMailersWork() {
	m := f.startMailer("rendered now", nil)
	unbanned := []string{"user:10: rendered before, for tenant=7", "user:12: rendered now, for tenant=7"}
	m.await(f.t, unbanned...)
	testenv.Eventually(f.t, "the paused handler's event is stored", func() bool {
		return slices.Equal(query[string](f.t, f.database, `SELECT event_type FROM eventkit.stored_events WHERE group_name = 'mailer'`), []string{topics.UserBanned})
	})
	eventctl(f.t, f.database, f.brokers, 0, "group", "resume", "--group", "mailer", "--type", topics.UserBanned, "--reason", "it is ready")
	m.await(f.t, slices.Insert(unbanned, 1, "user:11: banned")...)
	testenv.Check(f.t, pgx.BeginFunc(f.t.Context(), f.pool, func(tx pgx.Tx) error {
		cancelled, err := f.outbox("user").Unschedule(f.t.Context(), tx, "unban:13")
		if !cancelled {
			f.t.Error("the event of the far future is not scheduled")
		}
		return err
	}))
}
