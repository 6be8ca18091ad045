package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/consume"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/outbox"
	"github.com/kazmaps/eventkit/topics"
)

func databaseFlag(name string, db *admintest.Database) string {
	return "--database=" + name + "=" + db.URL + "&" + schemaParameter + "=" + db.Schema
}

// outline compares a trace with want: a line for each event, with its depth and its outcomes.
func (p printed) outline(want ...string) printed {
	p.t.Helper()
	var got []string
	for _, e := range p.objects() {
		outcomes, ok := e["outcomes"].([]any)
		if !ok {
			continue
		}
		line := fmt.Sprint(e["depth"], " ", e["event_id"])
		for _, o := range outcomes {
			fields, _ := o.(map[string]any)
			line += fmt.Sprint(" ", fields["database"], ":", fields["state"])
		}
		got = append(got, line)
	}
	if strings.Join(got, "\n") != strings.Join(want, "\n") {
		p.t.Errorf("got %q\nwant %q\n%s", got, want, p.stderr)
	}
	return p
}

func TestTraceShowsARequestsCausesAndEachGroupsOutcome(t *testing.T) {
	s := newStage(t)
	request, other := testenv.Name(t, "request"), admintest.NewDatabase(t)
	of := func(topic, id, cause string, headers ...string) envelope.Record {
		return admintest.Record(topic, id, id, append(headers, "Correlation-Id", request, "Causation-Id", cause, "Source-Service", "shop")...)
	}
	s.publish(of(s.made, "order", ""), of(s.made, "order", ""), of(s.sold, "paid", "order"), of(s.made, "receipt", "paid"),
		admintest.Record(s.made, "unrelated", "u"))
	shop, mail := s.consumer(), other.Group(s.group+"-mail", admintest.Key(s.made))
	mail.Break("receipt", "no mailbox")
	s.consume(shop)
	(&stage{Database: other, t: t, broker: s.broker}).consume(mail)
	s.publish(of(s.sold, "refund", "order"))
	box, err := outbox.New(s.Pool, outbox.Config{Service: "review", Schema: s.Schema})
	s.Must(err)
	unsent := event.New(event.ReviewCreated{ReviewID: 1, PlaceID: 2, UserID: 3, Rating: 5})
	later := event.New(unsent.Payload)
	s.Must(pgx.BeginFunc(t.Context(), s.Pool, func(tx pgx.Tx) error {
		caused := func(id string) context.Context {
			return envelope.WithCause(t.Context(), envelope.Envelope{ID: id, CorrelationID: request})
		}
		return errors.Join(box.Add(caused("refund"), tx, unsent), box.Schedule(caused("receipt"), tx, "k", time.Now().Add(time.Hour), later))
	}))

	trace := "trace --topic " + s.made + "," + s.sold + "* "
	both := []string{databaseFlag("shop", s.Database), databaseFlag("mail", other)}
	for _, id := range []string{request, "order", "refund", unsent.ID} {
		s.sh.run(exitFine, trace+"--json "+id, both...).outline(
			"0 order shop:handled mail:handled", "1 paid shop:handled", "2 receipt shop:handled mail:dead", "3 "+later.ID, "1 refund shop:pending", "2 "+unsent.ID)
	}
	s.sh.run(exitFine, trace+request, both...).has("6 events", "in the outbox: scheduled for", "from shop", "in mail: dead after", "(no mailbox)", "in the outbox: pending").lacks("unrelated")

	// What is older than --since is known only by the databases.
	s.sh.run(exitFine, trace+"--since 2999-01-01 --json paid", both...).outline("0 paid shop:handled")
	s.sh.run(exitFailed, trace+"nothing").has("no trace of nothing", "--since")

	s.Exec(`DELETE FROM inbox WHERE event_id = 'paid'`)
	port, err := launch.FreePort()
	s.Must(err)
	down := "--database=down=postgres://me:secret@127.0.0.1:" + strconv.Itoa(port) + "/db"
	s.sh.run(exitFailed, trace+request, both[0], down).has("database down was not read", "in shop: handled", "in shop: passed").lacks("secret")
}

func TestTraceEndsOnCircularCausesAndOnAHugeRequest(t *testing.T) {
	s := newStage(t)
	s.publish(admintest.Record(s.made, "hen", "a", "Causation-Id", "egg"), admintest.Record(s.made, "egg", "a", "Causation-Id", "hen"))
	letter := admintest.Record(s.made, "egg", "a", "Causation-Id", "hen", "Dlq-Group", "router")
	letter.Topic = topics.DLQ(s.made)
	s.publish(letter)
	s.sh.run(exitFine, "trace request-a --topic", s.made).has("2 events", "router: dead")

	var many []*message.Message
	for i := range 1100 {
		many = append(many, transport.Message(admintest.Record(s.sold, strconv.Itoa(i), "import")))
	}
	s.Must(s.broker.Publish(s.sold, many...))
	s.sh.run(exitFailed, "trace 1099 --topic", s.sold).has("more than the 1,000 events shown", s.sold+" 1099")
}

