package outbox_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/outbox"
)

func quiet(c *outbox.Config) { c.Logger = slog.New(slog.DiscardHandler) }

// BenchmarkAdd compares a business transaction that calls Add with one that inserts a row.
func BenchmarkAdd(b *testing.B) {
	for _, name := range []string{"Add", "INSERT"} {
		b.Run(name, func(b *testing.B) {
			f, ctx := setup(b, quiet), b.Context()
			f.exec("CREATE TABLE orders (id bigserial PRIMARY KEY, n int); CREATE TABLE plain (id bigserial PRIMARY KEY, uuid text, payload bytea)")
			var counter atomic.Int64
			b.SetParallelism(4)
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					n := int(counter.Add(1))
					payload := placed{Order: string(rune(0x400 + n%1000)), N: n}
					if err := pgx.BeginFunc(ctx, f.pool, func(tx pgx.Tx) error {
						if _, err := tx.Exec(ctx, "INSERT INTO orders (n) VALUES ($1)", n); err != nil {
							return err
						}
						if name == "Add" {
							return f.Add(ctx, tx, event.New(payload))
						}
						data, _ := json.Marshal(payload)
						_, err := tx.Exec(ctx, "INSERT INTO plain (uuid, payload) VALUES ($1, $2)", envelope.NewID(), data)
						return err
					}); err != nil {
						b.Error(err)
					}
				}
			})
		})
	}
}

// sink acknowledges everything, and closes done when it has had left records.
type sink struct {
	*broker
	left atomic.Int64
	done chan struct{}
}

func (s *sink) PublishBatch(_ context.Context, _ []string, messages []*message.Message) []error {
	if s.left.Add(-int64(len(messages))) == 0 {
		close(s.done)
	}
	return make([]error, len(messages))
}

// BenchmarkRelay drains a backlog into a broker that costs nothing.
func BenchmarkRelay(b *testing.B) {
	for name, orders := range map[string]int{"1000 aggregates": 1000, "1 aggregate": 1} {
		b.Run(name, func(b *testing.B) {
			f := setup(b, quiet)
			for events := range slices.Chunk(series("a", orders, b.N/orders+1)[:b.N], 2000) {
				f.add(events...)
			}
			s := &sink{done: make(chan struct{})}
			s.left.Store(int64(b.N))
			b.ReportAllocs()
			b.ResetTimer()
			stop := relay(b, f.Outbox, s)
			<-s.done
			stop()
		})
	}
}
