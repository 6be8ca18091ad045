package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/chaos/bank"
)

// probes is how many new accounts a probe uses: enough to reach every partition.
const probes = 90

// recovery is one fault alone, timed. Its target is reported and never enforced.
type recovery struct {
	name, target string
	full, short  int // samples
	time         func(*world, context.Context) (time.Duration, error)
}

var recoveries = []recovery{
	{"another relay takes over after kill -9", "10 s", 3, 1, (*world).timeRelayKill},
	{"another relay takes over after a clean stop", "1 s", 5, 1, (*world).timeRelayStop},
	{"work resumes after Postgres crashed", "10 s", 3, 1, (*world).timePostgres},
	{"work resumes after all brokers were killed", "10 s", 2, 0, (*world).timeKafka},
	{fmt.Sprintf("another consumer takes over after kill -9 (%s session)", bank.Session), "", 1, 0, (*world).timeConsumerKill},
}

const recoveryMethod = `Each is one fault alone, at %d events/s. A takeover runs from the signal until %d events committed
after the process ended have left the outbox (relay) or taken effect in both groups (consumer).
Resuming runs from a fresh client's first success until %[2]d events committed then have taken effect in both groups.
`

// recoveryReport has the samples, by index in recoveries.
type recoveryReport [][]time.Duration

func (w *world) measure(ctx context.Context, profile Profile) (recoveryReport, error) {
	if err := execute(ctx, w.producerDB, "UPDATE orders SET rate = $1", trickle); err != nil {
		return nil, err
	}
	report := make(recoveryReport, len(recoveries))
	for i, r := range recoveries {
		for range profile.samples(r) {
			if err := w.probe(ctx, w.applied); err != nil { // all is well beforehand
				return nil, err
			}
			took, err := r.time(w, ctx)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", r.name, err)
			}
			w.say("%s: %.2f s", r.name, took.Seconds())
			report[i] = append(report[i], took)
		}
	}
	return report, nil
}

// probe commits some events and waits for them to get as far as arrive says.
func (w *world) probe(ctx context.Context, arrive func(context.Context, []int64) error) error {
	var tokens []int64
	err := every(ctx, 0, "a probe is committed", func(ctx context.Context) (err error) {
		tokens, err = w.teller.Probe(ctx, probes)
		return err
	})
	if err != nil {
		return err
	}
	return arrive(ctx, tokens)
}

func (w *world) relayed(ctx context.Context, tokens []int64) error {
	return untilTrue(ctx, w.producerDB, "a probe has left the outbox",
		"SELECT NOT EXISTS (SELECT FROM eventkit.outbox WHERE aggregate_id IN (SELECT 'probe-' || unnest($1::bigint[])))", tokens)
}

func (w *world) applied(ctx context.Context, tokens []int64) error {
	return untilTrue(ctx, w.consumerDB, "a probe has taken effect",
		"SELECT count(*) >= $2 FROM effects WHERE token = ANY ($1)", tokens, len(tokens)*len(bank.Groups))
}

// takeover times the end of r, and then starts it again.
func (w *world) takeover(ctx context.Context, r *replica, clean bool, arrive func(context.Context, []int64) error) (time.Duration, error) {
	start := time.Now()
	if !clean {
		r.kill()
	} else if err := r.stop(ctx); err != nil {
		return 0, err
	}
	err := w.probe(ctx, arrive)
	took := time.Since(start)
	err = errors.Join(err, r.start())
	bank.Sleep(ctx, time.Second) // so that the next sample does not time its start
	return took, err
}

func (w *world) relayTakeover(ctx context.Context, clean bool) (time.Duration, error) {
	r, err := w.activeRelay(ctx)
	if err != nil {
		return 0, err
	}
	return w.takeover(ctx, r, clean, w.relayed)
}

func (w *world) timeRelayKill(ctx context.Context) (time.Duration, error) {
	return w.relayTakeover(ctx, false)
}

func (w *world) timeRelayStop(ctx context.Context) (time.Duration, error) {
	return w.relayTakeover(ctx, true)
}

func (w *world) timeConsumerKill(ctx context.Context) (time.Duration, error) {
	return w.takeover(ctx, w.consumers[0], false, w.applied)
}

func (w *world) timePostgres(ctx context.Context) (time.Duration, error) {
	w.postgres.Crash()
	w.producerDB.Reset()
	w.consumerDB.Reset()
	bank.Sleep(ctx, 3*time.Second)
	if err := w.postgres.Restart(ctx); err != nil { // returns when a fresh client has connected
		return 0, err
	}
	return w.timeResumption(ctx)
}

func (w *world) timeKafka(ctx context.Context) (took time.Duration, err error) {
	both, ctx := errgroup.WithContext(ctx)
	w.kafka.Kill(0, 1, 2)
	both.Go(func() error { return w.kafka.Restart(ctx, 0, 1, 2) })
	both.Go(func() (err error) {
		if err = until(ctx, "a fresh client can use Kafka", w.tryKafka); err == nil {
			took, err = w.timeResumption(ctx)
		}
		return err
	})
	err = both.Wait()
	return took, err
}

func (w *world) timeResumption(ctx context.Context) (time.Duration, error) {
	start := time.Now()
	err := w.probe(ctx, w.applied)
	return time.Since(start), err
}

// tryKafka has a new client write to each partition of a topic and read the groups' offsets.
func (w *world) tryKafka(ctx context.Context) error {
	client, err := w.kafkaClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableIdempotentWrite(), kgo.ProducerLinger(0))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for partition := range int32(3) {
		if err := client.ProduceSync(ctx, &kgo.Record{Topic: probeTopic, Partition: partition}).FirstErr(); err != nil {
			return err
		}
	}
	for _, group := range bank.Groups {
		if _, err := kadm.NewClient(client).FetchOffsets(ctx, group); err != nil {
			return err
		}
	}
	return nil
}

func (r recoveryReport) print(out io.Writer) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nRecovery\tSamples\tFastest\tSlowest\tTarget\n")
	for i, samples := range r {
		if len(samples) > 0 {
			fmt.Fprintf(table, "%s\t%d\t%.2f s\t%.2f s\t%s\n",
				recoveries[i].name, len(samples), slices.Min(samples).Seconds(), slices.Max(samples).Seconds(), recoveries[i].target)
		}
	}
	_ = table.Flush()
	fmt.Fprintf(out, recoveryMethod, 2*trickle, probes)
}
