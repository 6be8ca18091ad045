package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
)

// These stand for the service's own.
var (
	consumer        *inbox.Consumer
	errProviderDown = errors.New("the provider is down")
	sendPush        func(ctx context.Context, idempotencyKey string, reviewID int64) error
	resize          func(ctx context.Context, url string) (string, error)
)

// All replicas together stay within the provider's quota, and wait out its outages.
func ExampleHandleJob() {
	inbox.HandleJob(consumer, func(ctx context.Context, e event.Event[event.ReviewReplied]) error {
		err := sendPush(ctx, e.ID, e.Payload.ReviewID)
		if errors.Is(err, errProviderDown) {
			return dlq.Unavailable(err, 0)
		}
		return err
	}, inbox.RateLimit(100, time.Second), inbox.Timeout(10*time.Second))
}

// If the job runs again, the photo is not resized again, and its row is written once.
func ExampleStep() {
	inbox.HandleJob(consumer, func(ctx context.Context, e event.Event[event.MediaProcessing]) error {
		url, err := inbox.Step(ctx, "resize", func(ctx context.Context) (string, error) {
			return resize(ctx, e.Payload.URL)
		})
		if err != nil {
			return err
		}
		return inbox.Complete(ctx, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `INSERT INTO thumbnails (photo_id, url) VALUES ($1, $2)`, e.Payload.PhotoID, url)
			return err
		})
	})
}

func ExampleHandleSQL() {
	inbox.HandleSQL(consumer, func(ctx context.Context, tx *sql.Tx, e event.Event[event.ReviewReplied]) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO notifications (review_id) VALUES ($1)`, e.Payload.ReviewID)
		return err
	})
}

func ExampleConsumer_Use() {
	consumer.Use(func(ctx context.Context, e envelope.Envelope, next func(context.Context) error) error {
		began := time.Now()
		err := next(ctx)
		slog.InfoContext(ctx, "called", "type", e.Type, "attempt", inbox.Attempt(ctx), "took", time.Since(began), "ok", err == nil)
		return err
	})
}

func ExampleConsumer_OnFailure() {
	consumer.OnFailure(func(ctx context.Context, f inbox.Failure) {
		if f.Dead {
			slog.ErrorContext(ctx, "an event needs an operator", "id", f.Envelope.ID, "error", f.Err)
		}
	})
}
