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
	countEvents  = "SELECT coalesce(sum(entries), 0) + (SELECT count(*) FROM facts WHERE seq = 0 AND NOT cancelled) FROM accounts"
	countEffects = "SELECT coalesce(sum(turn), 0) FROM turns"
	// trickle is each producer's least rate in the storm: some faults need a commit to strike.
	trickle = 6
	// The producers slow to the trickle at a backlog of so long, or of so many events if that is more.
	backlogTime  = 15 * time.Second
	leastBacklog = 1000
	// leastShare of all effects must be applied with a fault under way.
	leastShare = 0.8
	// longFault is how long those faults last that a hurried profile has only once.
	longFault = 15 * time.Second
	// maxRounds ends a storm in which part of the work is stuck, so that the verdict can say which.
	maxRounds = 12
)

// planned is a fault that comes once it is due and its track is free.
type planned struct {
	fault int // index in faults
	due   time.Duration
	seed  uint64
	// patient faults wait a while for work to be flowing, so that they strike busy
	// processes. The others come whatever is broken at the time.
	patient bool
}

// plan shuffles each track's faults, and shares out among them the time that they leave free.
func plan(profile Profile, seed, round uint64) (byTrack [tracks][]planned) {
	random := rand.New(rand.NewPCG(seed, round))
	var busy [tracks]time.Duration
	for i, f := range faults {
		for range profile.faults(f) {
			byTrack[f.track] = append(byTrack[f.track], planned{fault: i, seed: random.Uint64(), patient: random.IntN(3) > 0})
			busy[f.track] += f.lasts
		}
	}
	for track, queue := range byTrack {
		random.Shuffle(len(queue), func(i, j int) { queue[i], queue[j] = queue[j], queue[i] })
		gap := float64(max(0, profile.Storm-busy[track])) / float64(len(queue))
		var earlier time.Duration
		for i := range queue {
			queue[i].due = earlier + time.Duration(gap*(float64(i)+random.Float64()))
			earlier += faults[queue[i].fault].lasts
		}
	}
	return byTrack
}

// progress is how far the work has come.
type progress struct{ events, effects int64 }

// owed is the number of effects that the events call for.
func (p progress) owed() int64 { return p.events * int64(len(bank.Books)) }

// backlog is the number of events that have yet to take effect.
func (p progress) backlog() int64 { return (p.owed() - p.effects) / int64(len(bank.Books)) }

func (w *world) progress(ctx context.Context) (progress, error) {
	effects, effectsErr := number(ctx, w.consumers.db, countEffects)
	events, eventsErr := number(ctx, w.producers.db, countEvents)
	return progress{events, effects}, errors.Join(eventsErr, effectsErr)
}

// storm is the state that the tracks and the pacer share, and then the record of what they did.
type storm struct {
	*world
	profile Profile
	start   time.Time
	took    time.Duration
	counts  []int        // of the faults that happened, by index in faults
	total   atomic.Int64 // of the counts
	before  progress

	struck  atomic.Int64 // the effects of those seconds that began and ended with a fault under way
	active  atomic.Int32 // faults under way
	flowing atomic.Bool  // effects were applied in the last second
	skipped atomic.Int64 // how far the plan's clock has run ahead, in nanoseconds
}

// clock is the time that the plan goes by.
func (s *storm) clock() time.Duration { return time.Since(s.start) + time.Duration(s.skipped.Load()) }

// storm goes through the plan. A machine too slow to do the profile's work meanwhile gets
// further rounds of faults, so that it does not do that work in the calm afterwards.
func (w *world) storm(ctx context.Context, profile Profile) (s *storm, err error) {
	w.say("the storm begins")
	s = &storm{world: w, profile: profile, start: time.Now(), counts: make([]int, len(faults))}
	if s.before, err = w.progress(ctx); err != nil {
		return nil, err
	}
	running, ctx := errgroup.WithContext(ctx)
	paceCtx, stopPacing := context.WithCancel(ctx)
	running.Go(func() error {
		if err := s.pace(paceCtx); paceCtx.Err() == nil {
			return err
		}
		return nil
	})
	running.Go(func() (err error) {
		defer stopPacing()
		for round, now := uint64(0), s.before; err == nil && round < maxRounds && !s.enough(now); round++ {
			if err = s.round(ctx, round); err == nil {
				now, err = w.progress(ctx)
			}
		}
		return err
	})
	err = running.Wait()
	s.took = time.Since(s.start)
	return s, err
}

// enough reports whether the storm may end. Its margin is for the events that are committed as it does.
func (s *storm) enough(p progress) bool {
	if p.events < s.profile.Events || s.total.Load() < int64(s.profile.Faults) {
		return false
	}
	return s.share(p.owed()) >= leastShare+0.03
}

// share is the part of so many effects that came with a fault under way.
func (s *storm) share(effects int64) float64 { return float64(s.struck.Load()) / float64(effects) }

