package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/webhook"
)

const partnerTables = `CREATE TABLE IF NOT EXISTS archive_example_partner.received (
	id bigserial, archive text, event_name text, event_id text, correlation_id text)`

func newSecret() string {
	return "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text()))
}

// startPartner runs another company's system, which has Postgres and no Kafka, and
// returns the URL of its webhook.
func startPartner(ctx context.Context, group *errgroup.Group, pool *pgxpool.Pool, secret string) (url string, err error) {
	consumer, err := inbox.New(pool, inbox.Config{Service: "partner", Schema: "archive_example_partner"})
	if err != nil {
		return "", err
	}
	if err := consumer.Migrate(ctx); err != nil {
		return "", err
	}
	if _, err := pool.Exec(ctx, partnerTables); err != nil {
		return "", err
	}
	inbox.Handle(consumer, record[ltans.ArchiveAccepted])
	inbox.Handle(consumer, record[ltans.EvidenceGenerated])
	inbox.Handle(consumer, record[ltans.VerificationCompleted])
	inbox.Handle(consumer, record[ltans.RenewalCompleted])
	receiver, err := webhook.NewReceiver(consumer, webhook.ReceiverConfig{Secrets: []string{secret}})
	if err != nil {
		return "", err
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: receiver, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	group.Go(func() error { return consumer.Run(ctx, nil) })
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return "http://" + listener.Addr().String(), nil
}

func record[T event.Payload](ctx context.Context, tx pgx.Tx, e event.Event[T]) error {
	_, err := tx.Exec(ctx, `INSERT INTO archive_example_partner.received (archive, event_name, event_id, correlation_id) VALUES ($1, $2, $3, $4)`,
		e.AggregateID, e.Type, e.ID, e.CorrelationID)
	return err
}

// forward is our side of the webhook. It has a group of its own, so the partner's outage holds nothing else back.
func forward(archive *eventkit.Service, url, secret string) error {
	endpoint := webhook.Endpoint{URL: url, Secrets: []string{secret}, AllowPrivate: true} // this partner is on loopback
	return webhook.Forward(archive.Group("archive-partner-webhook"), endpoint,
		ltans.ArchiveAccepted{}, ltans.EvidenceGenerated{}, ltans.VerificationCompleted{}, ltans.RenewalCompleted{})
}
