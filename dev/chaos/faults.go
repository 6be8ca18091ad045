package chaos

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
)

// A track's faults come one after another, since they need the same processes.
// Those of different tracks overlap.
type track int

const (
	brokers track = iota
	database
	producers
	consumers
	network
	operator
	provider
	killers
	tracks
)

type fault struct {
	name        string
	track       track
	lasts       time.Duration // roughly, on an idle machine
	full, short int           // how many each profile has
	// inflict returns once the fault has happened and whatever it stopped runs again.
	inflict func(turn, context.Context) error
}

const (
	pastRelayLease = 8 * time.Second
	// pastJobLease is also past the groups' session.
	pastJobLease = 21 * time.Second
)

var faults = []fault{
	{"kill -9 of the active relay", producers, 5 * time.Second, 16, 1, turn.killRelay},
	{"active relay frozen past its lease", producers, 12 * time.Second, 6, 1, turn.freezeRelay},
	{"a producer joins and leaves", producers, 3 * time.Second, 10, 1, turn.visitProducers},
	{"active relay leaves and rejoins", producers, time.Second, 12, 1, turn.restartRelay},
	{"a producer of the released commit relays", producers, 10 * time.Second, 4, 1, turn.rollBackProducer},

	{"kill -9 of a consumer", consumers, 2 * time.Second, 12, 1, turn.killConsumer},
	{"consumer frozen past its session and its jobs' leases", consumers, 27 * time.Second, 3, 1, turn.freezeConsumer},
	{"a consumer joins and leaves", consumers, 4 * time.Second, 8, 1, turn.visitConsumers},
	{"rolling deploy that adds handlers", consumers, 12 * time.Second, bank.LastRelease, 1, turn.deploy},
	{"offsets rewound", consumers, 8 * time.Second, 3, 1, turn.rewind},
	{"a consumer of the released commit joins in", consumers, 14 * time.Second, 5, 1, turn.rollBackConsumer},

	{"kill -9 of a partition's leader", brokers, 15 * time.Second, 3, 1, turn.killLeader},
	{"kill -9 of a group's coordinator", brokers, 15 * time.Second, 2, 1, turn.killCoordinator},
	{"kill -9 of all brokers", brokers, 25 * time.Second, 1, 1, turn.killAllBrokers},

	{"Postgres stopped in immediate mode", database, 6 * time.Second, 4, 1, turn.crashPostgres},
	{"failover to a synchronous standby", database, 16 * time.Second, 3, 1, turn.failOver},

	{"connections to Postgres cut", network, 0, 16, 2, turn.cutPostgres},
	{"producer cut between COMMIT and its reply", network, time.Second, 14, 1, turn.cutProducerCommit},
	{"consumer cut between COMMIT and its reply", network, time.Second, 20, 2, turn.cutConsumerCommit},
	{"connections to a broker cut", network, 0, 14, 1, turn.cutBroker},
	{"connections to Postgres go silent", network, 9 * time.Second, 6, 1, turn.silencePostgres},
	{"connections to a broker go silent", network, 9 * time.Second, 4, 1, turn.silenceBroker},
	{"consumer kept from Postgres past its jobs' leases", network, 27 * time.Second, 3, 1, turn.isolateConsumer},

	{"dead letters replayed", operator, 6 * time.Second, 24, 2, turn.replayDead},
	{"a group paused", operator, 5 * time.Second, 3, 1, turn.pauseGroup},
	{"an event type paused", operator, 5 * time.Second, 8, 1, turn.pauseType},

	{"the provider is down", provider, 10 * time.Second, 8, 1, turn.stopProvider},

	{"two events kill their processes", killers, 80 * time.Second, 2, 1, turn.plantLethal},
}

// turn is one fault's view of the world, with its own share of the seed.
type turn struct {
	*world
	*rand.Rand
}

func (t turn) pick(f fleet) *replica { return f[t.IntN(2)] }

func (t turn) anyReplica() *replica { return t.pick([]fleet{t.producers, t.consumers}[t.IntN(2)]) }

func (t turn) linger(ctx context.Context, least, most time.Duration) {
	bank.Sleep(ctx, least+time.Duration(t.Int64N(int64(most-least))))
}
