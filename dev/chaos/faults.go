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
	producerDatabase
	consumerDatabase
	producers
	consumers
	network
	routes
	pools
	reports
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
	longSnapshot = time.Minute
)

var faults = []fault{
	{"kill -9 of the active relay", producers, 5 * time.Second, 16, 1, turn.killRelay},
	{"active relay frozen past its lease", producers, 12 * time.Second, 6, 1, turn.freezeRelay},
	{"a producer joins and leaves", producers, 3 * time.Second, 10, 1, ofProducers(turn.visit)},
	{"active relay leaves and rejoins", producers, time.Second, 12, 1, turn.restartRelay},

	{"kill -9 of a consumer", consumers, 2 * time.Second, 12, 1, turn.killConsumer},
	{"consumer frozen past its session and its jobs' leases", consumers, 27 * time.Second, 3, 1, turn.freezeConsumer},
	{"a consumer joins and leaves", consumers, 4 * time.Second, 8, 1, ofConsumers(turn.visit)},
	{"rolling deploy that adds handlers", consumers, 12 * time.Second, bank.LastRelease, 1, turn.deploy},
	{"offsets rewound", consumers, 8 * time.Second, 3, 1, turn.rewind},
	{"offsets deleted", consumers, 6 * time.Second, 3, 1, turn.deleteOffsets},

	{"kill -9 of a partition's leader", brokers, 15 * time.Second, 3, 1, turn.killLeader},
	{"kill -9 of a group's coordinator", brokers, 15 * time.Second, 2, 1, turn.killCoordinator},
	{"kill -9 of all brokers", brokers, 25 * time.Second, 1, 1, turn.killAllBrokers},

	{"producers' Postgres stopped in immediate mode", producerDatabase, 6 * time.Second, 3, 1, ofProducers(turn.crashPostgres)},
	{"producers' failover to a synchronous standby", producerDatabase, 14 * time.Second, 2, 1, ofProducers(turn.failOver)},

	{"consumers' Postgres stopped in immediate mode", consumerDatabase, 6 * time.Second, 4, 1, ofConsumers(turn.crashPostgres)},
	{"consumers' failover to a synchronous standby", consumerDatabase, 14 * time.Second, 2, 1, ofConsumers(turn.failOver)},
	{"consumers' failover to an asynchronous standby", consumerDatabase, 12 * time.Second, 4, 1, turn.failOverBehind},
	{"consumers' database restored from a dump", consumerDatabase, 10 * time.Second, 3, 1, turn.restore},

	{"connections to Postgres cut", network, 0, 16, 2, turn.cutPostgres},
	{"producer cut between COMMIT and its reply", network, time.Second, 14, 1, ofProducers(turn.cutAfterCommit)},
	{"consumer cut between COMMIT and its reply", network, time.Second, 20, 2, ofConsumers(turn.cutAfterCommit)},
	{"connections to a broker cut", network, 0, 14, 1, turn.cutBroker},
	{"connections to Postgres go silent", network, 9 * time.Second, 6, 1, turn.silencePostgres},
	{"connections to a broker go silent", network, 9 * time.Second, 4, 1, turn.silenceBroker},
	{"consumer kept from Postgres past its jobs' leases", network, 27 * time.Second, 3, 1, turn.keepConsumerFromPostgres},
	{"active relay kept from Postgres past its lease", network, 10 * time.Second, 4, 1, turn.keepRelayFromPostgres},

	{"consumer kept from Kafka past its session", routes, 10 * time.Second, 5, 1, turn.keepConsumerFromKafka},
	{"active relay kept from Kafka", routes, 10 * time.Second, 5, 1, turn.keepRelayFromKafka},

	{"consumer's pool kept busy past its jobs' leases", pools, 27 * time.Second, 3, 1, turn.busyConsumerPool},
	{"active relay's pool kept busy past its lease", pools, 10 * time.Second, 4, 1, turn.busyRelayPool},

	{"snapshots held open", reports, longSnapshot, 5, 1, turn.holdSnapshots},

	{"dead letters replayed", operator, 6 * time.Second, 24, 2, turn.replayDead},
	{"a group paused", operator, 5 * time.Second, 3, 1, turn.pauseGroup},
	{"an event type paused", operator, 5 * time.Second, 8, 1, turn.pauseType},

	{"the provider is down", provider, 10 * time.Second, 8, 1, turn.stopProvider},
	{"a burst of calls meets a shared rate", provider, 10 * time.Second, 8, 1, turn.burst},

	// Each takes five leases, and only those count during which Postgres stays up.
	{"a transaction's event kills its process", killers, 80 * time.Second, 2, 1, lethal(bank.SQL)},
	{"a job's event kills its process", killers, 150 * time.Second, 2, 0, lethal(bank.Job)},
}

// turn is one fault's view of the world, with its own share of the seed.
type turn struct {
	*world
	*rand.Rand
}

func ofProducers(inflict func(turn, context.Context, *fleet) error) func(turn, context.Context) error {
	return func(t turn, ctx context.Context) error { return inflict(t, ctx, t.producers) }
}

func ofConsumers(inflict func(turn, context.Context, *fleet) error) func(turn, context.Context) error {
	return func(t turn, ctx context.Context) error { return inflict(t, ctx, t.consumers) }
}

func (t turn) pick(f *fleet) *replica { return f.regulars()[t.IntN(2)] }

func (t turn) anyReplica() *replica { return t.pick(t.fleets()[t.IntN(2)]) }

func (t turn) anyGroup() string { return bank.Groups[t.IntN(len(bank.Groups))] }

func (t turn) linger(ctx context.Context, least, most time.Duration) {
	bank.Sleep(ctx, least+time.Duration(t.Int64N(int64(most-least))))
}
