package acceptance

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/outbox"
)

var operator = dlq.Action{Group: "notification", Actor: "on-call", Reason: "mended"}

type levelChangedV2 struct {
	UserID int64 `json:"user_id"`
	Level  int   `json:"level"`
}

func (p levelChangedV2) AggregateID() string { return fmt.Sprint("user:", p.UserID) }
func (levelChangedV2) Spec() event.Spec {
	spec := event.UserLevelChanged{}.Spec()
	spec.Version = "2"
	return spec
}

// fleet is the services that write and read the fixtures. These hold the catalogs'
// own topic names, so a fleet has an in-process broker to itself.
type fleet struct {
	database
	t       *testing.T
	brokers []string
	broker  *kafka.Broker
	queue   *dlq.Queue
}

func newFleet(t *testing.T, d database) *fleet {
	fake, err := launch.StartFake()
	testenv.Check(t, err)
	t.Cleanup(fake.Close)
	f := &fleet{database: d, t: t, brokers: fake.ListenAddrs()}
	f.broker, err = kafka.Connect(t.Context(), kafka.Config{Brokers: f.brokers, Logger: testenv.Logger(t)})
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, f.broker.Close()) })
	testenv.Check(t, f.broker.EnsureTopics(t.Context(), append(event.KazMaps.Topics(), ltans.Catalog.Topics()...)...))
	testenv.Check(t, f.outbox("user").Migrate(t.Context()))
	f.queue, err = dlq.New(d.pool, dlq.Config{})
	testenv.Check(t, err)
	_, err = d.pool.Exec(t.Context(), `CREATE TABLE effects (id bigserial, aggregate text COLLATE "C", event_id text, effect text)`)
	testenv.Check(t, err)
	return f
}

func (f *fleet) outbox(service string) *outbox.Outbox {
	box, err := outbox.New(f.pool, outbox.Config{Service: service, Logger: testenv.Logger(f.t)})
	testenv.Check(f.t, err)
	return box
}

// start runs the relays, and a consumer whose handlers fail as outcome says.
func (f *fleet) start(outcome func(aggregate string) error) (stop func()) {
	c, err := inbox.New(f.pool, inbox.Config{
		Service: "notification", Logger: testenv.Logger(f.t),
		Retry:     dlq.Retry{Attempts: 1000, Initial: time.Second, Max: time.Second},
		Retention: 100 * 365 * 24 * time.Hour, // the fixtures' claims grow old
	})
	testenv.Check(f.t, err)
	record[event.UserPushTokenCreated](c, outcome)
	record[event.UserPushTokenDeleted](c, outcome)
	record[event.UserLevelChanged](c, outcome)
	record[levelChangedV2](c, outcome)
	record[event.ModerationRejected](c, outcome)
	record[ltans.EvidenceGenerated](c, outcome)
	stops := []func(){testenv.Go(f.t, func(ctx context.Context) error { return c.Run(ctx, f.broker) })}
	for _, box := range []*outbox.Outbox{f.outbox("user"), f.outbox("evidence")} {
		stops = append(stops, testenv.Go(f.t, func(ctx context.Context) error { return box.Relay(ctx, f.broker) }))
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

func record[T event.Payload](c *inbox.Consumer, outcome func(string) error) {
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[T]) error {
		payload, err := json.Marshal(e.Payload)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, `INSERT INTO effects (aggregate, event_id, effect) VALUES ($1, $2, $3)`, e.AggregateID, e.ID, e.Type+" "+string(payload)); err != nil {
			return err
		}
		return outcome(e.AggregateID)
	})
}

// awaitEffects waits for exactly these effects: by aggregate, and within each in order.
func (f *fleet) awaitEffects(want ...string) {
	f.t.Helper()
	var got []string
	testenv.Eventually(f.t, fmt.Sprintf("%d effects", len(want)), func() bool {
		got = query[string](f.t, f.database, `SELECT effect FROM effects ORDER BY aggregate, id`)
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		f.t.Fatalf("the effects are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func (f *fleet) awaitStored(states ...string) {
	f.t.Helper()
	testenv.Eventually(f.t, fmt.Sprintf("the stored events are %v", states), func() bool {
		return slices.Equal(states, query[string](f.t, f.database, `SELECT state FROM eventkit.stored_events WHERE group_name = $1 ORDER BY 1`, operator.Group))
	})
}

type wireRecord struct {
	Form    string            `json:"form,omitempty"`
	Topic   string            `json:"topic"`
	Key     string            `json:"key,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	Value   string            `json:"value"`
}

// produce writes records as they are, with a client that shares no code with ours.
func (f *fleet) produce(records ...wireRecord) {
	client, err := kgo.NewClient(kgo.SeedBrokers(f.brokers...), kgo.ProducerLinger(0))
	testenv.Check(f.t, err)
	defer client.Close()
	for _, r := range records {
		record := &kgo.Record{Topic: r.Topic, Value: []byte(r.Value)}
		if r.Key != "" {
			record.Key = []byte(r.Key)
		}
		for name, value := range r.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
		}
		testenv.Check(f.t, client.ProduceSync(f.t.Context(), record).FirstErr())
	}
}
