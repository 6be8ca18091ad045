package consume

import (
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/consume/dispatch"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/schema"
)

// sharedLimits are those of inbox.Shared that the process's running consumers have. Their rates
// and outages are in Postgres; only their concurrency is kept here.
var sharedLimits = struct {
	mu    sync.Mutex
	inUse map[sharedName]*sharedLimit
}{inUse: map[sharedName]*sharedLimit{}}

// sharedName is a name within a schema.
type sharedName struct {
	host, database string
	port           uint16
	schema         schema.Name
	name           string
}

type sharedLimit struct {
	handler.Limits
	slots *dispatch.Slots // nil if it has no Concurrency
	users int
}

// joinShared returns the slots that a handler shares, or nil. The caller calls leave when it stops.
func joinShared(pool *pgxpool.Pool, in schema.Name, limits handler.Limits) (_ *dispatch.Slots, leave func(), err error) {
	if !limits.Rate.Shared {
		return nil, func() {}, nil
	}
	server := pool.Config().ConnConfig
	name := sharedName{host: server.Host, port: server.Port, database: server.Database, schema: in, name: limits.Rate.Name}
	sharedLimits.mu.Lock()
	defer sharedLimits.mu.Unlock()
	shared := sharedLimits.inUse[name]
	if shared == nil {
		shared = &sharedLimit{Limits: limits}
		if limits.SharedConcurrency > 0 {
			shared.slots = dispatch.Limit(limits.SharedConcurrency)
		}
	}
	if err := sameDefinition(shared.Limits, limits); err != nil {
		return nil, nil, err
	}
	shared.users++
	sharedLimits.inUse[name] = shared
	return shared.slots, func() {
		sharedLimits.mu.Lock()
		defer sharedLimits.mu.Unlock()
		shared.users--
		if shared.users == 0 {
			delete(sharedLimits.inUse, name)
		}
	}, nil
}

// sameDefinition returns an error if two handlers share a name, and mean different limits by it.
func sameDefinition(a, b handler.Limits) error {
	sameName := a.Rate.Shared && a.Rate.Limit == b.Rate.Limit
	if !sameName || a.Rate == b.Rate && a.SharedConcurrency == b.SharedConcurrency {
		return nil
	}
	return fmt.Errorf("Shared(%q) has two definitions in this process, with %s and with %s: make the option once, and give it to each handler",
		a.Rate.Name, describeShared(a), describeShared(b))
}

func describeShared(l handler.Limits) string {
	rate, concurrency := "no RateLimit", "no Concurrency"
	if l.Rate.Calls > 0 {
		rate = fmt.Sprintf("RateLimit(%d, %s)", l.Rate.Calls, l.Rate.Per)
	}
	if l.SharedConcurrency > 0 {
		concurrency = fmt.Sprintf("Concurrency(%d)", l.SharedConcurrency)
	}
	return rate + " and " + concurrency
}
