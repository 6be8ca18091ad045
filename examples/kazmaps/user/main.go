// The user service keeps profiles, bans and push tokens. It counts each user's
// reviews from the review service's events, and raises their level.
package main

import (
	"context"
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
CREATE TABLE IF NOT EXISTS users (
	id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL CHECK (name <> ''), email text, phone text,
	banned boolean NOT NULL DEFAULT false, reviews int NOT NULL DEFAULT 0, level int NOT NULL DEFAULT 1);
CREATE TABLE IF NOT EXISTS devices (user_id bigint REFERENCES users, token text, platform text NOT NULL, PRIMARY KEY (user_id, token));
CREATE TABLE IF NOT EXISTS counted_reviews (review_id bigint PRIMARY KEY, user_id bigint NOT NULL)`

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	s, err := eventkit.Open(ctx, eventkit.Config{Service: "user", Topics: event.KazMaps.Topics()})
	if err != nil {
		return err
	}
	defer s.Close()
	if _, err := s.Pool.Exec(ctx, tables); err != nil {
		return err
	}

	routes := api.New(s)
	api.Query(routes, "GET /users/{id}", `SELECT to_json(u) FROM (SELECT id, name, banned, reviews, level FROM users WHERE id = $1) u`)
	api.Command(routes, "POST /users", register)
	api.Command(routes, "PATCH /users/{id}", rename)
	api.Command(routes, "PUT /users/{id}/ban", ban)
	api.Command(routes, "DELETE /users/{id}/ban", unban)
	api.Command(routes, "POST /users/{id}/push-tokens", addToken)
	api.Command(routes, "PUT /users/{id}/push-tokens", refreshToken)
	api.Command(routes, "DELETE /users/{id}/push-tokens", deleteToken)

	counter := reviewCounter{s.Outbox}
	inbox.Handle(s.Consumer, counter.created)
	inbox.Handle(s.Consumer, counter.deleted)
	return s.Run(ctx, routes.Server())
}

// register passes the email and phone on in the clear: the event masks them.
func register(ctx context.Context, tx pgx.Tx, _ int64, u event.UserRegistered) (event.Any, error) {
	err := tx.QueryRow(ctx, `INSERT INTO users (name, email, phone) VALUES ($1, $2, $3) RETURNING id`, u.Name, u.Email, u.Phone).Scan(&u.UserID)
	return event.New(u), err
}

func rename(ctx context.Context, tx pgx.Tx, id int64, body struct{ Name string }) (event.Any, error) {
	err := tx.QueryRow(ctx, `UPDATE users SET name = $2 WHERE id = $1 RETURNING id`, id, body.Name).Scan(&id)
	return event.New(event.UserUpdated{UserID: id, ChangedFields: []string{"name"}}), err
}

func ban(ctx context.Context, tx pgx.Tx, id int64, body struct{ Reason string }) (event.Any, error) {
	err := tx.QueryRow(ctx, `UPDATE users SET banned = true WHERE id = $1 RETURNING id`, id).Scan(&id)
	return event.New(event.UserBanned{UserID: id, Reason: body.Reason}), err
}

func unban(ctx context.Context, tx pgx.Tx, id int64, _ struct{}) (event.Any, error) {
	err := tx.QueryRow(ctx, `UPDATE users SET banned = false WHERE id = $1 RETURNING id`, id).Scan(&id)
	return event.New(event.UserUnbanned{UserID: id}), err
}

type device struct{ Token, Platform string }

func addToken(ctx context.Context, tx pgx.Tx, id int64, d device) (event.Any, error) {
	_, err := tx.Exec(ctx, `INSERT INTO devices VALUES ($1, $2, $3)`, id, d.Token, d.Platform)
	return event.New(event.UserPushTokenCreated{UserID: id, Token: d.Token, Platform: d.Platform}), err
}

func refreshToken(ctx context.Context, tx pgx.Tx, id int64, d device) (event.Any, error) {
	err := tx.QueryRow(ctx, `UPDATE devices SET platform = $3 WHERE user_id = $1 AND token = $2 RETURNING user_id`, id, d.Token, d.Platform).Scan(&id)
	return event.New(event.UserPushTokenUpdated{UserID: id, Token: d.Token, Platform: d.Platform}), err
}

func deleteToken(ctx context.Context, tx pgx.Tx, id int64, d device) (event.Any, error) {
	err := tx.QueryRow(ctx, `DELETE FROM devices WHERE user_id = $1 AND token = $2 RETURNING platform`, id, d.Token).Scan(&d.Platform)
	return event.New(event.UserPushTokenDeleted{UserID: id, Token: d.Token, Platform: d.Platform}), err
}
