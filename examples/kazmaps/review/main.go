// The review service keeps reviews and replies. It keeps each place's rating from
// its own events, and refuses users whom the user service has banned.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/examples/kazmaps/internal/api"
	"github.com/kazmaps/eventkit/inbox"
)

const tables = `
CREATE TABLE IF NOT EXISTS reviews (
	id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, place_id bigint NOT NULL, user_id bigint NOT NULL,
	rating int NOT NULL, reply text, deleted boolean NOT NULL DEFAULT false);
CREATE TABLE IF NOT EXISTS ratings (place_id bigint PRIMARY KEY, reviews int NOT NULL, stars int NOT NULL);
CREATE TABLE IF NOT EXISTS bans (user_id bigint PRIMARY KEY, expires_at timestamptz)`

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	s, err := eventkit.Open(ctx, eventkit.Config{Service: "review", Topics: event.KazMaps.Topics()})
	if err != nil {
		return err
	}
	defer s.Close()
	if _, err := s.Pool.Exec(ctx, tables); err != nil {
		return err
	}

	routes := api.New(s)
	api.Query(routes, "GET /places/{id}", `
		SELECT json_build_object('reviews', reviews, 'rating', stars::float / nullif(reviews, 0)) FROM ratings WHERE place_id = $1`)
	api.Query(routes, "GET /bans/{id}", `SELECT to_json(bans) FROM bans WHERE user_id = $1`)
	api.Command(routes, "POST /reviews", create)
	api.Command(routes, "PATCH /reviews/{id}", edit)
	api.Command(routes, "DELETE /reviews/{id}", remove)
	api.Command(routes, "POST /reviews/{id}/reply", reply)

	inbox.Handle(s.Consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[event.ReviewCreated]) error {
		return rate(ctx, tx, e.Payload.PlaceID, +1, e.Payload.Rating)
	})
	inbox.Handle(s.Consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[event.ReviewUpdated]) error {
		return rate(ctx, tx, e.Payload.PlaceID, 0, e.Payload.NewRating-e.Payload.OldRating)
	})
	inbox.Handle(s.Consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[event.ReviewDeleted]) error {
		return rate(ctx, tx, e.Payload.PlaceID, -1, -e.Payload.Rating)
	})
	inbox.Handle(s.Consumer, banned)
	inbox.Handle(s.Consumer, unbanned)
	return s.Run(ctx, routes.Server())
}

func create(ctx context.Context, tx pgx.Tx, _ int64, r event.ReviewCreated) (event.Any, error) {
	err := tx.QueryRow(ctx, `
		INSERT INTO reviews (place_id, user_id, rating) SELECT $1, $2, $3
		WHERE NOT EXISTS (SELECT FROM bans WHERE user_id = $2 AND (expires_at IS NULL OR expires_at > now()))
		RETURNING id`, r.PlaceID, r.UserID, r.Rating).Scan(&r.ReviewID)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, fmt.Errorf("%w: user %d is banned", api.ErrForbidden, r.UserID)
	}
	return event.New(r), err
}

func edit(ctx context.Context, tx pgx.Tx, id int64, body struct{ Rating int }) (event.Any, error) {
	r := event.ReviewUpdated{ReviewID: id, NewRating: body.Rating}
	err := tx.QueryRow(ctx, `SELECT place_id, rating FROM reviews WHERE id = $1 AND NOT deleted FOR UPDATE`, id).Scan(&r.PlaceID, &r.OldRating)
	if err != nil {
		return nil, err
	}
	_, err = tx.Exec(ctx, `UPDATE reviews SET rating = $2 WHERE id = $1`, id, r.NewRating)
	return event.New(r), err
}

func remove(ctx context.Context, tx pgx.Tx, id int64, _ struct{}) (event.Any, error) {
	r := event.ReviewDeleted{ReviewID: id}
	err := tx.QueryRow(ctx, `UPDATE reviews SET deleted = true WHERE id = $1 AND NOT deleted RETURNING place_id, rating`, id).Scan(&r.PlaceID, &r.Rating)
	return event.New(r), err
}

type answer struct {
	UserID int64  `json:"user_id"`
	Text   string `json:"text"`
}

func reply(ctx context.Context, tx pgx.Tx, id int64, a answer) (event.Any, error) {
	r := event.ReviewReplied{ReviewID: id, ReplyUserID: a.UserID}
	err := tx.QueryRow(ctx, `UPDATE reviews SET reply = $2 WHERE id = $1 AND NOT deleted RETURNING place_id`, id, a.Text).Scan(&r.PlaceID)
	return event.New(r), err
}

func rate(ctx context.Context, tx pgx.Tx, placeID int64, reviews, stars int) error {
	_, err := tx.Exec(ctx, `
		INSERT INTO ratings AS r VALUES ($1, $2, $3)
		ON CONFLICT (place_id) DO UPDATE SET reviews = r.reviews + $2, stars = r.stars + $3`, placeID, reviews, stars)
	return err
}

func banned(ctx context.Context, tx pgx.Tx, e event.Event[event.UserBanned]) error {
	_, err := tx.Exec(ctx, `
		INSERT INTO bans VALUES ($1, to_timestamp($2::bigint))
		ON CONFLICT (user_id) DO UPDATE SET expires_at = excluded.expires_at`, e.Payload.UserID, e.Payload.ExpiresAt)
	return err
}

func unbanned(ctx context.Context, tx pgx.Tx, e event.Event[event.UserUnbanned]) error {
	_, err := tx.Exec(ctx, `DELETE FROM bans WHERE user_id = $1`, e.Payload.UserID)
	return err
}
