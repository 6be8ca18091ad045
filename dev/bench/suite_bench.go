package main

import (
	"slices"

	"github.com/kazmaps/eventkit/dev/bench/report"
)

const (
	million = 1_000_000
	// memoryLimit is in MB.
	memoryLimit = 100
	// storedLimit is how many events a consumer that is far behind may have in Postgres.
	storedLimit = 50_000
	// flat is the factor by which peak memory may grow and still count as flat.
	flat = 1.25
)

// benchSuite sizes each backlog to take some seconds on two cores. A consumer's is the longest,
// since each connection of its pool first has to plan its statements.
func benchSuite() suite { return slices.Concat(consumerHeats(), outboxHeats(), memoryHeats()) }

func consumerHeats() suite {
	const rate = report.Rate
	var (
		handle   = contender{"handle", consumerRun{role: roleHandle, backlog: 20_000}.run}
		byHand   = contender{"hand-written", consumerRun{role: roleHandWritten, backlog: 20_000}.run}
		coalesce = contender{"coalesce", consumerRun{role: roleHandle, backlog: 60_000, coalesce: 16}.run}
		batch    = contender{"batch", consumerRun{role: roleHandleBatch, backlog: 100_000}.run}

		distant       = contender{"handle-distant", consumerRun{role: roleHandle, backlog: 6_000, distant: true}.run}
		distantByHand = contender{"hand-written-distant", consumerRun{role: roleHandWritten, backlog: 6_000, fewer: 3_000, distant: true}.run}
		slow          = contender{"handle-slow", consumerRun{role: roleHandle, backlog: 2_000, slow: true}.run}
		slowByHand    = contender{"hand-written-slow", consumerRun{role: roleHandWritten, backlog: 2_000, fewer: 100, slow: true}.run}

		// The worst order has no place for a warm-up, so what it is compared with gets none.
		worst = contender{"worst-order", consumerRun{role: roleHandle, backlog: 6_000, worstOrder: true, cold: true}.run}
		cold  = contender{"handle-cold", consumerRun{role: roleHandle, backlog: 6_000, cold: true}.run}

		replayed = contender{"replayed", parkedRun{parked: 10_000}.drain}
		jobs     = contender{"jobs", consumerRun{role: roleJob, backlog: 25_000}.run}
		river    = contender{"river", riverRun(25_000)}
		chain    = contender{"chain", parkedRun{parked: 2_500, chain: true}.drain}
		single   = contender{"one-aggregate", consumerRun{role: roleHandle, backlog: 2_500, single: true}.run}
	)
	return suite{
		rows(
			row{"handle", "`Handle` against the hand-written consumer", rate, handle, byHand, atLeast(1.25)},
			row{"coalesce", "The same with `Coalesce(16)`", rate, coalesce, byHand, atLeast(2.5)},
			row{"batch", "`HandleBatch` against the hand-written consumer", rate, batch, byHand, atLeast(4.3)}),
		rows(row{"distant", "`Handle` against hand-written, with Postgres 1 ms away", rate, distant, distantByHand, atLeast(2.5)}),
		rows(row{"slow", "`Handle` against hand-written, with a 10 ms handler on one partition", rate, slow, slowByHand, atLeast(8)}),
		rows(row{"worst-order", "A backlog across three topics in the worst order, against normal", rate, worst, cold, atLeast(0.6)}),
		rows(row{"jobs", "Jobs that do nothing, against River", rate, jobs, river, atLeast(1.25)}),
		rows(row{"replayed", "Draining replayed events, spread out, against normal", rate, replayed, handle, atLeast(0.8)}),
		rows(row{"chain", "Draining one long chain, against one aggregate read from Kafka", rate, chain, single, atLeast(0.8)}),
		rows(row{"latency-handler", "Commit to handler at 200 events a second, p99", report.P99, contender{"to-handler", latencyToHandler}, nobody, report.Target{}}),
	}
}

func outboxHeats() suite {
	var (
		add    = contender{"add", addRun{events: 8_000}.eventkit}
		insert = contender{"plain-insert", addRun{events: 8_000}.plain}

		relay    = contender{"relay", relayRun{backlog: 200_000}.eventkit}
		distant  = contender{"relay-distant", relayRun{backlog: 200_000, delayed: true}.eventkit}
		single   = contender{"relay-one-aggregate", relayRun{backlog: 100_000, single: true}.eventkit}
		debezium = contender{"debezium", relayRun{backlog: 200_000}.debezium}
		// The forwarder reads a smaller backlog faster, so giving it fewer events favours it.
		forwarder = contender{"forwarder", relayRun{backlog: 200_000, fewer: 7_000}.forwarder}
	)
	return suite{
		rows(row{"add", "A transaction with `Add`, against one with a plain INSERT", report.Rate, add, insert, atLeast(0.8)}),
		rehearsed(
			row{"debezium", "The relay draining a backlog, against Debezium", report.Rate, relay, debezium, atLeast(1.5)},
			row{"forwarder", "The same against Watermill's tuned forwarder", report.Rate, relay, forwarder, atLeast(10)},
			row{"relay-distant", "The relay with the broker 1 ms away, against loopback", report.Rate, distant, relay, report.Target{}},
			row{"relay-one-aggregate", "The relay draining one aggregate", report.Rate, single, nobody, atLeast(3000)}),
		rows(row{"latency", "Commit to broker, p99, against the tuned forwarder", report.P99,
			contender{"relay", latencyEventkit}, contender{"forwarder", latencyForwarder}, report.Target{}}),
		rows(row{"latency-debezium", "The same with the relay in the writing process, against Debezium", report.P99,
			contender{"relay-in-process", latencyInProcess}, contender{"debezium", latencyDebezium}, report.Target{}}),
	}
}

func memoryHeats() suite {
	memory := func(name, work string, at func(backlog int) trial) heat {
		large, small := contender{name + "-large", at(million)}, contender{name + "-small", at(million / 10)}
		return rows(
			row{"memory-" + name, work, report.PeakMemory, large, nobody, below(memoryLimit)},
			row{"memory-" + name + "-flat", "The same against 100,000 behind", report.PeakMemory, large, small, atMost(flat)})
	}
	behind := contender{"behind", consumerRun{role: roleHandle, backlog: million, until: 5_000, busy: true}.behind}
	return suite{
		memory("relay", "The relay's memory with a million behind", func(backlog int) trial {
			return relayRun{backlog: backlog, until: 100_000}.eventkit
		}),
		rows(
			row{"memory-behind", "A consumer's memory with a million behind a busy handler", report.PeakMemory, behind, nobody, below(memoryLimit)},
			row{"stored-behind", "The most events that it has in Postgres at once", report.Stored, behind, nobody, below(storedLimit)}),
		memory("paused", "A consumer's memory with a million behind a paused handler", func(backlog int) trial {
			return consumerRun{role: roleHandleBatch, backlog: backlog, until: 5_000}.paused
		}),
	}
}
