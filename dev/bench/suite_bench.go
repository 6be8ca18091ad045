package main

import "github.com/kazmaps/eventkit/dev/bench/report"

func benchSuite() suite {
	const (
		backlog = 200_000
		million = 1_000_000
		handled = 15_000
	)
	// The forwarder reads a smaller backlog faster, so giving it fewer events favours it.
	forwarded := func(events int) relayRun { return relayRun{backlog: backlog, fewer: events} }
	return suite{
		scenarios: []scenario{
			{"drain", "Relay draining a backlog over 1,000 aggregates", report.Rate, []contender{
				{"eventkit", relayRun{backlog: backlog}.eventkit},
				{"forwarder-default", forwarded(6_000).forwarder(false)},
				{"forwarder-tuned", forwarded(15_000).forwarder(true)},
				{"debezium", relayRun{backlog: backlog}.debezium},
				{"limit", relayRun{backlog: backlog}.limit},
			}},
			{"delayed", "The same with the broker's replies delayed 1 ms", report.Rate, []contender{
				{"eventkit", relayRun{backlog: backlog, delayed: true}.eventkit},
				{"forwarder-tuned", relayRun{backlog: backlog, fewer: 2_000, delayed: true}.forwarder(true)},
			}},
			{"one-aggregate", "The same on one aggregate", report.Rate, []contender{
				{"eventkit", relayRun{backlog: backlog, until: 15_000, single: true}.eventkit},
				{"forwarder-tuned", relayRun{backlog: backlog, fewer: 15_000, single: true}.forwarder(true)},
			}},
			{"snapshot", "The same after 500,000 events with an old snapshot open", report.Rate, []contender{
				{"eventkit", relayRun{backlog: million, bloat: 500_000, until: backlog}.eventkit},
			}},
			{"latency", "Commit to broker at 200 events/s", report.P99, []contender{
				{"eventkit-in-process", latencyInProcess},
				{"eventkit", latencyEventkit},
				{"forwarder-default", latencyForwarder(false)},
				{"forwarder-tuned", latencyForwarder(true)},
				{"debezium", latencyDebezium},
			}},
			{"idle", "Idle", report.Statements, []contender{
				{"eventkit-relay", idle(roleRelay)},
				{"eventkit-consumer", idle(roleHandle)},
			}},
			{"add", "Business transactions from 16 connections", report.Rate, []contender{
				{"eventkit", addRun{events: 20_000}.eventkit},
				{"plain-insert", addRun{events: 20_000}.plain},
			}},
			{"handle", "Consumer, one upsert per event", report.Rate, []contender{
				{"eventkit", consumerRun{role: roleHandle, backlog: handled}.run},
				{"eventkit-worst-order", consumerRun{role: roleHandle, backlog: handled, fewer: 9_000, worstOrder: true}.run},
				{"hand-written", consumerRun{role: roleHandWritten, backlog: handled}.run},
				{"limit", consumerRun{role: roleUpserts, backlog: handled}.run},
				{"eventkit-batch", consumerRun{role: roleHandleBatch, backlog: 100_000}.run},
				{"limit-batch", consumerRun{role: roleUpsertBatches, backlog: 100_000}.run},
			}},
			{"slow-handler", "Consumer whose handler waits 10 ms, on one partition", report.Rate, []contender{
				{"eventkit", consumerRun{role: roleHandle, backlog: 3_000, slow: true}.run},
				{"hand-written", consumerRun{role: roleHandWritten, backlog: 3_000, fewer: 200, slow: true}.run},
			}},
			{"memory", "Memory with a backlog of a million events", report.PeakMemory, []contender{
				{"eventkit-relay", relayRun{backlog: million, until: 300_000}.eventkit},
				{"eventkit-consumer", consumerRun{role: roleHandleBatch, backlog: million, until: 200_000}.run},
			}},
		},
		targets: benchTargets(),
	}
}

func benchTargets() []report.Target {
	const rate, atLeast = report.Rate, report.AtLeast
	return []report.Target{
		target("Relay against the tuned forwarder", rate, "drain/eventkit", "drain/forwarder-tuned", atLeast, 10),
		target("Relay against Debezium", rate, "drain/eventkit", "drain/debezium", report.Above, 1),
		target("Relay against bare SELECT and DELETE", rate, "drain/eventkit", "drain/limit", atLeast, 0.5),
		target("Relay with 1 ms to the broker, against the tuned forwarder", rate, "delayed/eventkit", "delayed/forwarder-tuned", atLeast, 50),
		target("Relay on one aggregate, against the tuned forwarder", rate, "one-aggregate/eventkit", "one-aggregate/forwarder-tuned", atLeast, 1),
		target("Relay under an old snapshot, against normal", rate, "snapshot/eventkit", "drain/eventkit", atLeast, 0.7),
		target("Commit to broker, p99, against the default forwarder", report.P99, "latency/eventkit", "latency/forwarder-default", report.AtMost, 0.1),
		target("The same with the relay in the writing process, against Debezium", report.P99, "latency/eventkit-in-process", "latency/debezium", report.Below, 1),
		target("Idle relay", report.Statements, "idle/eventkit-relay", "", report.AtMost, 10),
		target("Idle consumer", report.Statements, "idle/eventkit-consumer", "", report.AtMost, 10),
		target("Transaction with `Add`, against a plain INSERT", rate, "add/eventkit", "add/plain-insert", atLeast, 0.8),
		target("`Handle` against the hand-written consumer", rate, "handle/eventkit", "handle/hand-written", atLeast, 1),
		target("The same with a 10 ms handler on one partition", rate, "slow-handler/eventkit", "slow-handler/hand-written", atLeast, 8),
		target("`HandleBatch` against the hand-written consumer", rate, "handle/eventkit-batch", "handle/hand-written", atLeast, 5),
		target("`Handle` with three topics in the worst order, against normal", rate, "handle/eventkit-worst-order", "handle/eventkit", atLeast, 1.0/3),
		target("Relay's memory with a backlog of a million", report.PeakMemory, "memory/eventkit-relay", "", report.Below, 100),
		target("The same against a backlog of 200,000", report.PeakMemory, "memory/eventkit-relay", "drain/eventkit", report.AtMost, flat),
		target("Consumer's memory with a backlog of a million", report.PeakMemory, "memory/eventkit-consumer", "", report.Below, 100),
		target("The same against a backlog of 100,000", report.PeakMemory, "memory/eventkit-consumer", "handle/eventkit-batch", report.AtMost, flat),
	}
}