// round inflicts a plan's faults: all of the first, and of a later one as many as are needed.
func (s *storm) round(ctx context.Context, round uint64) error {
	start := s.clock()
	running, ctx := errgroup.WithContext(ctx)
	waitCtx, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	for _, queue := range plan(s.profile, s.seed, round) {
		running.Go(func() error {
			for _, p := range queue {
				if round > 0 && s.profile.hurried && faults[p.fault].lasts >= longFault {
					continue
				}
				if s.await(waitCtx, p, start); waitCtx.Err() != nil {
					break
				}
				if err := s.inflict(ctx, p); err != nil {
					return err
				}
				if round > 0 {
					if now, err := s.progress(ctx); err == nil && s.enough(now) {
						stopWaiting()
					}
				}
			}
			return ctx.Err()
		})
	}
	return running.Wait()
}

// await waits for a fault of the round that began at start. Work must not flow in peace, so
// the clock races through the plan's gaps.
func (s *storm) await(ctx context.Context, p planned, start time.Duration) {
	for s.clock() < start+p.due && ctx.Err() == nil {
		if s.active.Load() == 0 && s.flowing.Load() {
			s.skipped.Add(int64(200 * time.Millisecond))
		}
		bank.Sleep(ctx, 20*time.Millisecond)
	}
	// Its wait counts from when it was due, so a track that is late does not get later.
	for p.patient && !s.flowing.Load() && s.clock() < start+p.due+s.profile.Storm/20 && ctx.Err() == nil {
		bank.Sleep(ctx, 50*time.Millisecond)
	}
}

func (s *storm) inflict(ctx context.Context, p planned) error {
	f := faults[p.fault]
	s.say("%s", f.name)
	// An open snapshot disturbs too little to count as a fault under way.
	if f.track != reports {
		s.active.Add(1)
		defer s.active.Add(-1)
	}
	if err := f.inflict(turn{s.world, rand.New(rand.NewPCG(p.seed, 0))}, ctx); err != nil {
		return fmt.Errorf("%s: %w", f.name, err)
	}
	s.counts[p.fault]++
	s.total.Add(1)
	return nil
}

// pace sets the producers' rate once a second, until ctx ends.
func (s *storm) pace(ctx context.Context) error {
	last, wasActive, said, moved := s.before, false, time.Now(), time.Now()
	for {
		now, err := s.progress(ctx)
		if err != nil {
			return err
		}
		active := s.active.Load() > 0
		// The effects that a database has lost by going back will be counted again.
		if active && wasActive || now.effects < last.effects {
			s.struck.Add(now.effects - last.effects)
		}
		if s.flowing.Store(now.effects > last.effects); now.effects > last.effects {
			moved = time.Now()
		} else if time.Since(moved) > patience {
			return fmt.Errorf("no effect was applied for %s", patience)
		}
		last, wasActive = now, active
		if time.Since(said) > 15*time.Second {
			said = time.Now()
			s.say("  so far %d of %d events, with a backlog of %d; %.0f%% of effects under a fault",
				now.events, s.profile.Events, now.backlog(), 100*s.share(now.effects))
		}
		if err := s.setRate(ctx, max(trickle, s.rate(now, time.Since(s.start))/2)); err != nil { // for each of two producers
			return err
		}
		bank.Sleep(ctx, time.Second)
	}
}

// rate is how many events to commit in the next second. It aims at the profile's number a
// little before the storm is due to end, making up for outages. But it keeps the backlog to
// what this machine has been doing in backlogTime.
func (s *storm) rate(now progress, elapsed time.Duration) int {
	p := s.profile
	usual := float64(p.Events) / p.Storm.Seconds()
	needed := float64(p.Events-now.events) / max(p.Storm*9/10-elapsed, time.Second).Seconds()
	done := float64(now.effects-s.before.effects) / float64(len(bank.Books))
	allowed := max(leastBacklog, done*backlogTime.Seconds()/max(elapsed, backlogTime).Seconds())
	if now.events >= p.Events {
		allowed /= 4 // less is then left for after the last fault
	}
	return int(min(max(needed, usual/2), 4*usual, allowed-float64(now.backlog())))
}

// setRate orders each producer to add that many events a second.
func (w *world) setRate(ctx context.Context, rate int) error {
	return execute(ctx, w.producers.db, "UPDATE orders SET rate = $1", rate)
}

// report prints what the storm did, and returns an error if it had too few faults, or met too few of the run's effects.
func (s *storm) report(out io.Writer, effects int64) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nFault\tTimes\n")
	for i, f := range faults {
		fmt.Fprintf(table, "%s\t%d\n", f.name, s.counts[i])
	}
	_ = table.Flush()
	share := s.share(effects)
	fmt.Fprintf(out, "%d faults in %s. %.1f%% of all effects were applied with a fault under way.\n",
		s.total.Load(), s.took.Round(time.Second), 100*share)
	if s.total.Load() < int64(s.profile.Faults) {
		return fmt.Errorf("there were fewer than %d faults", s.profile.Faults)
	}
	if share < leastShare {
		return fmt.Errorf("less than %.0f%% of the effects were applied with a fault under way", 100*leastShare)
	}
	return nil
}
