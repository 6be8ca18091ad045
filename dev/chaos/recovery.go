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

	"github.com/kazmaps/eventkit/dev/chaos/bank"
)

const (
	// probes is how many new accounts a probe uses: enough to reach every partition.
	probes = 90
	// sampleRate is each producer's events a second while a recovery is timed.
	sampleRate = 30
)

// recovery is one fault alone, timed. Its target is reported and never enforced.
type recovery struct {
	name, target string
	samples      int
	time         func(*world, context.Context) (time.Duration, error)
}

var recoveries = []recovery{
	{"another relay takes over after kill -9", "10 s", 3, (*world).timeRelayKill},
	{"another relay takes over after a clean stop", "1 s", 5, (*world).timeRelayStop},
	{"work resumes after both Postgres servers crashed", "10 s", 3, (*world).timePostgres},
	{"work resumes after all brokers were killed", "10 s", 2, (*world).timeKafka},
	{fmt.Sprintf("another consumer takes over after kill -9 (%s session)", bank.Session), "", 1, (*world).timeConsumerKill},
}

// recoveryReport has the samples, by index in recoveries.
type recoveryReport [][]time.Duration

func (w *world) measure(ctx context.Context) (recoveryReport, error) {
	report := make(recoveryReport, len(recoveries))
	for i, r := range recoveries {
		for range r.samples {
			took, err := w.sample(ctx, r)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", r.name, err)
			}
			w.say("%s: %.2f s", r.name, took.Seconds())
			report[i] = append(report[i], took)
		}
	}
	return report, nil
}

// sample starts from a drained system, so that on a slow machine no backlog builds
// up from one sample to the next.
func (w *world) sample(ctx context.Context, r recovery) (time.Duration, error) {
	if err := w.probe(ctx, w.applied); err != nil {
		return 0, err
	}
	if err := w.setRate(ctx, sampleRate); err != nil {
		return 0, err
	}
	bank.Sleep(ctx, time.Second) // traffic gets going, and so does a replica that the last sample restarted
	took, err := r.time(w, ctx)
	return took, errors.Join(err, w.setRate(ctx, 0))
}

// probe commits some events and waits for them to get as far as arrive says.
func (w *world) probe(ctx context.Context, arrive func(context.Context, []string) error) error {
	var accounts []string
	err := every(ctx, 0, "a probe is committed", func(ctx context.Context) (err error) {
		accounts, err = w.teller.Probe(ctx, probes)
		return err
	})
	if err != nil {
		return err
	}
	return arrive(ctx, accounts)
}

func (w *world) relayed(ctx context.Context, accounts []string) error {
	return untilTrue(ctx, w.producers.db, "a probe has left the outbox",
		"SELECT NOT EXISTS (SELECT FROM eventkit.outbox WHERE aggregate_id = ANY ($1))", accounts)
}

func (w *world) applied(ctx context.Context, accounts []string) error {
	return untilTrue(ctx, w.consumers.db, "a probe has taken effect",
		"SELECT count(*) = $3 FROM turns WHERE grp = ANY ($1) AND account = ANY ($2)", bank.Books, accounts, len(accounts)*len(bank.Books))
}

// takeover times the end of r, and then starts it again.
func (w *world) takeover(ctx context.Context, r *replica, clean bool, arrive func(context.Context, []string) error) (time.Duration, error) {
	start := time.Now()
	if !clean {
		r.kill()
	} else if err := r.stop(ctx); err != nil {
		return 0, err
	}
	err := w.probe(ctx, arrive)
	took := time.Since(start)
	return took, errors.Join(err, r.start())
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
	return w.takeover(ctx, w.consumers.replicas[0], false, w.applied)
}

func (w *world) timePostgres(ctx context.Context) (time.Duration, error) {
	for _, f := range w.fleets() {
		f.postgres.Crash()
		f.db.Reset()
	}
	bank.Sleep(ctx, 3*time.Second)
	for _, f := range w.fleets() {
		if err := f.postgres.Restart(ctx); err != nil { // returns when a fresh client has connected
			return 0, err
		}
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
	if r == nil {
		return
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nRecovery\tSamples\tFastest\tSlowest\tTarget\n")
	for i, samples := range r {
		fmt.Fprintf(table, "%s\t%d\t%.2f s\t%.2f s\t%s\n",
			recoveries[i].name, len(samples), slices.Min(samples).Seconds(), slices.Max(samples).Seconds(), recoveries[i].target)
	}
	_ = table.Flush()
}
