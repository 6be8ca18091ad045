package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/reconcile"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/topics"
)

// story is what the steps pass on to each other: event ids.
type story struct {
	*stage
	first, dead, behind string
}

// tell runs the steps. Each checks its outcome, and only then says what happened.
func (s *stage) tell(ctx context.Context) error {
	t := &story{stage: s}
	for _, step := range []struct {
		title string
		run   func(context.Context) (string, error)
	}{
		{"commit", t.commit}, {"rollback", t.rollback}, {"duplicate", t.duplicate},
		{"failure", t.failure}, {"order", t.order}, {"replay", t.replay},
		{"outage", t.outage}, {"schedule", t.schedule}, {"restore", t.restore}, {"reconcile", t.reconcile},
	} {
		outcome, err := step.run(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", step.title, err)
		}
		fmt.Printf("%-10s %s\n", step.title, outcome)
	}
	return nil
}

func (t *story) commit(ctx context.Context) (_ string, err error) {
	if t.first, err = t.review(ctx, 1001, nil); err != nil {
		return "", err
	}
	return fmt.Sprintf("review 1001 was committed with event %s, and notified", t.first), t.notified(ctx, 1001, t.first)
}

func (t *story) rollback(ctx context.Context) (string, error) {
	regret := errors.New("changed our mind")
	if _, err := t.review(ctx, 1002, regret); !errors.Is(err, regret) {
		return "", fmt.Errorf("the transaction did not roll back as planned: %w", err)
	}
	if err := t.quiet(ctx); err != nil {
		return "", err
	}
	sent, err := t.records(ctx, createdTopic)
	if slices.ContainsFunc(sent, func(m *message.Message) bool { return m.UUID != t.first }) {
		return "", errors.New("the rolled-back event reached the broker")
	}
	return "review 1002 was rolled back, and nothing was sent", err
}

func (t *story) duplicate(ctx context.Context) (string, error) {
	sent, err := t.records(ctx, createdTopic)
	if err != nil || len(sent) == 0 {
		return "", errors.Join(errors.New("the first event cannot be read back"), err)
	}
	if err := errors.Join(t.broker.Publish(createdTopic, sent[0]), t.quiet(ctx)); err != nil {
		return "", err
	}
	return "review 1001's event was delivered again, and dropped: still one notification", t.notified(ctx, 1001, t.first)
}

func (t *story) failure(ctx context.Context) (_ string, err error) {
	t.brokenReview.Store(1003)
	if t.dead, err = t.review(ctx, 1003, nil); err != nil {
		return "", err
	}
	err = await(ctx, "the copy in the dead-letter topic", func() (bool, error) {
		copies, err := t.records(ctx, topics.DLQ(createdTopic))
		return len(copies) > 0 && copies[0].Metadata[envelope.HeaderEventID] == t.dead, err
	})
	if err != nil {
		return "", err
	}
	letter, err := t.queue.Show(ctx, name, t.dead)
	if err == nil && (letter.State != dlq.Dead || letter.Attempts != attempts) {
		err = fmt.Errorf("the event is %s after %d attempts", letter.State, letter.Attempts)
	}
	return fmt.Sprintf("review 1003 failed %d times (%s), and went to review.created.dlq", letter.Attempts, letter.Error), err
}

func (t *story) order(ctx context.Context) (_ string, err error) {
	if t.behind, err = t.reply(ctx, 1003); err != nil {
		return "", err
	}
	other, err := t.review(ctx, 1004, nil)
	if err := errors.Join(err, t.quiet(ctx)); err != nil {
		return "", err
	}
	reply, err := t.queue.Show(ctx, name, t.behind)
	if err != nil {
		return "", err
	}
	if reply.State != dlq.Waiting || reply.Attempts > 0 {
		return "", fmt.Errorf("the reply did not wait: it is %s", reply.State)
	}
	return "the reply to review 1003, on another topic, waits behind it; review 1004 went by", t.notified(ctx, 1004, other)
}

func (t *story) replay(ctx context.Context) (string, error) {
	t.brokenReview.Store(0)
	if err := t.queue.Replay(ctx, dlq.Action{Group: name, Actor: "demo", Reason: "the template is back"}, t.dead); err != nil {
		return "", err
	}
	return fmt.Sprintf("after the fix, event %s ran under its own id, and then the reply", t.dead), t.notified(ctx, 1003, t.dead, t.behind)
}

