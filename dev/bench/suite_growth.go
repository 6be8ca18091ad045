package main

import "github.com/kazmaps/eventkit/dev/bench/report"

const (
	// flat is the factor by which peak memory may grow and still count as flat.
	flat = 1.25
	// sameCost is the factor by which an event's cost may grow at ten times the size.
	sameCost = 1.5

	manyRows   = 1_000_000
	manyParked = 100_000
)

func growthSuite() suite {
	var s suite
	tenfold := func(name, title string, large int, at func(size int) trial) {
		s.scenarios = append(s.scenarios, scenario{name, title, report.Rate, []contender{
			{"eventkit-small", at(large / 10)},
			{"eventkit-large", at(large)},
		}})
		small, big := name+"/eventkit-small", name+"/eventkit-large"
		s.targets = append(s.targets,
			target(title+": rate", report.Rate, big, small, report.AtLeast, 1/sameCost),
			target("The same: memory", report.PeakMemory, big, small, report.AtMost, flat))
	}
	tenfold("relay", "Relay with 1,000,000 pending rows against 100,000", manyRows, func(size int) trial {
		return relayRun{backlog: size, until: 100_000}.eventkit
	})
	tenfold("add", "Add with 1,000,000 pending rows against 100,000", manyRows, func(size int) trial {
		return addRun{events: 8_000, pending: size}.eventkit
	})
	tenfold("claims", "Handle with 1,000,000 claims against 100,000", manyRows, func(size int) trial {
		return consumerRun{role: roleHandle, backlog: 6_000, claims: size}.run
	})
	tenfold("park-spread", "Parking beside 100,000 spread out against 10,000", manyParked, func(size int) trial {
		return parkedRun{parked: size}.park
	})
	tenfold("unpark-spread", "Draining 100,000 spread out against 10,000", manyParked, func(size int) trial {
		return parkedRun{parked: size}.drain
	})
	tenfold("park-chain", "Parking behind 100,000 in one chain against 10,000", manyParked, func(size int) trial {
		return parkedRun{parked: size, chain: true}.park
	})
	tenfold("unpark-chain", "Draining a chain of 100,000 against 10,000", manyParked, func(size int) trial {
		return parkedRun{parked: size, chain: true}.drain
	})

	s.scenarios = append(s.scenarios,
		scenario{"prune", "Pruning a million expired rows", report.Rate, []contender{
			{"eventkit-claims", pruneClaims.run},
			{"eventkit-keys", pruneKeys.run},
			{"eventkit-aggregates", pruneAggregates.run},
		}},
		scenario{"operate", "Slowest answer with any of the large tables", report.Longest, []contender{
			{"eventkit-status", operate(timeStatus)},
			{"eventkit-console", operate(timeConsole)},
		}})
	s.targets = append(s.targets,
		target("Pruning claims, against the rate at which Handle makes them", report.Rate, "prune/eventkit-claims", "claims/eventkit-large", report.Above, 1),
		target("The same: longest statement", report.Longest, "prune/eventkit-claims", "", report.Below, 1000),
		target("Pruning idempotency keys, against the rate of Add", report.Rate, "prune/eventkit-keys", "add/eventkit-large", report.Above, 1),
		target("The same: longest statement", report.Longest, "prune/eventkit-keys", "", report.Below, 1000),
		target("Pruning aggregates, against the rate of Add", report.Rate, "prune/eventkit-aggregates", "add/eventkit-large", report.Above, 1),
		target("The same: longest statement", report.Longest, "prune/eventkit-aggregates", "", report.Below, 1000),
		target("`eventctl status`", report.Longest, "operate/eventkit-status", "", report.Below, 1000),
		target("The console", report.Longest, "operate/eventkit-console", "", report.Below, 1000))
	return s
}
