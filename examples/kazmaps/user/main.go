// The user service keeps profiles, bans and push tokens. It counts each user's
// reviews from the review service's events, and raises their level.
package main

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/examples/kazmaps/internal/service"
	"github.com/kazmaps/eventkit/inbox"
)

const tables = `
CREATE TABLE IF NOT EXISTS users (
	id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL CHECK (name <> ''), email text, phone text,
	banned boolean NOT NULL DEFAULT false, reviews int NOT NULL DEFAULT 0, level int NOT NULL DEFAULT 1);
CREATE TABLE IF NOT EXISTS devices (user_id bigint REFERENCES users, token text, platform text NOT NULL, PRIMARY KEY (user_id, token));
CREATE TABLE IF NOT EXISTS review_authors (review_id bigint PRIMARY KEY, user_id bigint NOT NULL)`

func main() {
	service.Main("user", tables, func(s *service.Service) {
		service.Query(s, "GET /users/{id}", `SELECT to_json(u) FROM (SELECT id, name, banned, reviews, level FROM users WHERE id = $1) u`)
		service.Command(s, "POST /users", register)
		service.Command(s, "PATCH /users/{id}", rename)
		service.Command(s, "PUT /users/{id}/ban", ban)
		service.Command(s, "DELETE /users/{id}/ban", unban)
		service.Command(s, "POST /users/{id}/push-tokens", addToken)
		service.Command(s, "PUT /users/{id}/push-tokens", refreshToken)
		service.Command(s, "DELETE /users/{id}/push-tokens", deleteToken)

		counter := reviewCounter{s.Outbox}
		inbox.Handle(s.Consumer, counter.created)
		inbox.Handle(s.Consumer, counter.deleted)
	})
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
