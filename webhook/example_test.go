package webhook_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/webhook"
)

func ExampleForward() {
	pool, err := pgxpool.New(context.Background(), os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	consumer, err := inbox.New(pool, inbox.Config{Service: "archive", Group: "archive.partner"})
	if err != nil {
		log.Fatal(err)
	}

	partner := webhook.Endpoint{URL: "https://partner.example.com/hooks", Secrets: []string{secret}}
	if err := webhook.Forward(consumer, partner, ltans.ArchiveAccepted{}, ltans.EvidenceGenerated{}); err != nil {
		log.Fatal(err)
	}
	// consumer.Run(ctx, broker) now delivers these:
	for _, spec := range consumer.Handled() {
		fmt.Println(spec.Type)
	}
	// Output:
	// ArchiveAccepted
	// EvidenceGenerated
}

func ExampleNewReceiver() {
	pool, err := pgxpool.New(context.Background(), os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	consumer, err := inbox.New(pool, inbox.Config{Service: "partner"})
	if err != nil {
		log.Fatal(err)
	}
	inbox.Handle(consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[ltans.ArchiveAccepted]) error {
		_, err := tx.Exec(ctx, `INSERT INTO archives (id) VALUES ($1)`, e.AggregateID)
		return err
	})

	receiver, err := webhook.NewReceiver(consumer, webhook.ReceiverConfig{Secrets: []string{secret}})
	if err != nil {
		log.Fatal(err)
	}
	// Mount it on a server, and call consumer.Run(ctx, nil) for the retries.
	answer := httptest.NewRecorder()
	receiver.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, "/hooks", strings.NewReader(`{"unsigned": true}`)))
	fmt.Print(answer.Code, " ", answer.Body)
	// Output: 400 headers webhook-id, webhook-timestamp and webhook-signature are required
}
