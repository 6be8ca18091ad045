package console_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/dlq/console"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

func TestADatabaseThatIsAwaySpoilsOnlyItsOwnPart(t *testing.T) {
	s := newSite(t, console.Config{})
	mail := admintest.NewDatabase(t)
	mail.Group("mailer", admintest.Key("made")).Kill(admintest.Record("made", "m1", "a"), "no mailbox")
	mail.Group("g", admintest.Key("made")).Kill(admintest.Record("made", "a1", "a"), "a namesake")
	proxy, proxied := faultproxy.Postgres(t, mail.URL)
	var err error
	s.page, err = console.NewMulti([]console.Database{
		{Name: "shop", Pool: s.Pool},
		{Name: "mail", Pool: testenv.Pool(t, proxied), Schema: mail.Schema},
	}, console.Config{Schema: s.Schema, Operator: onCall, Logger: testenv.Logger(t)})
	s.Must(err)

	s.follow(s.get(http.StatusOK, "", "out of stock", "no mailbox"), "no mailbox", "m1<")
	s.get(http.StatusOK, "?view=letters", "a1<", "m1<")
	s.get(http.StatusOK, "?view=search&q=request-a", "a2<", "m1<")
	s.lacks(s.get(http.StatusOK, "?view=event&group=mailer&id=m1", `name="db" value="mail"`), `role="alert"`)
	s.follow(s.get(http.StatusBadRequest, "?view=event&group=g&id=a1", "choose one"), "mail<", "a namesake")
	s.get(http.StatusNotFound, "?view=group&group=nobody", "unknown group")
	s.do(http.StatusBadRequest, post("do=discard&group=g&id=a1&reason=r"), "needs a database")
	s.get(http.StatusOK, s.send("db=mail&do=discard&group=g&id=a1&reason=r"), "1 event discarded")
	s.Want(`SELECT event_id FROM dead_letters`, "a1")

	s.send("db=shop&do=discard-all&group=g&state=waiting&reason=r")
	for _, fault := range []func(){proxy.Refuse, proxy.Silence} {
		fault()
		for _, query := range []string{"", "?view=letters", "?view=search&q=a1", "?view=trace&q=a1", "?view=event&group=g&id=a1"} {
			s.get(http.StatusOK, query, "Database mail:", "cannot connect to Postgres at", "out of stock")
		}
		s.get(http.StatusOK, "?view=audit", "Database mail:", "a2<")
		s.lacks(s.get(http.StatusOK, "?db=shop", "out of stock"), "cannot connect")
		s.lacks(s.get(http.StatusServiceUnavailable, "?db=mail", "cannot connect to Postgres at"), "Nothing is stuck", `data-refresh="0"`)
		s.do(http.StatusServiceUnavailable, post("db=mail&do=replay&group=mailer&id=m1&reason=typed"), "cannot connect to Postgres at", `value="typed"`)
		proxy.Restore()
		proxy.Cut()
		testenv.Eventually(t, "the database to be back", func() bool { return strings.Contains(s.get(http.StatusOK, ""), "no mailbox") })
	}
}

