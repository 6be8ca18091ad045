package execute

import (
	"slices"
	"sync"

	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// jobs are those that an Executor is running.
type jobs struct {
	mu      sync.Mutex
	running map[*job]bool
}

func (js *jobs) add(j *job) {
	js.mu.Lock()
	defer js.mu.Unlock()
	if js.running == nil {
		js.running = map[*job]bool{}
	}
	js.running[j] = true
}

func (js *jobs) remove(j *job) {
	js.mu.Lock()
	defer js.mu.Unlock()
	delete(js.running, j)
}

// JobCount counts the calls of jobs that are under way.
func (x *Executor) JobCount() int {
	x.jobs.mu.Lock()
	defer x.jobs.mu.Unlock()
	return len(x.jobs.running)
}

// JobEvents lists the unfinished events of those calls.
func (x *Executor) JobEvents() (events []inboxdb.Leased) {
	x.jobs.mu.Lock()
	defer x.jobs.mu.Unlock()
	for j := range x.jobs.running {
		if !j.completed.Load() {
			events = append(events, j.call.Leased...)
		}
	}
	return events
}

// CancelJobs ends the context of each job that has an event for which lost returns true.
func (x *Executor) CancelJobs(lost func(inboxdb.Leased) bool) {
	x.jobs.mu.Lock()
	defer x.jobs.mu.Unlock()
	for j := range x.jobs.running {
		if !j.completed.Load() && slices.ContainsFunc(j.call.Leased, lost) {
			j.lose()
		}
	}
}
