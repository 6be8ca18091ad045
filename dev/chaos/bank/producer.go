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
// replica how many events to add a second, of which release, and whether they are calm.
const ProducerTables = check.ProducerTables + `
	CREATE TABLE accounts (name text PRIMARY KEY, entries bigint NOT NULL) WITH (fillfactor = 50);
	CREATE TABLE orders AS SELECT 0 AS rate, 0 AS release, true AS calm;
	CREATE INDEX scheduled ON facts (token) WHERE seq = 0;` + recordTicks

const book = `
	WITH account AS (
		INSERT INTO accounts AS a VALUES ($2, 1) ON CONFLICT (name) DO UPDATE SET entries = a.entries + 1 RETURNING entries)
	INSERT INTO facts (token, aggregate, seq, poison, topic, mailed, origin) SELECT $1, $2, entries, $3, $4, $5, $6 FROM account`

const addEvent = `SELECT eventkit.add_event($1, $2, $3, $4, topic => $5)`

const (
	writers        = 3
	accounts       = 1000 // of each event type
	sharedAccounts = 400  // that all types share
	busyAccounts   = 20   // among the shared ones
	maxEntries     = 9    // in a transaction
	flawedOneIn    = 500
	poisonOneIn    = 5000
	undoneOneIn    = 30
	inSQLOneIn     = 8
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

// booking is an entry, with the type of its event.
type booking struct {
	Entry
	kind kind
}

// Probe commits a healthy entry to each of n new accounts, spread over three topics,
// and returns those accounts.
func (t *Teller) Probe(ctx context.Context, n int) ([]string, error) {
	spread := []kind{kinds[Plain], kinds[Coalesced], kinds[Limited+1]}
	bookings, names := make([]booking, n), make([]string, n)
	for i := range n {
		names[i] = fmt.Sprint("probe-", newToken())
		bookings[i] = booking{Entry{Token: newToken(), Account: names[i]}, spread[i%len(spread)]}
	}
	return names, t.commit(ctx, bookings, check.FromGo, nil)
}

// Plant commits n entries like the model for a handler of the style, and returns their
// tokens. Each opens a new account, so nothing holds it back, and has a healthy successor.
func (t *Teller) Plant(ctx context.Context, n int, style Style, model Entry) (tokens []int64, err error) {
	var bookings []booking
	for range n {
		model.Token = newToken()
		model.Account = fmt.Sprint("planted-", model.Token)
		next := Entry{Token: newToken(), Account: model.Account, Calm: model.Calm}
		bookings = append(bookings, booking{model, kinds[style]}, booking{next, kinds[Coalesced]})
		tokens = append(tokens, model.Token)
	}
	return tokens, t.commit(ctx, bookings, check.FromGo, nil)
}

// newToken is not drawn from the seed: replicas must never repeat each other's.
func newToken() int64 { return 1 + rand.Int64N(1<<62) }

func (t *Teller) transact(ctx context.Context, do func(context.Context, pgx.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	// The limit frees a frozen replica's accounts. It is local, so it does not help the relay.
	begin := pgx.TxOptions{BeginQuery: "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '3s'"}
	return pgx.BeginTxFunc(ctx, t.pool, begin, func(tx pgx.Tx) error { return do(ctx, tx) })
}

// commit writes the facts and their events, and then ends the transaction with outcome.
func (t *Teller) commit(ctx context.Context, bookings []booking, origin check.Origin, outcome error) error {
	return t.transact(ctx, func(ctx context.Context, tx pgx.Tx) error {
		var (
			batch  pgx.Batch
			events []event.Any
		)
		for _, b := range bookings {
			batch.Queue(book, b.Token, b.Account, b.Poison, b.kind.Topic, b.kind.mailed, origin)
			if origin == check.FromSQL {
				batch.Queue(addEvent, Service, b.kind.Type, b.Account, b.Entry, b.kind.Topic)
			} else {
				events = append(events, b.kind.event(b.Entry))
			}
		}
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		return cmp.Or(t.outbox.Add(ctx, tx, events...), outcome)
	})
}

type orders struct {
	rate, release int
	calm          bool
}

// work commits random transactions at the ordered rate until ctx ends. It ignores
// their errors: the facts table alone says which of them happened.
func (t *Teller) work(ctx context.Context, seed uint64) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { t.remind(ctx, rand.New(rand.NewPCG(seed, writers))) })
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
	_ = t.pool.QueryRow(ctx, "SELECT rate, release, calm FROM orders").Scan(&o.rate, &o.release, &o.calm)
	return o
}

func (t *Teller) commitRandom(ctx context.Context, random *rand.Rand, o orders) int {
	draws := make([]booking, 1+random.IntN(maxEntries))
	for i := range draws {
		k := drawKind(random, o.release)
		e := Entry{Token: newToken(), Calm: o.calm}
		switch roll := random.IntN(100); {
		case roll < 3:
			e.Account = fmt.Sprint("account-", random.IntN(busyAccounts))
		case roll < 60:
			e.Account = fmt.Sprint("account-", random.IntN(sharedAccounts))
		case roll < 68 && i > 0: // neighbours on different topics race each other
			e.Account = draws[i-1].Account
		default:
			e.Account = fmt.Sprint(k.Type, "-", random.IntN(accounts))
		}
		switch {
		case o.calm:
		case random.IntN(flawedOneIn) == 0:
			e.Flaw = 1 + random.IntN(len(flaws))
		default:
			e.Poison = random.IntN(poisonOneIn) == 0
		}
		draws[i] = booking{e, k}
	}
	slices.SortFunc(draws, func(a, b booking) int { return cmp.Compare(a.Account, b.Account) }) // against deadlocks
	origin := check.FromGo
	if random.IntN(inSQLOneIn) == 0 {
		origin = check.FromSQL
	}
	var outcome error
	if random.IntN(undoneOneIn) == 0 {
		outcome = errUndone
	}
	_ = t.commit(ctx, draws, origin, outcome)
	return len(draws)
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
