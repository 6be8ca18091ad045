// The media service keeps photos. An upload is queued for its own workers, and
// is published once it is both processed and approved, in whichever order.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/examples/kazmaps/internal/api"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/outbox"
)

const tables = `
CREATE TABLE IF NOT EXISTS derivatives (photo_id bigint, url text, PRIMARY KEY (photo_id, url));
CREATE TABLE IF NOT EXISTS photos (
	id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, place_id bigint NOT NULL, user_id bigint, type text NOT NULL, tags text[],
	url text, -- of the largest derivative; NULL until they are made
	status text NOT NULL DEFAULT 'pending') -- then approved and published, or rejected; or deleted`

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	s, err := eventkit.Open(ctx, eventkit.Config{Service: "media", Topics: event.KazMaps.Topics()})
	if err != nil {
		return err
	}
	defer s.Close()
	if _, err := s.Pool.Exec(ctx, tables); err != nil {
		return err
	}

	routes := api.New(s)
	api.Query(routes, "GET /photos/{id}", `SELECT to_json(photos) FROM photos WHERE id = $1`)
	api.Query(routes, "GET /photos/{id}/derivatives", `SELECT coalesce(json_agg(url ORDER BY url), '[]') FROM derivatives WHERE photo_id = $1`)
	api.Command(routes, "POST /photos", upload)
	api.Command(routes, "PUT /photos/{id}/tags", tag)
	api.Command(routes, "DELETE /photos/{id}", remove)

	w := worker{s.Outbox}
	inbox.HandleJob(s.Consumer, w.process, inbox.Concurrency(4))
	inbox.Handle(s.Consumer, w.approved)
	inbox.Handle(s.Consumer, w.rejected)
	return s.Run(ctx, routes.Server())
}

func upload(ctx context.Context, tx pgx.Tx, _ int64, p event.MediaProcessing) (event.Any, error) {
	err := tx.QueryRow(ctx, `INSERT INTO photos (place_id, user_id, type) VALUES ($1, $2, $3) RETURNING id`, p.PlaceID, p.UserID, p.Type).Scan(&p.PhotoID)
	return event.New(p), err
}

func tag(ctx context.Context, tx pgx.Tx, id int64, body struct{ Tags []string }) (event.Any, error) {
	p := event.PhotoTagged{PhotoID: id, Tags: body.Tags}
	err := tx.QueryRow(ctx, `UPDATE photos SET tags = $2 WHERE id = $1 AND status <> 'deleted' RETURNING place_id`, id, p.Tags).Scan(&p.PlaceID)
	return event.New(p), err
}

func remove(ctx context.Context, tx pgx.Tx, id int64, _ struct{}) (event.Any, error) {
	p := event.PhotoDeleted{PhotoID: id}
	err := tx.QueryRow(ctx, `UPDATE photos SET status = 'deleted' WHERE id = $1 AND status <> 'deleted' RETURNING place_id, type`, id).Scan(&p.PlaceID, &p.Type)
	return event.New(p), err
}

type worker struct{ box *outbox.Outbox }

// process is a job, so it may take minutes and holds no connection meanwhile. After a failure or
// a crash it goes on from the first size that is not made yet.
func (w worker) process(ctx context.Context, e event.Event[event.MediaProcessing]) error {
	id := e.Payload.PhotoID
	var urls []string
	for _, width := range []int{160, 640, 1920} {
		url, err := inbox.Step(ctx, fmt.Sprint("resize to ", width), func(ctx context.Context) (string, error) { return resize(ctx, id, width) })
		if err != nil {
			return err
		}
		urls = append(urls, url)
	}
	// These writes commit with the event's claim, so they happen once.
	return inbox.Complete(ctx, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO derivatives SELECT $1, unnest($2::text[])`, id, urls); err != nil {
			return err
		}
		return w.update(ctx, tx, `UPDATE photos SET url = $2 WHERE id = $1`, id, urls[len(urls)-1])
	})
}

// resize stands in for slow work that leaves a file behind.
func resize(ctx context.Context, id int64, width int) (url string, err error) {
	select {
	case <-time.After(200 * time.Millisecond):
		return fmt.Sprintf("https://cdn.example.com/photos/%d/%d.webp", id, width), nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (w worker) approved(ctx context.Context, tx pgx.Tx, e event.Event[event.ModerationApproved]) error {
	return w.update(ctx, tx, `UPDATE photos SET status = CASE status WHEN 'pending' THEN $2 ELSE status END WHERE id = $1`, e.Payload.PhotoID, "approved")
}

func (w worker) rejected(ctx context.Context, tx pgx.Tx, e event.Event[event.ModerationRejected]) error {
	return w.update(ctx, tx, `UPDATE photos SET status = CASE status WHEN 'deleted' THEN status ELSE $2 END WHERE id = $1`, e.Payload.PhotoID, "rejected")
}

// update changes a photo, and publishes it if that made it ready. Processing and
// moderation are different aggregates and may run at once; the photo's row lock
// makes exactly one of them the last.
func (w worker) update(ctx context.Context, tx pgx.Tx, sql string, id int64, value string) error {
	changed, err := tx.Exec(ctx, sql, id, value)
	if err != nil {
		return err
	}
	if changed.RowsAffected() == 0 {
		return dlq.Permanent(fmt.Errorf("there is no photo %d", id))
	}
	p := event.PhotoUploaded{PhotoID: id}
	err = tx.QueryRow(ctx, `
		UPDATE photos SET status = 'published' WHERE id = $1 AND status = 'approved' AND url IS NOT NULL
		RETURNING place_id, user_id, type, url`, id).Scan(&p.PlaceID, &p.UserID, &p.Type, &p.URL)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	if err != nil {
		return err
	}
	return w.box.Add(ctx, tx, event.New(p))
}
