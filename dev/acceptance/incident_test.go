package acceptance

import (
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/topics"
)

const (
	healthyAccounts = 8
	stepsEach       = 5
)

// incident takes a running system through all that an event can meet: concurrent
// writers, a duplicate, retries, a dead letter with events waiting behind it, its
// replay, and an operator's commands. The accounts are named after the round.
func (s *system) incident(round string) {
	s.t.Helper()
	s.recover(round, s.breakDown(round))
}

// breakDown leaves one dead letter, with the rest of its account waiting, and returns its id.
func (s *system) breakDown(round string) (dead string) {
	s.t.Helper()
	flaky, broken := round+"-flaky", round+"-broken"
	s.fail(flaky, 1, attempts-1)
	s.fail(broken, 2, always)
	copies := s.deadLetterCopies()

	var writers errgroup.Group
	for i := range healthyAccounts {
		writers.Go(func() error {
			for n := 1; n <= stepsEach; n++ {
				if err := s.commit(s.t.Context(), s.event(fmt.Sprint(round, i), n)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	s.add(flaky, 1, stepsEach)
	twice := s.event(broken, 1)
	s.check(s.commit(s.t.Context(), twice))
	s.check(s.commit(s.t.Context(), twice))
	dead = s.add(broken, 2, stepsEach)
	s.check(writers.Wait())

	for i := range healthyAccounts {
		s.await(fmt.Sprint(round, i), stepsEach)
	}
	s.await(flaky, stepsEach)
	s.awaitStored("dead", "waiting", "waiting", "waiting")
	s.await(broken, 1)
	testenv.Eventually(s.t, "the dead letter is copied to its topic", func() bool { return s.deadLetterCopies() > copies })
	return dead
}

func (s *system) recover(round, dead string) {
	s.t.Helper()
	contains(s.t, "status", s.eventctl(1, "status"), s.group)
	contains(s.t, "dlq list", s.eventctl(0, "dlq", "list", "--group", s.group, "--json"), dead)
	s.replay(dead)
	s.await(round+"-broken", stepsEach)
	if ids := query[string](s.t, s.consumer, `SELECT event_id FROM effects WHERE group_name = $1 AND account = $2 AND n = 2`, s.group, round+"-broken"); !slices.Equal(ids, []string{dead}) {
		s.t.Errorf("the replayed event took effect as %q, want its own id %s", ids, dead)
	}
	s.allClear()
}

func (s *system) allClear() {
	s.t.Helper()
	s.awaitQuiet()
	s.awaitStored()
	s.eventctl(0, "status")
	s.eventctl(0, "reconcile", "--group", s.group)
	if repeats := query[string](s.t, s.consumer, `SELECT account FROM effects GROUP BY group_name, account, n HAVING count(*) > 1`); len(repeats) > 0 {
		s.t.Errorf("steps of %q took effect twice", repeats)
	}
}

func (s *system) deadLetterCopies() (n int64) {
	ends, err := s.broker.EndOffsets(s.t.Context(), []string{topics.DLQ(s.even)})
	s.check(err)
	for _, end := range ends[topics.DLQ(s.even)] {
		n += end
	}
	return n
}
