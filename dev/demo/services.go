package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
)

// name is this run's schema and group, and begins the names of its topics.
var name = "eventkit_demo_" + strings.ToLower(rand.Text()[:8])

// These are the catalog's events, on the run's own topics.
type (
	reviewCreated event.ReviewCreated
	reviewReplied event.ReviewReplied
	reviewUpdated event.ReviewUpdated
)

func (reviewCreated) Spec() event.Spec      { return moved(event.ReviewCreated{}.Spec()) }
func (reviewReplied) Spec() event.Spec      { return moved(event.ReviewReplied{}.Spec()) }
func (reviewUpdated) Spec() event.Spec      { return moved(event.ReviewUpdated{}.Spec()) }
func (p reviewUpdated) AggregateID() string { return event.ReviewUpdated(p).AggregateID() }
func (p reviewCreated) AggregateID() string { return event.ReviewCreated(p).AggregateID() }
func (p reviewReplied) AggregateID() string { return event.ReviewReplied(p).AggregateID() }

func moved(spec event.Spec) event.Spec {
	spec.Topic = strings.ReplaceAll(name, "_", "-") + "." + spec.Type
	return spec
}

const tables = `
CREATE TABLE {{schema}}.reviews (id bigint PRIMARY KEY);
CREATE TABLE {{schema}}.notifications (id bigserial, review_id bigint NOT NULL, event_id text NOT NULL, at timestamptz NOT NULL DEFAULT now())`

var errTemplate = errors.New("the message template is missing")

// review is the review service: the row and its event commit together, unless
// afterwards is an error.
func (s *stage) review(ctx context.Context, id int64, afterwards error) (eventID string, err error) {
	e := event.New(reviewCreated{ReviewID: id, PlaceID: 7, UserID: 1234, Rating: 5})
	return e.ID, pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, s.schema.SQL(`INSERT INTO {{schema}}.reviews VALUES ($1)`), id); err != nil {
			return err
		}
		if err := s.box.Add(ctx, tx, e); err != nil {
			return err
		}
		return afterwards
	})
}

func (s *stage) reply(ctx context.Context, id int64) (eventID string, err error) {
	e := event.New(reviewReplied{ReviewID: id, PlaceID: 7, ReplyUserID: 88})
	return e.ID, pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error { return s.box.Add(ctx, tx, e) })
}

func (s *stage) update(ctx context.Context, id int64) (eventID string, err error) {
	e := event.New(reviewUpdated{ReviewID: id, PlaceID: 7, OldRating: 5, NewRating: 4})
	return e.ID, pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error { return s.box.Add(ctx, tx, e) })
}

// replyAt commits a reply that is to go out later.
func (s *stage) replyAt(ctx context.Context, id int64, at time.Time) (eventID string, err error) {
	e := event.New(reviewReplied{ReviewID: id, PlaceID: 7, ReplyUserID: 88})
	return e.ID, pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error { return s.box.Schedule(ctx, tx, fmt.Sprint("reply:", id), at, e) })
}

// handle is the notification service.
func (s *stage) handle() {
	notify := func(ctx context.Context, tx pgx.Tx, reviewID int64, eventID string) error {
		if s.brokenReview.Load() == reviewID {
			return errTemplate
		}
		_, err := tx.Exec(ctx, s.schema.SQL(`INSERT INTO {{schema}}.notifications (review_id, event_id) VALUES ($1, $2)`), reviewID, eventID)
		return err
	}
	inbox.Handle(s.consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[reviewCreated]) error {
		return notify(ctx, tx, e.Payload.ReviewID, e.ID)
	})
	inbox.Handle(s.consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[reviewReplied]) error {
		return notify(ctx, tx, e.Payload.ReviewID, e.ID)
	})
	// A changed rating goes out through a provider, so its handler is a job.
	inbox.HandleJob(s.consumer, func(ctx context.Context, e event.Event[reviewUpdated]) error {
		if s.providerDown.Load() {
			s.refusals.Add(1)
			return dlq.Unavailable(errors.New("the provider answered 503"), 100*time.Millisecond)
		}
		return inbox.Complete(ctx, func(tx pgx.Tx) error { return notify(ctx, tx, e.Payload.ReviewID, e.ID) })
	})
}
