// This is a replica that is built against the released commit. With the arguments URL, it
// migrates. With URL, BROKERS, GROUP, ODD and EVEN, it relays and consumes, and adds steps
// to its accounts while the table writing wants them. Any error ends it.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/outbox"
)

type (
	step struct {
		Account string `json:"account"`
		N       int    `json:"n"`
		Secret  string `json:"secret"`
	}
	odd  step
	even step
)

func (odd) Spec() event.Spec       { return event.Spec{Type: os.Args[4], Publisher: "bank"} }
func (even) Spec() event.Spec      { return event.Spec{Type: os.Args[5], Publisher: "bank"} }
func (p odd) AggregateID() string  { return p.Account }
func (p even) AggregateID() string { return p.Account }

func newStep(account string, n int) event.Any {
	if n%2 == 1 {
		return event.New(odd{Account: account, N: n})
	}
	return event.New(even{Account: account, N: n})
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Args[1])
	check(err)
	box, err := outbox.New(pool, outbox.Config{Service: "bank"})
	check(err)
	check(box.Migrate(ctx))
	if len(os.Args) == 2 {
		return
	}
	broker, err := kafka.Connect(ctx, kafka.Config{Brokers: strings.Split(os.Args[2], ",")})
	check(err)
	consumer, err := inbox.New(pool, inbox.Config{Service: "ledger", Group: os.Args[3], Retry: dlq.Retry{Initial: 20 * time.Millisecond}})
	check(err)
	inbox.Handle(consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[odd]) error {
		return apply(ctx, tx, e.ID, step(e.Payload))
	})
	inbox.Handle(consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[even]) error {
		return apply(ctx, tx, e.ID, step(e.Payload))
	})
	go func() { check(box.Relay(ctx, broker)) }()
	go func() { check(consumer.Run(ctx, broker)) }()

	for n := 1; ; n++ {
		time.Sleep(30 * time.Millisecond)
		check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			tag, err := tx.Exec(ctx, `UPDATE writing SET last = $1 WHERE wanted`, n)
			if err != nil || tag.RowsAffected() == 0 {
				return err
			}
			// One event and several take different statements.
			return errors.Join(box.Add(ctx, tx, newStep("old0", n)), box.Add(ctx, tx, newStep("old1", n), newStep("old2", n)))
		}))
	}
}

var tried sync.Map

// apply fails at its first try of every fifth step, so that events are parked and woken too.
func apply(ctx context.Context, tx pgx.Tx, id string, p step) error {
	if _, again := tried.LoadOrStore(id, true); !again && p.N%5 == 0 {
		return errors.New("not yet")
	}
	_, err := tx.Exec(ctx, `INSERT INTO effects (group_name, account, n, event_id) VALUES ($1, $2, $3, $4)`, os.Args[3], p.Account, p.N, id)
	return err
}
