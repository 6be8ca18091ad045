package main

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// stopwatch times a consumer from the end of its warm-up, or else from its first event.
// Either leaves out joining the group.
type stopwatch struct {
	*worker
	// startedByIntake is set where events are stored ahead of their handler. Otherwise the handler starts it.
	startedByIntake bool
	calls           atomic.Int64
	reached         chan struct{}
	// calledAt has each event's time, if the job asks for them.
	calledAt []time.Time

	once    sync.Once
	start   time.Time
	untimed int
}

// startStopwatch tells the parent once the query committed counts w.Until events.
func (w *worker) startStopwatch(ctx context.Context, committed string) *stopwatch {
	s := &stopwatch{worker: w, reached: make(chan struct{})}
	if w.TellCalls {
		s.calledAt = make([]time.Time, w.Workload.Events)
	}
	go func() {
		select {
		case <-s.reached:
		case <-ctx.Done():
			return
		}
		var done int
		err := await(ctx, 2*time.Millisecond, func() (bool, error) {
			err := w.pool.QueryRow(ctx, committed).Scan(&done)
			return done >= w.Until, err
		})
		if err != nil {
			w.logger.Error("counting the effects failed", "error", err)
			return
		}
		w.tell(outcome{Events: done - s.untimed, Elapsed: time.Since(s.start), Times: s.calledAt})
	}()
	return s
}

func (s *stopwatch) begin(untimed int) {
	s.once.Do(func() {
		s.start, s.untimed = time.Now(), untimed
		if s.Warm > 0 {
			s.tell(outcome{})
		}
	})
}

// count takes an event that a handler is called with.
func (s *stopwatch) count(r review) {
	if s.TellCalls {
		s.calledAt[r.N] = time.Now()
	}
	total := int(s.calls.Add(1))
	if total > s.Warm && !s.startedByIntake {
		s.begin(s.Warm)
	}
	if total == s.Until {
		close(s.reached)
	}
}

// beginAfter starts the clock once the handler has been called with so many events.
func (s *stopwatch) beginAfter(ctx context.Context, events int) error {
	err := await(ctx, time.Millisecond, func() (bool, error) { return int(s.calls.Load()) >= events, nil })
	if err == nil {
		s.begin(events)
	}
	return err
}
