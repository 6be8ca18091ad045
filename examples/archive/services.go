package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/outbox"
)

// schema holds eventkit's tables for all the services, and their own.
const schema = "archive_example"

const tables = `CREATE TABLE IF NOT EXISTS archive_example.states (service text, archive text, state text, PRIMARY KEY (service, archive))`

// quickRetry gives up within a second, so that the example need not wait minutes.
var quickRetry = dlq.Retry{Attempts: 3, Initial: 100 * time.Millisecond}

// authorityConfigured is the evidence service's configuration, which begins wrong.
var authorityConfigured atomic.Bool

// open opens one of the archive's services. Each would be a program of its own.
func open(ctx context.Context, name string) (*eventkit.Service, error) {
	return eventkit.Open(ctx, eventkit.Config{
		Service: name,
		Topics:  ltans.Catalog.Topics(),
		Outbox:  outbox.Config{Schema: schema},
		Inbox:   inbox.Config{Schema: schema, Retry: quickRetry},
	})
}

func registerHandlers(all map[string]*eventkit.Service) {
	answer(all["archive"], func(p ltans.ArchiveRequested) (ltans.ArchiveAccepted, error) {
		return ltans.ArchiveAccepted{Aggregate: p.Aggregate, State: "ACCEPTED"}, nil
	})
	answer(all["evidence"], func(p ltans.ArchiveAccepted) (ltans.EvidenceGenerated, error) {
		if !authorityConfigured.Load() {
			return ltans.EvidenceGenerated{}, errors.New("no time-stamping authority is configured")
		}
		return ltans.EvidenceGenerated{Aggregate: p.Aggregate, State: "EVIDENCE_READY", Reference: "evidence:" + p.Aggregate + ":1"}, nil
	})
	answer(all["verification"], func(p ltans.EvidenceGenerated) (ltans.VerificationCompleted, error) {
		return ltans.VerificationCompleted{Aggregate: p.Aggregate, State: "VERIFIED", Reference: p.Reference}, nil
	})
	// Years would pass before a real renewal is due.
	answer(all["renewal"], func(p ltans.VerificationCompleted) (ltans.RenewalDue, error) {
		return ltans.RenewalDue{Aggregate: p.Aggregate, State: "RENEWAL_DUE", Reference: p.Reference}, nil
	})
	answer(all["renewal"], func(p ltans.RenewalDue) (ltans.RenewalCompleted, error) {
		return ltans.RenewalCompleted{Aggregate: p.Aggregate, State: "RENEWED", Reference: "evidence:" + p.Aggregate + ":2"}, nil
	})
}

// answer makes s follow each In with an Out. The claim of the one, the service's own
// write and the other commit together, and Out keeps In's correlation id.
func answer[In, Out event.Payload](s *eventkit.Service, work func(In) (Out, error)) {
	inbox.Handle(s.Consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[In]) error {
		out, err := work(e.Payload)
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `
			INSERT INTO archive_example.states VALUES ($1, $2, $3)
			ON CONFLICT (service, archive) DO UPDATE SET state = excluded.state`, s.Consumer.Service(), e.AggregateID, out.Spec().Type)
		if err != nil {
			return err
		}
		return s.Outbox.Add(ctx, tx, event.New(out))
	})
}
