package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/outbox"
)

// story plays the client, and then the operator.
type story struct{ pool *pgxpool.Pool }

func (s story) tell(ctx context.Context, box *outbox.Outbox) error {
	id := "arc-" + strings.ToLower(rand.Text()[:8])
	// The client retries its request, and the idempotency key makes that one event.
	for range 2 {
		err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
			request := event.New(ltans.ArchiveRequested{Aggregate: id, State: "REQUESTED"}, event.WithIdempotencyKey("request-1"))
			return box.Add(envelope.WithCorrelationID(ctx, "corr-"+id), tx, request)
		})
		if err != nil {
			return err
		}
	}
	fmt.Printf("\nArchive %s is requested, twice under one idempotency key.\n", id)

	if err := s.mend(ctx, id); err != nil {
		return err
	}
	if err := s.showPartner(ctx, id); err != nil {
		return err
	}
	fmt.Println("\n$ eventctl reconcile --group evidence")
	eventctl := exec.CommandContext(ctx, "go", "run", "github.com/kazmaps/eventkit/cmd/eventctl", "reconcile", "--group", "evidence", "--schema", schema)
	eventctl.Stdout, eventctl.Stderr = os.Stdout, os.Stderr
	return eventctl.Run()
}

// mend finds the dead letter, fixes its cause and replays it.
func (s story) mend(ctx context.Context, archive string) error {
	queue, err := dlq.New(s.pool, dlq.Config{Schema: schema})
	if err != nil {
		return err
	}
	letters, err := await(ctx, 1, func() ([]dlq.Letter, error) { return queue.List(ctx, dlq.Filter{AggregateID: archive}) })
	if err != nil {
		return err
	}
	dead := letters[0]
	fmt.Printf("%s %s is a dead letter of %s after %d attempts: %s.\n", dead.Type, dead.ID, dead.Group, dead.Attempts, dead.Error)

	authorityConfigured.Store(true)
	if err := queue.Replay(ctx, dlq.Action{Group: dead.Group, Actor: "on-call", Reason: "the authority is configured"}, dead.ID); err != nil {
		return err
	}
	fmt.Println("The configuration is fixed, and the event is replayed under the same id.")
	return nil
}

func (s story) showPartner(ctx context.Context, archive string) error {
	type delivery struct{ Name, ID, CorrelationID string }
	deliveries, err := await(ctx, 4, func() ([]delivery, error) {
		rows, _ := s.pool.Query(ctx, `
			SELECT event_name, event_id, correlation_id FROM archive_example_partner.received WHERE archive = $1 ORDER BY id`, archive)
		return pgx.CollectRows(rows, pgx.RowToStructByPos[delivery])
	})
	if err != nil {
		return err
	}
	fmt.Println("\nThe partner's webhook received:")
	for _, d := range deliveries {
		fmt.Printf("  %-22s %s %s\n", d.Name, d.ID, d.CorrelationID)
	}
	return nil
}

// await repeats list until it has n entries.
func await[T any](ctx context.Context, n int, list func() ([]T, error)) ([]T, error) {
	for {
		if entries, err := list(); err != nil || len(entries) >= n {
			return entries, err
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