func (t *story) outage(ctx context.Context) (string, error) {
	t.providerDown.Store(true)
	waiting := map[int64]string{}
	for _, review := range []int64{1005, 1006} {
		id, err := t.update(ctx, review)
		if err != nil {
			return "", err
		}
		waiting[review] = id
	}
	// That is more calls than the two events have attempts.
	err := await(ctx, "the provider to be tried again and again", func() (bool, error) { return t.refusals.Load() > 2*attempts, nil })
	if err != nil {
		return "", err
	}
	t.providerDown.Store(false)
	for review, id := range waiting {
		if err := t.notified(ctx, review, id); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("a provider was down for %d calls; its 2 events waited, none died, and both went out when it was back", t.refusals.Load()), nil
}

func (t *story) schedule(ctx context.Context) (string, error) {
	var due, sent time.Time
	if err := t.pool.QueryRow(ctx, `SELECT now() + interval '2 s'`).Scan(&due); err != nil {
		return "", err
	}
	id, err := t.replyAt(ctx, 1007, due)
	if err == nil {
		err = t.notified(ctx, 1007, id)
	}
	if err == nil {
		err = t.pool.QueryRow(ctx, t.schema.SQL(`SELECT at FROM {{schema}}.notifications WHERE event_id = $1`), id).Scan(&sent)
	}
	if err == nil && sent.Before(due) {
		err = fmt.Errorf("the event was handled %s early", due.Sub(sent))
	}
	return fmt.Sprintf("a reply to review 1007 was scheduled 2 s ahead, and notified %s after it fell due", sent.Sub(due).Round(time.Millisecond)), err
}

func (t *story) restore(ctx context.Context) (string, error) {
	saved, err := t.backUp(ctx)
	if err != nil {
		return "", err
	}
	created, err := t.review(ctx, 1008, nil)
	if err != nil {
		return "", err
	}
	if err := errors.Join(t.notified(ctx, 1008, created), t.quiet(ctx)); err != nil {
		return "", err
	}

	// Kafka has the group past the review's event, and Postgres now knows nothing of it.
	if err := t.restoreFrom(ctx, saved); err != nil {
		return "", err
	}
	replied, err := t.reply(ctx, 1008)
	if err != nil {
		return "", err
	}
	return "the consumer's tables went back to a backup from before review 1008; unasked, it read that again, and then the reply",
		t.notified(ctx, 1008, created, replied)
}

func (t *story) reconcile(ctx context.Context) (string, error) {
	if err := t.quiet(ctx); err != nil {
		return "", err
	}
	r, err := reconcile.Run(ctx, admin.New(t.pool, t.schema), t.kafka, reconcile.Options{Group: name})
	if err == nil && (r.Events != 9 || r.Handled != r.Events || r.Records <= r.Events) {
		err = fmt.Errorf("want nine events, all handled, and a duplicate; got %+v", r)
	}
	return fmt.Sprintf("%d records hold %d events: %d handled, %d stored, %d missing", r.Records, r.Events, r.Handled, r.Parked, r.Missing), err
}

// notified waits until a review's notifications come from exactly these events, in this order.
func (s *stage) notified(ctx context.Context, reviewID int64, want ...string) error {
	return await(ctx, "the notification", func() (bool, error) {
		rows, _ := s.pool.Query(ctx, s.schema.SQL(`SELECT event_id FROM {{schema}}.notifications WHERE review_id = $1 ORDER BY id`), reviewID)
		got, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if len(got) >= len(want) && !slices.Equal(got, want) {
			err = fmt.Errorf("review %d was notified by the events %v, want %v", reviewID, got, want)
		}
		return len(got) >= len(want), err
	})
}

// quiet waits until the outbox is empty, the group has stored every record, and no event is ready or running.
func (s *stage) quiet(ctx context.Context) error {
	return await(ctx, "the consumer to catch up", func() (bool, error) {
		if pending, err := s.exists(ctx, `{{schema}}.outbox`); err != nil || pending {
			return false, err
		}
		ends, err := s.broker.EndOffsets(ctx, allTopics)
		if err != nil {
			return false, err
		}
		if drained, err := s.broker.Drained(ctx, name, ends); err != nil || !drained {
			return false, err
		}
		busy, err := s.exists(ctx, `{{schema}}.queues WHERE state IN ('ready', 'running')`)
		return !busy, err
	})
}

func (s *stage) exists(ctx context.Context, rows string) (exists bool, err error) {
	err = s.pool.QueryRow(ctx, s.schema.SQL(`SELECT EXISTS (SELECT FROM `+rows+`)`)).Scan(&exists)
	return exists, err
}

func (s *stage) records(ctx context.Context, topic string) (all []*message.Message, err error) {
	err = s.kafka.Scan(ctx, topic, nil, nil, func(m *message.Message) error {
		all = append(all, m)
		return nil
	})
	return all, err
}

func await(ctx context.Context, what string, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if !retry.Sleep(ctx, 20*time.Millisecond) {
			return fmt.Errorf("waiting for %s: %w", what, ctx.Err())
		}
	}
}
