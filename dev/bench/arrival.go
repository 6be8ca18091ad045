package main

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// arrivals checks the records that a relay sent against its workload.
type arrivals struct {
	workload
	ordered bool // each aggregate's first deliveries must be in order
	seen    []bool
	millis  []int64 // when the broker appended each first delivery
}

func newArrivals(w workload, ordered bool) *arrivals {
	return &arrivals{workload: w, ordered: ordered, seen: make([]bool, w.Events)}
}

// add takes the next record of a partition, and returns its event's number.
func (a *arrivals) add(key string, value []byte, millis int64) (int, error) {
	rest, _ := bytes.CutPrefix(value, []byte(`{"n":`))
	digits, _, _ := bytes.Cut(rest, []byte(","))
	n, err := strconv.Atoi(string(digits))
	switch {
	case err != nil || n < 0 || n >= a.Events:
		return 0, fmt.Errorf("a record arrived that is none of the events: %.80q", value)
	case key != a.review(n).AggregateID():
		return 0, fmt.Errorf("event %d arrived with the key %q, want %q", n, key, a.review(n).AggregateID())
	case a.seen[n]:
		return n, nil // delivery is at least once
	case a.ordered && n >= a.Aggregates && !a.seen[n-a.Aggregates]:
		return 0, fmt.Errorf("event %d arrived before its predecessor %d", n, n-a.Aggregates)
	}
	a.seen[n], a.millis = true, append(a.millis, millis)
	return n, nil
}

// complete fails unless want events arrived, and no more are missing than are still pending.
func (a *arrivals) complete(want, pending int) error {
	if arrived := len(a.millis); arrived < want || arrived+pending < a.Events {
		return fmt.Errorf("%d of %d events arrived and %d are pending; event %d is missing",
			arrived, a.Events, pending, slices.Index(a.seen, false))
	}
	return nil
}

// rate returns the events a second among count arrivals after the first skip. Those
// of the first millisecond start the clock, so they do not count.
func (a *arrivals) rate(skip, count int) (float64, error) {
	window := slices.Sorted(slices.Values(a.millis))[skip : skip+count]
	first, last := window[0], window[len(window)-1]
	if first == last {
		return 0, errors.New("all events arrived within a millisecond: raise -scale")
	}
	early, _ := slices.BinarySearch(window, first+1)
	return float64(count-early) * 1000 / float64(last-first), nil
}
