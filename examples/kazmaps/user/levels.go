package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/outbox"
)

const reviewsPerLevel = 2

// reviewCounter can simply add and subtract, since each event takes effect once.
type reviewCounter struct{ box *outbox.Outbox }

func (c reviewCounter) created(ctx context.Context, tx pgx.Tx, e event.Event[event.ReviewCreated]) error {
	userID := e.Payload.UserID
	var reviews, level int
	err := tx.QueryRow(ctx, `
		WITH author AS (INSERT INTO counted_reviews VALUES ($1, $2))
		UPDATE users SET reviews = reviews + 1 WHERE id = $2 RETURNING reviews, level`, e.Payload.ReviewID, userID).Scan(&reviews, &level)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil // not one of our users
	}
	earned := 1 + reviews/reviewsPerLevel
	if err != nil || earned <= level {
		return err
	}
	if _, err := tx.Exec(ctx, `UPDATE users SET level = $2 WHERE id = $1`, userID, earned); err != nil {
		return err
	}
	// With the handler's ctx, the new event keeps the correlation id and trace of
	// the request that made the review, and names e as its cause.
	return c.box.Add(ctx, tx, event.New(event.UserLevelChanged{UserID: userID, OldLevel: level, NewLevel: earned}))
}

// deleted relies on order: it runs after created, although that is on another topic.
func (reviewCounter) deleted(ctx context.Context, tx pgx.Tx, e event.Event[event.ReviewDeleted]) error {
	_, err := tx.Exec(ctx, `
		WITH author AS (DELETE FROM counted_reviews WHERE review_id = $1 RETURNING user_id)
		UPDATE users SET reviews = reviews - 1 FROM author WHERE id = author.user_id`, e.Payload.ReviewID)
	return err
}
