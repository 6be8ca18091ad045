package chaos

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
)

// A lane's faults come one after another, since they need the same processes.
// Those of different lanes overlap.
type lane int

const (
	brokers lane = iota
	database
	producers
	consumers
	network
	operator
	lanes
)

type fault struct {
	name        string
	lane        lane
	slow        bool // it takes several seconds or more
	full, short int  // how many each profile has
	// inflict returns once the fault has happened and whatever it stopped runs again.
	inflict func(turn, context.Context) error
}

const (
	pastLease   = 8 * time.Second
	pastSession = bank.Session + 3*time.Second
)

var faults = []fault{
	{"kill -9 of the active relay", producers, false, 10, 2, turn.killRelay},
	{"active relay paused past its lease", producers, true, 5, 1, turn.pauseRelay},
	{"a producer joins and leaves", producers, false, 6, 1, turn.visitProducers},
	{"active relay leaves and rejoins", producers, false, 5, 1, turn.restartRelay},

	{"kill -9 of a consumer", consumers, false, 8, 2, turn.killConsumer},
	{"consumer paused past its session", consumers, true, 4, 1, turn.pauseConsumer},
	{"a consumer joins and leaves", consumers, false, 4, 1, turn.visitConsumers},
	{"rolling deploy that adds handlers", consumers, true, 2, 1, turn.deploy},
	{"offsets rewound", consumers, true, 3, 1, turn.rewind},

	{"kill -9 of a broker", brokers, true, 1, 0, turn.killAnyBroker},
	{"kill -9 of a partition's leader", brokers, true, 2, 0, turn.killLeader},
	{"kill -9 of a group's coordinator", brokers, true, 2, 1, turn.killCoordinator},
	{"kill -9 of all brokers", brokers, true, 1, 1, turn.killAllBrokers},

	{"Postgres stopped in immediate mode", database, true, 4, 1, turn.crashPostgres},

	{"connections to Postgres cut", network, false, 10, 2, turn.cutPostgres},
	{"producer cut between COMMIT and its reply", network, false, 8, 2, turn.cutProducerCommit},
	{"consumer cut between COMMIT and its reply", network, false, 12, 2, turn.cutConsumerCommit},
	{"connections to a broker cut", network, false, 8, 2, turn.cutBroker},
	{"connections to Postgres go silent", network, true, 5, 1, turn.silencePostgres},
	{"connections to a broker go silent", network, true, 3, 1, turn.silenceBroker},

	{"dead letters replayed", operator, false, 12, 3, turn.replayDead},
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
