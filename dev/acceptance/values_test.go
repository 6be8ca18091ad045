package acceptance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/baggage"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/provision"
	"github.com/kazmaps/eventkit/topics"
)

type annotated struct {
	Notes map[string]any `json:"notes"`
}

var annotatedType = "annotated-" + provision.Unique()

func (annotated) Spec() event.Spec    { return event.Spec{Type: annotatedType, Publisher: "other"} }
func (annotated) AggregateID() string { return "one" }

// The job fails once, so that its second attempt has the record and the step's result from Postgres.
func TestAnotherProducersValuesComeThroughKafkaAndPostgresWhole(t *testing.T) {
	t.Parallel()
	pool, schema := testenv.Schema(t)
	config := eventkit.Config{Service: testenv.Name(t, "values"), Pool: pool, Logger: testenv.Logger(t)}
	config.Kafka.Brokers, config.Outbox.Schema = testenv.Kafka(t), schema
	config.Inbox = inbox.Config{Schema: schema, Retry: dlq.Retry{Initial: time.Millisecond}}
	s, err := eventkit.Open(t.Context(), config)
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, s.Close()) })
	testenv.Check(t, s.Broker.EnsureTopics(t.Context(), topics.Topic{Name: annotatedType, Partitions: 1}))

	seen := make(chan string, 10)
	inbox.HandleJob(s.Consumer, func(ctx context.Context, e event.Event[annotated]) error {
		result, err := inbox.Step(ctx, "look up", func(context.Context) (map[string]any, error) {
			return map[string]any{"ref": int64(9007199254740993)}, nil
		})
		if err != nil || inbox.Attempt(ctx) == 1 {
			return errors.Join(err, errors.New("not yet"))
		}
		bag := baggage.FromContext(ctx)
		seen <- fmt.Sprintln(e.Payload.Notes["ref"], result["ref"], bag.Member("tenant").Value(), bag.Member("release").Value())
		_, err = inbox.Step(ctx, "lossy", func(context.Context) (struct{ id int }, error) { return struct{ id int }{1}, nil })
		return err
	})
	testenv.Go(t, func(ctx context.Context) error { return s.Run(ctx) })

	producer, err := kgo.NewClient(kgo.SeedBrokers(config.Kafka.Brokers...), kgo.DefaultProduceTopic(annotatedType), kgo.DisableClientMetrics())
	testenv.Check(t, err)
	defer producer.Close()
	header := func(name, value string) kgo.RecordHeader { return kgo.RecordHeader{Key: name, Value: []byte(value)} }
	testenv.Check(t, producer.ProduceSync(t.Context(),
		&kgo.Record{Value: []byte(`{"notes":{"ref":9007199254740993}}`), Headers: []kgo.RecordHeader{
			header("Event-Type", annotatedType), header("Schema-Version", "1"), header("baggage", "tenant=acme"), header("baggage", "release=7"),
		}},
		&kgo.Record{Value: []byte(`{"specversion":"1.0","id":"7","source":"shop","type":"com.dapr.event.sent","data":{"notes":{}}}`)},
	).FirstErr())

	queue, err := dlq.New(pool, dlq.Config{Schema: schema})
	testenv.Check(t, err)
	var letters []dlq.Letter
	testenv.Eventually(t, "two dead letters", func() bool {
		letters, err = queue.List(t.Context(), dlq.Filter{})
		testenv.Check(t, err)
		return len(letters) == 2
	})
	for _, cause := range []string{"step lossy: its result cannot be stored: id is unexported", "header Event-Type is missing"} {
		if causes := letters[0].Error + "\n" + letters[1].Error; !strings.Contains(causes, cause) {
			t.Errorf("the causes are\n%s\nwant one with %q", causes, cause)
		}
	}
	if len(seen) != 1 {
		t.Fatalf("the job got past its first step %d times, want once", len(seen))
	}
	if got, want := <-seen, "9007199254740993 9007199254740993 acme 7\n"; got != want {
		t.Errorf("the job saw %q, want %q", got, want)
	}
}
