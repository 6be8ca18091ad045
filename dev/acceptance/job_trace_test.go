package acceptance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestAJobsSpansShowItsStepsASnoozeAndAnOutage(t *testing.T) {
	t.Parallel()
	spans := tracetest.NewSpanRecorder()
	g := admintest.NewDatabase(t).GroupWith(inbox.Config{Service: "g", TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
	answers := make(chan error, 3)
	answers <- dlq.Snooze(time.Millisecond)
	answers <- dlq.Unavailable(errors.New("the provider is down"), time.Millisecond)
	close(answers)
	g.AddJob(admintest.Key("made"), func(ctx context.Context, _ string) error {
		if _, err := inbox.Step(ctx, "resize", func(context.Context) (int, error) { return 1, nil }); err != nil {
			return err
		}
		return <-answers
	})
	g.Run(nil)
	g.Deliver(admintest.Record("made", "e", "a"))
	testenv.Eventually(t, "the job to be finished", func() bool { return len(g.Texts(`SELECT event_id FROM inbox`)) == 1 })

	var got []string
	ended := spans.Ended()
	for _, span := range ended {
		attributes := attribute.NewSet(span.Attributes()...)
		line := fmt.Sprint(span.Name(), " ", span.Status().Code)
		for _, key := range []attribute.Key{"eventkit.step.name", "eventkit.attempt", "error.type"} {
			if value, ok := attributes.Value(key); ok {
				line += " " + value.String()
			}
		}
		for _, e := range span.Events() {
			line += " " + e.Name
		}
		got = append(got, line)
	}
	want := []string{"step Unset resize", "process made Unset 1 snoozed", "process made Error 1 unavailable", "process made Unset 1"}
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
	if ended[0].Parent().SpanID() != ended[1].SpanContext().SpanID() {
		t.Error("the step is no child of its job")
	}
}
