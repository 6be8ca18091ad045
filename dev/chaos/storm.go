package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
)

const (
	countEvents  = "SELECT coalesce(sum(entries), 0) FROM accounts"
	countEffects = "SELECT coalesce(sum(turn), 0) FROM turns"
	// trickle is each producer's least rate in the storm: some faults need a commit to strike.
	trickle = 6
)

// planned is a fault that comes once it is due and its lane is free.
type planned struct {
	fault int // index in faults
	due   time.Duration
	seed  uint64
	// patient faults wait a while for work to be flowing, so that they strike busy
	// processes. The others come whatever is broken at the time.
	patient bool
}

// plan shuffles each lane's faults and spreads them over the storm.
func plan(profile Profile, seed uint64) (byLane [lanes][]planned) {
	random := rand.New(rand.NewPCG(seed, 0))
	for i, f := range faults {
		for range profile.faults(f) {
			byLane[f.lane] = append(byLane[f.lane], planned{fault: i, seed: random.Uint64(), patient: random.IntN(3) > 0})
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

// storm is the state that the lanes and the pacer share.
type storm struct {
	*world
	profile Profile
	start   time.Time
	effects atomic.Int64 // as last counted
	flowing atomic.Bool  // that count was higher than the one before
}

func (w *world) storm(ctx context.Context, profile Profile) (report stormReport, err error) {
	w.say("the storm begins")
	s := &storm{world: w, profile: profile, start: time.Now()}
	report.counts = make([]int, len(faults))
	over := make(chan struct{})
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { return s.pace(ctx, over) })
	running.Go(func() (err error) {
		inflicting, laneCtx := errgroup.WithContext(ctx)
		for _, queue := range plan(profile, w.seed) {
			inflicting.Go(func() error { return s.inflict(laneCtx, queue, report.counts) })
		}
		if err := inflicting.Wait(); err != nil {
			return err
		}
		close(over)
		report.took = time.Since(s.start)
		report.effects, err = number(ctx, w.consumerDB, countEffects)
		return err
	})
	err = running.Wait()
	return report, err
}

func (s *storm) inflict(ctx context.Context, queue []planned, counts []int) error {
	for _, p := range queue {
		for !s.profile.isDue(p.due, time.Since(s.start), s.effects.Load()) && ctx.Err() == nil {
			bank.Sleep(ctx, 20*time.Millisecond)
		}
		for since := time.Now(); p.patient && !s.flowing.Load() && time.Since(since) < 20*time.Second && ctx.Err() == nil; {
			bank.Sleep(ctx, 20*time.Millisecond)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		f := faults[p.fault]
		s.say("%s", f.name)
		if err := f.inflict(turn{s.world, rand.New(rand.NewPCG(p.seed, 0))}, ctx); err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
		counts[p.fault]++
	}
	return nil
}

// isDue holds a fault back while the consumers are behind, or a slow machine would
// do most of its work in the calm after the storm.
func (p Profile) isDue(due, elapsed time.Duration, effects int64) bool {
	const slack = 0.1
	done := float64(effects) / float64(p.Events*int64(len(bank.Groups)))
	return elapsed >= 2*due || elapsed >= due && done+slack >= float64(due)/float64(p.Storm)
}

// pace sets the producers' rate so that they reach the profile's events as the storm
// is due to end, making up for outages. It returns once they have and the faults are over.
func (s *storm) pace(ctx context.Context, over <-chan struct{}) error {
	for tick := 1; ; tick++ {
		events, eventsErr := number(ctx, s.producerDB, countEvents)
		effects, effectsErr := number(ctx, s.consumerDB, countEffects)
		if err := errors.Join(eventsErr, effectsErr); err != nil {
			return err
		}
		s.flowing.Store(s.effects.Swap(effects) < effects)
		if tick%15 == 0 {
			s.say("  so far %d events and %d effects", events, effects)
		}
		select {
		case <-over:
			if events >= s.profile.Events {
				return nil
			}
		default:
		}
		left := max(s.profile.Storm-time.Since(s.start), 2*time.Second)
		rate := int(float64(s.profile.Events-events) / left.Seconds() / 2) // for each of two producers
		if err := s.setRate(ctx, max(trickle, rate)); err != nil {
			return err
		}
		bank.Sleep(ctx, time.Second)
	}
}

// setRate orders each producer to add that many events a second.
func (w *world) setRate(ctx context.Context, rate int) error {
	return execute(ctx, w.producerDB, "UPDATE orders SET rate = $1", rate)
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