func TestDatabaseFlagsAreCheckedWithoutQuotingThem(t *testing.T) {
	t.Parallel()
	sh := shell{t, map[string]string{"KAFKA_BROKERS": strings.Join(testenv.Kafka(t), ",")}}
	const url = "postgres://me:secret@127.0.0.1/db?sslmode=disable"
	sh.run(exitUsage, "trace x --database", url).has("NAME=URL").lacks("secret")
	sh.run(exitUsage, "trace x --database a="+url+" --database a="+url).has("a twice")
	sh.run(exitUsage, "trace x --database a=postgres://me:sec/ret@127.0.0.1/db").has("--database a", "not valid").lacks("sec/ret")
	sh.run(exitUsage, "trace x").has("no database")
}

// lockedText is output that a test reads while the command writes it.
type lockedText struct {
	sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.text.Write(p)
}

func (l *lockedText) has(part string) bool {
	l.Lock()
	defer l.Unlock()
	return strings.Contains(l.text.String(), part)
}

func TestTailPrintsEventsInTimeOrderMaskedAndFollows(t *testing.T) {
	s := newStage(t)
	secret := admintest.Record(s.made, "e1", "a")
	secret.Value = []byte("{\"push_token\":\"fcm-Zx81QpLm0042\",\"note\":\"\x1b[2J\"}")
	for _, r := range []envelope.Record{secret, admintest.Record(s.sold, "e2", "a"), admintest.Record(s.made, "e3", "a"), {Topic: s.sold}} {
		s.publish(r)
		time.Sleep(2 * time.Millisecond) // timestamps are in milliseconds
	}
	tail := "tail " + s.made + " " + s.sold + " --since 1h"
	s.sh.run(exitFine, tail+" --limit 3 --json").values("event_id", "e1; e2; e3").lacks("Zx81")
	s.sh.run(exitFine, tail+" --no-follow").has(s.made+" v1 e1", "aggregate a, request request-a", `"***"`, "a tombstone").lacks("Zx81", "\x1b")
	s.sh.run(exitFine, tail+" --limit 1 --reveal").has("Zx81")
	s.sh.run(exitFailed, "tail", s.made+"-none").has("does not exist")
	s.sh.run(exitUsage, "tail", "no/topic")

	var out lockedText
	stop := testenv.Go(t, func(ctx context.Context) error {
		if status := run(ctx, []string{"tail", s.made + "*"}, s.sh.getenv, &out, &out); status != exitFine {
			return fmt.Errorf("status %d", status)
		}
		return nil
	})
	testenv.Eventually(t, "tail to begin", func() bool { return out.has("following") })
	s.publish(admintest.Record(s.made, "e4", "a"))
	testenv.Eventually(t, "the new event", func() bool { return out.has(" e4\n") })
	if stop(); out.has(" e3\n") {
		t.Error("it printed an old event")
	}
}

func TestTraceKnowsARecordByTheIDHeaderThatItsGroupRegistered(t *testing.T) {
	s := newStage(t)
	consumer, err := inbox.New(s.Pool, inbox.Config{Service: s.group, Schema: s.Schema, Logger: testenv.Logger(t)})
	s.Must(err)
	s.Must((*consume.Engine)(consumer).Add(&handler.Handler{
		Handler: route.Handler{Key: admintest.Key(s.made), External: true, IDHeader: "Message-Id"},
		Run:     func(context.Context, pgx.Tx, []handler.Delivery) error { return nil },
	}))
	s.publish(envelope.Record{Topic: s.made, Value: []byte(`{}`), Headers: map[string]string{"Message-Id": "7", "Correlation-Id": s.group}})
	testenv.Go(t, func(ctx context.Context) error { return consumer.Run(ctx, s.broker) })
	s.awaitDrained(s.group, s.made)
	testenv.Eventually(t, "the event to run", func() bool { return len(s.Texts(`SELECT event_id FROM stored_events WHERE state <> 'dead'`)) == 0 })
	s.Want(`SELECT error FROM dead_letters`)
	s.sh.run(exitFine, "trace --json --topic "+s.made, s.group, databaseFlag("shop", s.Database)).outline("0 " + s.made + ":7 shop:handled")
}
