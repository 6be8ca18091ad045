package bank

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
)

const promise = `INSERT INTO facts (token, aggregate, seq, poison, due, topic, mailed) VALUES ($1, $2, 0, false, $3, $4, $5)`

// remind schedules an entry twice a second until ctx ends, and tries to cancel every other
// one at about the time when it falls due. The facts table alone says what came of that.
func (t *Teller) remind(ctx context.Context, random *rand.Rand) {
	const pause = 500 * time.Millisecond
	for cancel := false; ctx.Err() == nil; cancel = !cancel {
		o := t.orders(ctx)
		if o.rate == 0 || o.calm {
			Sleep(ctx, pause)
			continue
		}
		e := Entry{Token: newToken(), Account: fmt.Sprint("account-", random.IntN(busyAccounts))}
		k := drawKind(random, o.release)
		key, due := fmt.Sprint(e.Token), time.Now().Add(time.Duration(random.Int64N(int64(2*pause))))
		_ = t.transact(ctx, func(ctx context.Context, tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, promise, e.Token, e.Account, due.Truncate(time.Millisecond), k.Topic, k.mailed); err != nil {
				return err
			}
			return t.outbox.Schedule(ctx, tx, key, due, k.event(e))
		})
		if Sleep(ctx, pause); !cancel {
			continue
		}
		_ = t.transact(ctx, func(ctx context.Context, tx pgx.Tx) error {
			cancelled, err := t.outbox.Unschedule(ctx, tx, key)
			if cancelled {
				_, err = tx.Exec(ctx, "UPDATE facts SET cancelled = true WHERE token = $1 AND seq = 0", e.Token)
			}
			return err
		})
	}
}
