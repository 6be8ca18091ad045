package browser

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/dlq/console"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/topics"
)

func ulid(n int) string { return fmt.Sprintf("01JGZ8Q5X4N7M2K9P3R6T%05X", n*7919) }

var (
	blocker = ulid(10) // a dead letter with two events behind it
	request = ulid(30) // a correlation id that both services have

	blockersPage = "?view=event&db=notification&group=notification&id=" + blocker
)

// night is a console over a bad night for two services.
type night struct {
	notification, review *admintest.Group
	// link leads to the notification service's database.
	link    *faultproxy.Proxy
	handler http.Handler
}

func stageNight(t *testing.T) night {
	t.Helper()
	n := night{review: stageReview(admintest.NewDatabase(t)), notification: stageNotification(admintest.NewDatabase(t))}
	var (
		linked string
		err    error
	)
	n.link, linked = faultproxy.Postgres(t, n.notification.URL)
	n.handler, err = console.NewMulti([]console.Database{
		{Name: "notification", Pool: testenv.Pool(t, linked), Schema: n.notification.Schema},
		{Name: "review", Pool: n.review.Pool, Schema: n.review.Schema},
	}, console.Config{Operator: onCall, Logger: testenv.Logger(t), MaxAge: time.Hour})
	n.review.Must(err)
	return n
}

// serve returns the console's address.
func (n night) serve(t *testing.T) string {
	mux := http.NewServeMux()
	mux.Handle("/admin/events/", http.StripPrefix("/admin/events", n.handler))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL + "/admin/events/"
}

func record(source, eventType, id, aggregate string, headers ...string) envelope.Record {
	return admintest.Record(eventType, id, aggregate, append(headers,
		envelope.HeaderSource, source, envelope.HeaderOccurredAt, time.Now().UTC().Format(time.RFC3339Nano))...)
}

func stageNotification(db *admintest.Database) *admintest.Group {
	g := db.Group("notification", admintest.Key(topics.ReviewReplied), admintest.Key(topics.UserPushTokenCreated), admintest.Key(topics.UserPushTokenDeleted))
	for n := range 5 {
		r := record("review", topics.ReviewReplied, ulid(n+1), fmt.Sprint("review:", 1001+n*37))
		if n == 0 {
			r.Headers[envelope.HeaderCorrelationID] = request
			r.Headers[envelope.HeaderCausationID] = ulid(40)
		}
		g.Kill(r, fmt.Sprintf(`rendering the reply to review %d: no template for locale "kk"`, 1001+n*37))
	}
	for n, eventType := range []string{topics.UserPushTokenCreated, topics.UserPushTokenDeleted, topics.UserPushTokenCreated} {
		r := record("user", eventType, ulid(n+10), "push_tokens:1234", "Position", fmt.Sprint("user:", n+1))
		r.Value = []byte(`{"user_id":1234,"token":"dQw4w9WgXcQ:APA91bHun4MxP5egoKMwt2KZFBaFUH","platform":"harmony"}`)
		g.Break(blocker, `saving dQw4w9WgXcQ:APA91bHun4MxP5egoKMwt2KZFBaFUH: ERROR: new row violates check constraint "known_platform" (SQLSTATE 23514)`)
		g.Deliver(r)
	}
	g.On(ulid(20), func() error { return errors.New("the push gateway timed out") })
	g.Deliver(record("review", topics.ReviewReplied, ulid(20), "review:2040", envelope.HeaderCorrelationID, request, envelope.HeaderCausationID, ulid(40)))
	db.Exec(`UPDATE events SET stored_at = stored_at - (12 - seq) * interval '97 s';
		UPDATE failures f SET dead_at = dead_at - (12 - seq) * interval '97 s', copy_at = NULL FROM events e WHERE e.event_id = f.event_id;
		INSERT INTO outbox_relays VALUES ('notification', 'box', 'notification-7d9f6c-x2x4q', now(), now() + interval '1 hour');
		INSERT INTO inbox (group_name, event_id, outcome, finished_at)
		SELECT 'notification', ago || '-' || n, 'handled', now() - ago * interval '1 minute'
		FROM generate_series(0, 59) ago, generate_series(1, (60 + 35 * sin(ago / 7.0) + ago * 37 % 19)::int) n`)
	g.Run(nil)
	return g
}

// stageMedia is a group with a job that runs until the test ends, and one whose provider is down.
func stageMedia(t *testing.T, db *admintest.Database) {
	g := db.Group("media")
	g.AddJob(admintest.Key("media.uploaded"), func(context.Context, string) error {
		<-t.Context().Done()
		return nil
	})
	g.AddJob(route.Raw("media.*"), func(context.Context, string) error {
		return dlq.Unavailable(errors.New("the CDN answered HTTP 503"), time.Hour)
	})
	g.Run(nil)
	g.Deliver(record("media", "media.uploaded", ulid(50), "media:77"), record("media", "media.deleted", ulid(51), "media:12"))
	testenv.Eventually(t, "a job and an outage", func() bool {
		return len(g.Texts(`SELECT event_id FROM running_jobs, holds WHERE kind = 'outage'`)) == 1
	})
}

func stageReview(db *admintest.Database) *admintest.Group {
	g := db.Group("moderation", admintest.Key(topics.ReviewCreated))
	g.On(ulid(40), func() error { return errors.New("the classifier answered HTTP 503") })
	g.Deliver(record("review", topics.ReviewCreated, ulid(40), "review:1001", envelope.HeaderCorrelationID, request))
	_, err := db.Store.Pause(context.Background(), admin.Action{Group: g.Name, Actor: "on-call", Reason: "the classifier is being upgraded"}, topics.ReviewCreated, 0)
	db.Must(err)
	db.Exec(`INSERT INTO outbox_relays VALUES ('review', 'box', 'review-5c8b7d-k9m2p', now(), now() + interval '1 hour');
		INSERT INTO outbox (position, service, aggregate_id, event_id, correlation_id, event_type, topic, after, headers, value)
		SELECT n, 'review', 'review:3117', '01JGZ8Q5X4N7M2K9P3R6TB000' || n, 'c', 'review.created', 'review.created', '', '', '{}' FROM generate_series(1, 2) n;
		INSERT INTO outbox_failures VALUES (1, now(), now() + interval '1 hour', 3, true, 'review', 'review:3117', 'MESSAGE_TOO_LARGE: the record is larger than the topic accepts');
		INSERT INTO outbox_scheduled (due_at, key_seconds, service, key, aggregate_id, event_id, event_type, correlation_id, entry, topics, header_sets, payloads)
		VALUES (now() + interval '1 day', 0, 'review', 'remind:3090', 'review:3090', '01JGZ8Q5X4N7M2K9P3R6TC0001', 'review.reminded', 'c', '', '{review.reminded}', '{""}', '{""}')`)
	g.Run(nil)
	return g
}
