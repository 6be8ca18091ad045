package bank

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dev/chaos/check"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/outbox"
)

// ProducerTables sets up the producer's database. The row in orders tells each
// replica how many events to add a second, and of which release.
const ProducerTables = check.ProducerTables + `
	CREATE TABLE accounts (name text PRIMARY KEY, entries bigint NOT NULL) WITH (fillfactor = 50);
	CREATE TABLE orders AS SELECT 0 AS rate, 0 AS release;`

const book = `
	WITH account AS (
		INSERT INTO accounts AS a VALUES ($2, 1) ON CONFLICT (name) DO UPDATE SET entries = a.entries + 1 RETURNING entries)
	INSERT INTO facts SELECT $1, $2, entries, $3 FROM account`

const (
	writers      = 3
	accounts     = 2000
	busyAccounts = 20 // get a fifth of the entries
	maxEntries   = 9  // in a transaction
	flawedOneIn  = 100
	poisonOneIn  = 1000
	undoneOneIn  = 30
)

var errUndone = errors.New("rolled back on purpose")

// Teller commits entries with their events.
type Teller struct {
	pool   *pgxpool.Pool
	outbox *outbox.Outbox
}

// NewTeller returns a teller on the producer's database.
func NewTeller(pool *pgxpool.Pool) (*Teller, error) {
	box, err := outbox.New(pool, outbox.Config{Service: Service})
	return &Teller{pool: pool, outbox: box}, err
}

// Probe commits a healthy entry to each of n new accounts, spread over the first
// release's types, and returns those accounts.
func (t *Teller) Probe(ctx context.Context, n int) ([]string, error) {
	entries, events, names := make([]Entry, n), make([]event.Any, n), make([]string, n)
	for i := range n {
		names[i] = fmt.Sprint("probe-", newToken())
		entries[i] = Entry{Token: newToken(), Account: names[i]}
		events[i] = kinds[i%Types(0)].event(entries[i])
	}
	return names, t.commit(ctx, entries, events, nil)
}

// Poison commits a poisoned entry to a busy account.
func (t *Teller) Poison(ctx context.Context) error {
	e := Entry{Token: newToken(), Account: fmt.Sprint("account-", rand.N(busyAccounts)), Poison: true}
	return t.commit(ctx, []Entry{e}, []event.Any{kinds[0].event(e)}, nil)
}

// newToken is not drawn from the seed: replicas must never repeat each other's.
func newToken() int64 { return 1 + rand.Int64N(1<<62) }

// commit writes the facts and their events, and then ends the transaction with outcome.
func (t *Teller) commit(ctx context.Context, entries []Entry, events []event.Any, outcome error) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	// The limit frees a frozen replica's accounts. It is local, so it does not help the relay.
	begin := pgx.TxOptions{BeginQuery: "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '3s'"}
	return pgx.BeginTxFunc(ctx, t.pool, begin, func(tx pgx.Tx) error {
		var batch pgx.Batch
		for _, e := range entries {
			batch.Queue(book, e.Token, e.Account, e.Poison)
		}
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		return cmp.Or(t.outbox.Add(ctx, tx, events...), outcome)
	})
}

type orders struct{ rate, release int }

// work commits random transactions at the ordered rate until ctx ends. It ignores
// their errors: the facts table alone says which of them happened.
func (t *Teller) work(ctx context.Context, seed uint64) {
	var running sync.WaitGroup
	defer running.Wait()
	for writer := range uint64(writers) {
		running.Go(func() {
			random := rand.New(rand.NewPCG(seed, writer))
			for ctx.Err() == nil {
				const round = 500 * time.Millisecond
				start, o := time.Now(), t.orders(ctx)
				for added, quota := 0, o.rate/writers/2; added < quota && ctx.Err() == nil; {
					added += t.commitRandom(ctx, random, o)
					Sleep(ctx, time.Until(start.Add(round*time.Duration(added)/time.Duration(quota))))
				}
				Sleep(ctx, time.Until(start.Add(round)))
			}
		})
	}
}

// orders are zero while the database does not answer.
func (t *Teller) orders(ctx context.Context) (o orders) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_ = t.pool.QueryRow(ctx, "SELECT rate, release FROM orders").Scan(&o.rate, &o.release)
	return o
}

func (t *Teller) commitRandom(ctx context.Context, random *rand.Rand, o orders) int {
	entries := make([]Entry, 1+random.IntN(maxEntries))
	for i := range entries {
		e := Entry{Token: newToken(), Account: fmt.Sprint("account-", random.IntN(accounts))}
		switch roll := random.IntN(10); {
		case roll < 2:
			e.Account = fmt.Sprint("account-", random.IntN(busyAccounts))
		case roll < 4 && i > 0: // neighbours on different topics race each other
			e.Account = entries[i-1].Account
		}
		if random.IntN(flawedOneIn) == 0 {
			e.Flaw = 1 + random.IntN(len(flaws))
		} else {
			e.Poison = random.IntN(poisonOneIn) == 0
		}
		entries[i] = e
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Account, b.Account) }) // against deadlocks
	events := make([]event.Any, len(entries))
	for i, e := range entries {
		events[i] = kinds[random.IntN(Types(o.release))].event(e)
	}
	var outcome error
	if random.IntN(undoneOneIn) == 0 {
		outcome = errUndone
	}
	_ = t.commit(ctx, entries, events, outcome)
	return len(entries)
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
