package consume

import (
	"fmt"
	"sync"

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

// sharedSlots has the slots of each line that shares a Concurrency.
type sharedSlots map[*line]*dispatch.Slots

// joinShared finds the lines' shared limits, or makes them. The caller calls leave when it stops, also after an error.
func (e *Engine) joinShared(lines []*line) (_ sharedSlots, leave func(), err error) {
	server := e.pool.Config().ConnConfig
	var joined []sharedName
	leave = func() { leaveShared(joined) }
	slots := sharedSlots{}
	sharedLimits.mu.Lock()
	defer sharedLimits.mu.Unlock()
	for _, l := range lines {
		limits := l.handler.Limits
		if !limits.Rate.Shared {
			continue
		}
		name := sharedName{host: server.Host, port: server.Port, database: server.Database, schema: e.config.Schema, name: limits.Rate.Name}
		shared := sharedLimits.inUse[name]
		if shared == nil {
			shared = newSharedLimit(limits)
		}
		if err := sameDefinition(shared.Limits, limits); err != nil {
			return nil, leave, fmt.Errorf("%s: %w", l.handler, err)
		}
		shared.users++
		sharedLimits.inUse[name] = shared
		joined = append(joined, name)
		slots[l] = shared.slots
	}
	return slots, leave, nil
}

func newSharedLimit(limits handler.Limits) *sharedLimit {
	shared := &sharedLimit{Limits: limits}
	if limits.SharedConcurrency > 0 {
		shared.slots = dispatch.Limit(limits.SharedConcurrency)
	}
	return shared
}

func leaveShared(names []sharedName) {
	sharedLimits.mu.Lock()
	defer sharedLimits.mu.Unlock()
	for _, name := range names {
		shared := sharedLimits.inUse[name]
		shared.users--
		if shared.users == 0 {
			delete(sharedLimits.inUse, name)
		}
	}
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
