// The notification service keeps users' push tokens, and tells them of replies,
// new levels, bookings, and what became of their photos, through a push provider.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/examples/kazmaps/internal/api"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/outbox"
)

const tables = `
CREATE TABLE IF NOT EXISTS push_tokens (user_id bigint, token text, platform text NOT NULL, PRIMARY KEY (user_id, token));
CREATE TABLE IF NOT EXISTS review_authors (review_id bigint PRIMARY KEY, user_id bigint NOT NULL);
CREATE TABLE IF NOT EXISTS notifications (
	id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, user_id bigint NOT NULL, text text NOT NULL, correlation_id text NOT NULL)`

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	s, err := eventkit.Open(ctx, eventkit.Config{Service: "notification", Topics: append(event.KazMaps.Topics(), catalog.Topics()...)})
	if err != nil {
		return err
	}
	defer s.Close()
	if _, err := s.Pool.Exec(ctx, tables); err != nil {
		return err
	}

	routes := api.New(s)
	api.Query(routes, "GET /users/{id}/notifications", `
		SELECT coalesce(json_agg(json_build_object('text', text, 'correlation_id', correlation_id) ORDER BY id), '[]')
		FROM notifications WHERE user_id = $1`)
	api.Query(routes, "GET /users/{id}/devices", `
		SELECT coalesce(json_agg(platform ORDER BY platform), '[]') FROM push_tokens WHERE user_id = $1`)

	// These three come on three topics, and still run in the order they were added:
	// a deletion cannot overtake its creation and leave a dead token alive.
	inbox.Handle(s.Consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[event.UserPushTokenCreated]) error {
		return keepToken(ctx, tx, e.Payload.UserID, e.Payload.Token, e.Payload.Platform)
	})
	inbox.Handle(s.Consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[event.UserPushTokenUpdated]) error {
		return keepToken(ctx, tx, e.Payload.UserID, e.Payload.Token, e.Payload.Platform)
	})
	inbox.Handle(s.Consumer, dropToken)

	inbox.Handle(s.Consumer, rememberAuthor)
	n := notifier{s.Outbox}
	inbox.Handle(s.Consumer, n.replied)
	inbox.HandleJob(s.Consumer, n.photoRejected, inbox.Timeout(10*time.Second))
	inbox.Handle(s.Consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[event.PhotoUploaded]) error {
		return n.notify(ctx, tx, e.Payload.UserID, fmt.Sprintf("Your photo %d is published.", e.Payload.PhotoID))
	})
	inbox.Handle(s.Consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[event.UserLevelChanged]) error {
		return n.notify(ctx, tx, &e.Payload.UserID, fmt.Sprintf("Congratulations on level %d!", e.Payload.NewLevel))
	})
	// No booking topic exists yet. Each is found within seconds of its creation.
	inbox.HandleRaw(s.Consumer, []string{"booking.*"}, n.booked)

	// The limit is of all replicas together.
	inbox.HandleJob(s.Consumer, send, inbox.RateLimit(pushesPerSecond, time.Second), inbox.Timeout(10*time.Second))
	return s.Run(ctx, routes.Server())
}

func keepToken(ctx context.Context, tx pgx.Tx, userID int64, token, platform string) error {
	_, err := tx.Exec(ctx, `INSERT INTO push_tokens VALUES ($1, $2, $3) ON CONFLICT (user_id, token) DO UPDATE SET platform = $3`, userID, token, platform)
	return err
}

func dropToken(ctx context.Context, tx pgx.Tx, e event.Event[event.UserPushTokenDeleted]) error {
	_, err := tx.Exec(ctx, `DELETE FROM push_tokens WHERE user_id = $1 AND token = $2`, e.Payload.UserID, e.Payload.Token)
	return err
}

// rememberAuthor is needed because only review.created names the author.
func rememberAuthor(ctx context.Context, tx pgx.Tx, e event.Event[event.ReviewCreated]) error {
	_, err := tx.Exec(ctx, `INSERT INTO review_authors VALUES ($1, $2)`, e.Payload.ReviewID, e.Payload.UserID)
	return err
}

type notifier struct{ box *outbox.Outbox }

func (n notifier) replied(ctx context.Context, tx pgx.Tx, e event.Event[event.ReviewReplied]) error {
	var author *int64 // nil if the review is older than its topic's retention
	if err := tx.QueryRow(ctx, `SELECT (SELECT user_id FROM review_authors WHERE review_id = $1)`, e.Payload.ReviewID).Scan(&author); err != nil {
		return err
	}
	return n.notify(ctx, tx, author, fmt.Sprintf("The owner replied to your review %d.", e.Payload.ReviewID))
}

// photoRejected asks the media service for the author, whom no public event names
// before a photo is published. It is a job, so that no transaction waits for the answer.
func (n notifier) photoRejected(ctx context.Context, e event.Event[event.ModerationRejected]) error {
	url := fmt.Sprintf("%s/photos/%d", os.Getenv("MEDIA_URL"), e.Payload.PhotoID)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil) //nolint:gosec // the operator's URL
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request) //nolint:gosec // as above
	if err != nil {
		return dlq.Unavailable(err, 0)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the media service answered %s", response.Status)
	}
	var photo struct {
		UserID *int64 `json:"user_id"`
	}
	if err := json.NewDecoder(response.Body).Decode(&photo); err != nil {
		return err
	}
	return inbox.Complete(ctx, func(tx pgx.Tx) error {
		return n.notify(ctx, tx, photo.UserID, fmt.Sprintf("Your photo %d was rejected: %s.", e.Payload.PhotoID, e.Payload.Reason))
	})
}

// booked takes events that have no Go type yet, and reads the one field that it needs.
func (n notifier) booked(ctx context.Context, tx pgx.Tx, e inbox.Raw) error {
	var booking struct {
		UserID *int64 `json:"user_id"`
	}
	if err := json.Unmarshal(e.Record.Value, &booking); err != nil {
		return dlq.Permanent(err)
	}
	return n.notify(ctx, tx, booking.UserID, fmt.Sprintf("Your booking is %s.", strings.TrimPrefix(e.Record.Topic, "booking.")))
}

// notify stores a notification and asks for its push, unless there is nobody to tell.
func (n notifier) notify(ctx context.Context, tx pgx.Tx, userID *int64, text string) error {
	if userID == nil {
		return nil
	}
	_, err := tx.Exec(ctx, `INSERT INTO notifications (user_id, text, correlation_id) VALUES ($1, $2, $3)`, *userID, text, envelope.CorrelationID(ctx))
	if err != nil {
		return err
	}
	return n.box.Add(ctx, tx, event.New(pushRequested{UserID: *userID, Text: text}))
}
