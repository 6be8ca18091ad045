package chaos

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/chaos/bank"
)

const (
	countEvents  = "SELECT coalesce(sum(entries), 0) FROM accounts"
	countEffects = "SELECT coalesce(sum(turn), 0) FROM turns"
	// trickle is each producer's events a second when nothing asks for more.
	trickle = 50
)

// planned is a fault that comes once it is due and its lane is free.
type planned struct {
	fault int // index in faults
	due   time.Duration
	seed  uint64
}

// plan shuffles each lane's faults and spreads them over the storm.
func plan(profile Profile, seed uint64) (byLane [lanes][]planned) {
	random := rand.New(rand.NewPCG(seed, 0))
	for i, f := range faults {
		for range profile.faults(f) {
			byLane[f.lane] = append(byLane[f.lane], planned{fault: i, seed: random.Uint64()})
		}
	}
	for _, queue := range byLane {
		random.Shuffle(len(queue), func(i, j int) { queue[i], queue[j] = queue[j], queue[i] })
		for i := range queue {
			queue[i].due = time.Duration(float64(profile.Storm) * (float64(i) + random.Float64()/2) / float64(len(queue)))
		}
	}
	return byLane
}

type stormReport struct {
	took    time.Duration
	counts  []int // of the faults that happened, by index in faults
	effects int64 // by the time the last fault was over
}

func (w *world) storm(ctx context.Context, profile Profile) (report stormReport, err error) {
	if err := execute(ctx, w.producerDB, "UPDATE orders SET bug = 1"); err != nil {
		return report, err
	}
	w.say("the storm begins")
	report.counts = make([]int, len(faults))
	start := time.Now()
	running, runCtx := errgroup.WithContext(ctx)
	running.Go(func() error { return w.pace(runCtx, profile) })
	running.Go(func() error {
		inflicting, ctx := errgroup.WithContext(runCtx)
		for _, queue := range plan(profile, w.seed) {
			inflicting.Go(func() error {
				for _, p := range queue {
					if bank.Sleep(ctx, time.Until(start.Add(p.due))); ctx.Err() != nil {
						return ctx.Err()
					}
					f := faults[p.fault]
					w.say("%s", f.name)
					if err := f.inflict(turn{w, rand.New(rand.NewPCG(p.seed, 0))}, ctx); err != nil {
						return fmt.Errorf("%s: %w", f.name, err)
					}
					report.counts[p.fault]++
				}
				return nil
			})
		}
		err := inflicting.Wait()
		if err == nil {
			report.took = time.Since(start)
			report.effects, err = number(runCtx, w.consumerDB, countEffects)
		}
		return err
	})
	err = running.Wait()
	return report, err
}

// pace sets the producers' rate so that they reach the profile's events as the storm
// is due to end, making up for outages. After that they go on at a trickle.
func (w *world) pace(ctx context.Context, profile Profile) error {
	end := time.Now().Add(profile.Storm)
	for tick := 1; ; tick++ {
		events, err := number(ctx, w.producerDB, countEvents)
		if err != nil {
			return err
		}
		if events >= profile.Events {
			return execute(ctx, w.producerDB, "UPDATE orders SET rate = $1", trickle)
		}
		// Each of two producers is reckoned to work three quarters of the time.
		rate := float64(profile.Events-events) / max(time.Until(end), 5*time.Second).Seconds() / 1.5
		if err := execute(ctx, w.producerDB, "UPDATE orders SET rate = $1", max(trickle, int(rate))); err != nil {
			return err
		}
		if tick%15 == 0 {
			effects, err := number(ctx, w.consumerDB, countEffects)
			if err != nil {
				return err
			}
			w.say("  so far %d events and %d effects", events, effects)
		}
		bank.Sleep(ctx, time.Second)
	}
}

func (r stormReport) print(out io.Writer) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nFault\tTimes\n")
	var all, slow int
	for i, f := range faults {
		if r.counts[i] > 0 {
			fmt.Fprintf(table, "%s\t%d\n", f.name, r.counts[i])
		}
		if all += r.counts[i]; f.slow {
			slow += r.counts[i]
		}
	}
	_ = table.Flush()
	fmt.Fprintf(out, "%d faults in %s, %d of them slow ones. %d effects were applied before the last was over.\n",
		all, r.took.Round(time.Second), slow, r.effects)
}
