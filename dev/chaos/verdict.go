package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
	"github.com/kazmaps/eventkit/dev/chaos/check"
)

// leastSpanning of the events must be of aggregates that have events on several topics.
const leastSpanning = 0.5

// drain ends production, replays what dies, and waits until nothing is on its way.
// No replica is restarted for it: they must finish in whatever state the storm left them.
func (w *world) drain(ctx context.Context) error {
	w.say("the storm is over; waiting for the rest")
	if err := w.outside.Begin(bank.Closed); err != nil {
		return err
	}
	// The constraint waits for the transactions in flight, and refuses later ones. A recurring event
	// that has been made already gets its fact only when a relay adds it.
	if err := execute(ctx, w.producers.db, "UPDATE orders SET rate = 0; ALTER TABLE facts ADD CHECK (origin = 'timetable') NOT VALID"); err != nil {
		return err
	}
	least, since := int64(-1), time.Now()
	for {
		if err := w.replay(ctx); err != nil {
			return err
		}
		// In the order in which events travel, so that none slips between two looks.
		pending, pendingErr := number(ctx, w.producers.db, "SELECT (SELECT count(*) FROM eventkit.outbox_scheduled) + count(*) FROM eventkit.outbox")
		lag, lagErr := w.lag(ctx)
		stored, storedErr := number(ctx, w.consumers.db, "SELECT count(*) FROM eventkit.events")
		if err := errors.Join(pendingErr, lagErr, storedErr); err != nil {
			return err
		}
		state := fmt.Sprintf("%d in the outbox, %d unread, %d stored", pending, lag, stored)
		w.say("  %s", state)
		left := pending*int64(len(bank.Groups)+1) + lag + stored
		switch {
		case left == 0:
			return nil
		case least < 0 || left < least:
			least, since = left, time.Now()
		case time.Since(since) > patience/2:
			return fmt.Errorf("no progress for %s, with %s", patience/2, state)
		}
		bank.Sleep(ctx, 2*time.Second)
	}
}

// lag goes by the stored positions: after a restore, Kafka's commits are ahead of them.
func (w *world) lag(ctx context.Context) (lag int64, err error) {
	err = until(ctx, "Kafka tells the groups' lag", func(ctx context.Context) error {
		ends, err := w.admin.ListEndOffsets(ctx, bank.Topics...)
		if err = errors.Join(err, ends.Error()); err != nil {
			return err
		}
		lag = 0
		for _, group := range bank.Groups {
			positions, err := w.positions(ctx, group)
			if err != nil {
				return err
			}
			positions.Each(func(next kadm.Offset) {
				end, _ := ends.Lookup(next.Topic, next.Partition)
				lag += max(0, end.Offset-next.At)
			})
		}
		return nil
	})
	return lag, err
}

// readTopics calls each for every record that the topics hold.
func (w *world) readTopics(ctx context.Context, each func(*kgo.Record), topics ...string) error {
	var left int64
	err := until(ctx, "Kafka tells the topics' ends", func(ctx context.Context) error {
		ends, err := w.admin.ListEndOffsets(ctx, topics...)
		left = 0
		ends.Each(func(end kadm.ListedOffset) { left += end.Offset })
		return errors.Join(err, ends.Error())
	})
	if err != nil {
		return err
	}
	client, err := w.kafkaClient(kgo.ConsumeTopics(topics...))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for left > 0 && ctx.Err() == nil {
		for record := range client.PollFetches(ctx).RecordsAll() {
			each(record)
			left--
		}
	}
	return ctx.Err()
}

// judge prints the verdict, and returns an error unless it is clean.
func (w *world) judge(ctx context.Context, storm *storm) error {
	journal := io.NewSectionReader(w.outside.Journal, 0, math.MaxInt64)
	ledger, err := check.Load(ctx, w.producers.db, w.consumers.db, journal, bank.Books...)
	if err != nil {
		return err
	}
	ledger.DeadLetters = append(ledger.DeadLetters, w.deadSoFar()...)
	var records, copies int
	var all []string
	for _, topic := range bank.Topics {
		all = append(all, topic, topic+".dlq")
	}
	err = w.readTopics(ctx, func(record *kgo.Record) {
		if !strings.HasSuffix(record.Topic, ".dlq") {
			records++
			return
		}
		var value struct{ Token int64 }
		_ = json.Unmarshal(record.Value, &value) // token 0 is no poison, so this counts against the run
		ledger.DeadLetters = append(ledger.DeadLetters, check.DeadLetter{Token: value.Token, Reason: "found in " + record.Topic})
		copies++
	}, all...)
	stumbles, stumblesErr := number(ctx, w.consumers.db, "SELECT coalesce(sum(times), 0) FROM stumbles")
	events, eventsErr := number(ctx, w.producers.db, countEvents)
	aggregates, aggregatesErr := number(ctx, w.producers.db, "SELECT count(*) FROM accounts")
	if err := errors.Join(err, stumblesErr, eventsErr, aggregatesErr); err != nil {
		return err
	}
	problems := []error{storm.report(w.out, int64(len(ledger.Effects)))}
	fmt.Fprintf(w.out, "\n%d events on %d aggregates and %d topics became %d Kafka records and %d effects in %d groups. The .dlq topics got %d copies.\n",
		events, aggregates, len(bank.Topics), records, len(ledger.Effects), len(bank.Books), copies)
	spanning := ledger.Spanning()
	fmt.Fprintf(w.out, "%.1f%% of the events were of aggregates that span topics.\n", 100*spanning)
	if spanning < leastSpanning {
		problems = append(problems, fmt.Errorf("less than %.0f%% of the events were of aggregates that span topics", 100*leastSpanning))
	}

	// A zero means little unless the run gave it a chance to be more.
	table := tabwriter.NewWriter(w.out, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nOccasion\tTimes\n")
	for _, o := range append(ledger.Occasions(), check.Occasion{Name: "failures of flaky handlers", Times: int(stumbles)}) {
		if fmt.Fprintf(table, "%s\t%d\n", o.Name, o.Times); o.Times == 0 {
			problems = append(problems, fmt.Errorf("the run had no %s", o.Name))
		}
	}
	verdict := ledger.Judge()
	fmt.Fprint(table, "\nBreach\tTimes\n")
	for _, breach := range check.Breaches {
		cases := verdict[breach]
		if fmt.Fprintf(table, "%s\t%d\n", breach, len(cases)); len(cases) > 0 {
			problems = append(problems, fmt.Errorf("%s: %d, such as\n\t%s", breach, len(cases), strings.Join(cases[:min(len(cases), 10)], "\n\t")))
		}
	}
	_ = table.Flush()
	for _, group := range bank.Groups {
		err := w.eventctl(ctx, w.consumers, "reconcile", "--group", group, "--brokers", strings.Join(w.kafka.Brokers, ","))
		if problems = append(problems, err); err == nil {
			fmt.Fprintf(w.out, "eventctl reconcile --group %s: clean\n", group)
		}
	}
	if err := errors.Join(problems...); err != nil {
		return err
	}
	for _, r := range w.replicas() {
		problems = append(problems, r.stop(ctx))
	}
	return errors.Join(problems...)
}