func TestBadDatabasesAreRefused(t *testing.T) {
	t.Parallel()
	pool, _ := testenv.Schema(t)
	for want, databases := range map[string][]console.Database{
		"no database":    nil,
		`named ""`:       {{Pool: pool}},
		"printable":      {{Name: "a\n", Pool: pool}},
		"two databases":  {{Name: "a", Pool: pool}, {Name: "a", Pool: pool}},
		"Pool of":        {{Name: "a"}},
		"Schema of data": {{Name: "a", Pool: pool, Schema: strings.Repeat("s", 64)}},
	} {
		if _, err := console.NewMulti(databases, console.Config{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := console.New(pool, console.Config{MaxAge: -1}); err == nil {
		t.Error("a negative MaxAge was accepted")
	}
}

func TestFailingEventsAreOnTheOverviewAndAnEmptyErrorIsALink(t *testing.T) {
	s := newSite(t, console.Config{})
	s.failing("r1", "the gateway at 10.0.0.7 timed out")
	s.failing("r2", "")
	body := s.get(http.StatusOK, "", "Failing", "the gateway at 10.0.0.7 timed out")
	text := matches(body, `state=retrying[^>]*>([^<]*(?:message|empty)[^<]*)`)
	if len(text) != 1 {
		t.Fatalf("links for the empty error: %q in\n%s", text, body)
	}
	if got := matches(s.follow(body, text[0]), eventLink); !slices.Equal(got, []string{"r2"}) {
		t.Errorf("got %v", got)
	}
}

func TestAFilterThatIsOnIsVisibleAndAMistakeKeepsTheForm(t *testing.T) {
	s := newSite(t, console.Config{})
	byCause := matches(s.get(http.StatusOK, ""), `href="([^"]*)">out of stock`)[0]
	s.get(http.StatusOK, byCause, "<b>cause</b> out of stock", "<b>group</b> g", "<b>type</b> made")
	s.follow(s.get(http.StatusOK, byCause+"&until=1h", "<b>cause</b>", "Nothing here"), "<b>until</b> 1h", "a1<")
	s.get(http.StatusOK, byCause+"&state=waiting", "<b>cause</b>")
	s.get(http.StatusOK, "?view=letters&match=a1", "<b>match</b> a1")
	s.get(http.StatusNotFound, "?view=letters&group=gone", "<b>group</b> gone", `value="gone" selected`)
	for _, view := range []string{"letters", "audit"} {
		s.get(http.StatusBadRequest, "?view="+view+"&group=g&since=last+week", "want an age", `value="last week"`, "<b>group</b> g")
		s.get(http.StatusBadRequest, "?view="+view+"&since=1h&until=7d", "later than until")
	}
}

func TestAListThatIsCutShortLeadsToTheRest(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	for letter := 'a'; letter < 'l'; letter++ {
		s.Kill(admintest.Record("made", "e"+string(letter), string(letter)+"x"), "unknown kind "+strings.Repeat(string(letter), 3))
	}
	for _, query := range []string{"", "?view=letters", "?view=group&group=g", "?view=confirm&do=replay-all&group=g"} {
		s.follow(s.get(http.StatusOK, query, "more causes"), "Next causes", ">unknown kind kkk</a>")
	}
	for i := range 100 {
		s.Deliver(admintest.Record("made", fmt.Sprint("behind", i), "a"))
	}
	s.follow(s.get(http.StatusOK, "?view=event&group=g&id=a1", "The first 50"), "All of its aggregate", "50 of 102", "Next page")
	s.follow(s.get(http.StatusOK, "?view=search&q=request-a", "the first 100"), "All of them", "50 of 102")
	s.send("do=discard-all&group=g&state=waiting&reason=r")
	s.follow(s.get(http.StatusOK, "?view=audit&group=g"), "Next page", "First page", "<b>group</b> g")
}

func TestAGroupsPageHasItsJobsReplicasAndHour(t *testing.T) {
	s := newSite(t, console.Config{MaxAge: time.Minute})
	s.Deliver(admintest.Record("made", "b1", "b"), admintest.Record("made", "c1", "c"))
	s.failing("job", "to be a job")
	s.Exec(`INSERT INTO replicas (replica_id, group_name, host, handlers, seen_at, copy_error) VALUES ('live', 'g', 'host-live', '{}', now() + interval '1 hour', 'no such topic');
		INSERT INTO replicas (replica_id, group_name, host, handlers, seen_at) SELECT n, 'g', 'host-gone', '{}', now() - interval '2 minutes' FROM generate_series(1, 3) n;
		UPDATE queues SET state = 'running', replica_id = 'live', lease = 1, leased_through = 1, job_timeout = '1 hour' WHERE state = 'retrying';
		INSERT INTO holds (group_name, kind, handler, since, until, reason) VALUES ('g', 'outage', 'made', now() - interval '2 minutes', now() + interval '1 hour', 'SMTP is down')`)
	problems := []string{"ended uncleanly 3 times", "no such topic", "SMTP is down", "mend what it calls"}
	body := s.follow(s.get(http.StatusOK, "", problems...), "g<", append(problems, "2 events, up to", "Running jobs", "host-live", "host-gone")...)
	s.lacks(body, "Failing")
	s.lacks(s.follow(body, "job<", "its job is running"), "Try now")
}

func TestAStoppedGroupsLagInTimeAndLostRecordsAreProblems(t *testing.T) {
	t.Parallel()
	ctx, topic := t.Context(), testenv.Name(t, "made")
	s := site{Group: admintest.NewDatabase(t).Group(testenv.Name(t, "g"), admintest.Key(topic)), t: t}
	broker, err := kafka.Connect(ctx, kafka.Config{Brokers: testenv.RealKafka(t)})
	s.Must(err)
	defer broker.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(testenv.Kafka(t)...), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	s.Must(err)
	defer client.Close()
	s.Must(broker.EnsureTopics(ctx, topics.Topic{Name: topic}))
	s.RunDue() // registers the handler
	offsets := kadm.Offsets{topic: {0: {Topic: topic, At: 0, LeaderEpoch: -1}}}
	s.Must(kadm.NewClient(client).CommitAllOffsets(ctx, s.Name, offsets))
	for range 10 {
		s.Must(client.ProduceSync(ctx, &kgo.Record{Topic: topic, Timestamp: time.Now().Add(-3 * time.Hour)}).FirstErr())
	}
	s.page, err = console.New(s.Pool, console.Config{Schema: s.Schema, Broker: broker})
	s.Must(err)
	s.await("", `"behind">3h`)
	s.await("", "reached Kafka 3h")

	offsets[topic][0] = kadm.Offset{Topic: topic, At: 7}
	_, err = kadm.NewClient(client).DeleteRecords(ctx, offsets)
	s.Must(err)
	s.await("", "7 records of "+topic)
	s.await("?view=group&group="+s.Name, "eventctl group accept-loss --group "+s.Name)

	// The role may write, but only an operator's page remembers what it finds.
	const written = `SELECT (count(*) > 0)::text FROM losses`
	s.Want(written, "false")
	s.Want(`SELECT topic FROM partitions`)
	s.page, err = console.New(s.Pool, console.Config{Schema: s.Schema, Broker: broker, Operator: onCall})
	s.Must(err)
	s.await("", "7 records of "+topic)
	s.Want(written, "true")
}

// someTopics keeps a trace from reading all that other tests write to the shared broker.
type someTopics struct {
	transport.Log
	names []string
}

func (l someTopics) Topics(context.Context) ([]string, error) { return l.names, nil }

func TestATraceIsDrawnAcrossTheServices(t *testing.T) {
	t.Parallel()
	placed, mailed := testenv.Name(t, "placed"), testenv.Name(t, "mailed")
	shop, mail := admintest.NewDatabase(t), admintest.NewDatabase(t)
	broker, err := kafka.Connect(t.Context(), kafka.Config{Brokers: testenv.Kafka(t)})
	shop.Must(err)
	defer broker.Close()
	shop.Must(broker.EnsureTopics(t.Context(), topics.Topic{Name: placed}, topics.Topic{Name: mailed}))
	request := testenv.Name(t, "request")
	first := admintest.Record(placed, "order-"+request, "o", envelope.HeaderCorrelationID, request)
	second := admintest.Record(mailed, "mail-"+request, "m", envelope.HeaderCorrelationID, request, envelope.HeaderCausationID, "order-"+request)
	shop.Must(broker.Publish(placed, transport.Message(first)))
	shop.Must(broker.Publish(mailed, transport.Message(second)))
	mail.Group("mailer", admintest.Key(placed)).Deliver(first)
	ledger := shop.Group("ledger", admintest.Key(mailed))
	ledger.Kill(second, "the books are closed")

	s := site{Group: ledger, t: t}
	s.page, err = console.NewMulti([]console.Database{
		{Name: "shop", Pool: shop.Pool, Schema: shop.Schema}, {Name: "mail", Pool: mail.Pool, Schema: mail.Schema},
	}, console.Config{Broker: someTopics{transport.LogOf(broker), []string{placed, mailed}}, Operator: onCall})
	s.Must(err)
	body := s.follow(s.get(http.StatusOK, "?view=search&q="+request), "Trace its request", "the books are closed")
	if got := matches(body, `(<ol>|</ol>|>mailer<|>ledger<|>handled<|>dead<)`); strings.Join(got, "") != "<ol>>mailer<>handled<<ol>>ledger<>dead<</ol></ol>" {
		t.Errorf("the flow is %q", got)
	}
	s.Fix()
	s.submit(s.follow(body, "ledger<", "the books are closed"), "reason", "r")
	s.RunDue()
	// All went well, so only Kafka knows the request. Reading that is slow, and waits to be asked for.
	body = s.get(http.StatusOK, "?view=search&q="+request, "No trace of it in Postgres")
	s.lacks(s.follow(body, "Trace its request", ">mailer<", ">ledger<"), ">dead<", "look further back")

	// The cause of this one is not among the records since then.
	orphan := admintest.Record(mailed, "orphan-"+request, "m", envelope.HeaderCorrelationID, "old-"+request, envelope.HeaderCausationID, "earlier")
	shop.Must(broker.Publish(mailed, transport.Message(orphan)))
	s.get(http.StatusOK, "?view=trace&q=old-"+request, "orphan-", "begun before 24h", "look further back")
}
