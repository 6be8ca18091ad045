package main

import (
	"slices"

	"github.com/kazmaps/eventkit/dev/bench/report"
)

const (
	// sameCost is the factor by which an event's cost may grow at ten times the size.
	sameCost = 1.5

	manyParked = 100_000
	// drained is how many of them are timed.
	drained = 4_000
	// aged is how many events a consumer has handled since a snapshot was opened.
	aged = 200_000
)

func growthSuite() suite { return slices.Concat(tenfoldHeats(), snapshotHeats(), stuckHeats()) }

func snapshotHeats() suite {
	beside := func(name, work string, control snapshotRun) heat {
		run := control
		run.aged = aged
		ours, normal := contender{name, run.run}, contender{name + "-none", control.run}
		return rows(
			row{name, work + " after 200,000 events with an old snapshot open, against normal", report.Rate, ours, normal, atLeast(0.7)},
			row{name + "-idle", "What that consumer costs Postgres while it is idle", report.IdleCPU, ours, normal, atMost(2)})
	}
	return suite{
		beside("snapshot-handle", "`Handle`", snapshotRun{role: roleAppend, aggregates: aggregates, events: 5_000}),
		beside("snapshot-jobs", "Jobs", snapshotRun{role: roleJob, aggregates: aggregates, events: 12_000}),
		beside("snapshot-one", "`Handle` on one aggregate", snapshotRun{role: roleAppend, aggregates: 1, events: 2_000}),
	}
}

func stuckHeats() suite {
	const healthy = 6_000
	none := contender{"beside-none", besideNone(healthy).run}
	beside := func(r stuckRun) row {
		name := "beside-" + r.why
		return row{name, "`Handle` beside 100,000 " + r.why + " events, against none", report.Rate, contender{name, r.run}, none, atLeast(0.9)}
	}
	return suite{rows(beside(besideDead(healthy, manyParked)), beside(besidePaused(healthy, manyParked)), beside(besideBlocked(healthy, manyParked)))}
}

func tenfoldHeats() suite {
	tenfold := func(name, work string, size int, at func(size int) trial) heat {
		large, small := contender{name + "-large", at(size)}, contender{name + "-small", at(size / 10)}
		return rows(
			row{name, work, report.Rate, large, small, atLeast(1 / sameCost)},
			row{name + "-memory", "Its memory", report.PeakMemory, large, small, atMost(flat)})
	}
	adding := func(size int) trial { return addRun{events: 6_000, pending: size}.eventkit }
	claiming := func(size int) trial { return consumerRun{role: roleHandle, backlog: 6_000, claims: size}.run }
	pruning := func(name, work string, r pruneRun, writer contender) []row {
		pruner := contender{name, r.run}
		return []row{
			{name, work, report.Rate, pruner, writer, atLeast(1)},
			{name + "-longest", "Its longest statement", report.Longest, pruner, nobody, below(1000)},
		}
	}
	alone := func(name, work string, m report.Metric, run trial, target report.Target) heat {
		return rows(row{name, work, m, contender{name, run}, nobody, target})
	}
	add := contender{"add-large", adding(million)}
	return suite{
		tenfold("relay", "The relay with 1,000,000 pending rows against 100,000", million, func(size int) trial {
			return relayRun{backlog: size, until: 100_000}.eventkit
		}),
		rows(row{"snapshot-relay", "The relay after 500,000 events with an old snapshot open, against normal", report.Rate,
			contender{"snapshot-relay", relayRun{backlog: million, bloat: 500_000, until: 100_000}.eventkit},
			contender{"relay-large", relayRun{backlog: million, until: 100_000}.eventkit}, atLeast(0.7)}),
		tenfold("add", "`Add` with 1,000,000 pending rows against 100,000", million, adding),
		tenfold("claims", "`Handle` with 1,000,000 claims against 100,000", million, claiming),
		tenfold("park-spread", "Parking beside 100,000 spread out against 10,000", manyParked, func(size int) trial {
			return parkedRun{parked: size}.park
		}),
		tenfold("unpark-spread", "Draining 100,000 spread out against 10,000", manyParked, func(size int) trial {
			return parkedRun{parked: size, until: drained}.drain
		}),
		tenfold("park-chain", "Parking behind 100,000 in one chain against 10,000", manyParked, func(size int) trial {
			return parkedRun{parked: size, chain: true}.park
		}),
		tenfold("unpark-chain", "Draining a chain of 100,000 against 10,000", manyParked, func(size int) trial {
			return parkedRun{parked: size, until: drained, chain: true}.drain
		}),
		rows(pruning("prune-claims", "Pruning claims, against the rate at which `Handle` makes them", pruneClaims, contender{"claims-large", claiming(million)})...),
		rows(append(
			pruning("prune-keys", "Pruning idempotency keys, against the rate of `Add`", pruneKeys, add),
			pruning("prune-aggregates", "Pruning aggregates, against the rate of `Add`", pruneAggregates, add)...)...),
		alone("status", "`eventctl status` on the slowest of the large tables", report.Longest, operate(timeStatus), below(1000)),
		alone("console", "The console's slowest view of them", report.Longest, operate(timeConsole), below(1000)),
		alone("idle-relay", "An idle relay", report.Statements, idle(roleRelay), atMost(10)),
		alone("idle-consumer", "An idle consumer", report.Statements, idle(roleHandle), atMost(10)),
	}
}
