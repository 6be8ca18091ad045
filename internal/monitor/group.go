// Package monitor says how a consumer group stands, from Postgres and Kafka, and what in that needs
// a person. A running consumer exports it as gauges, and operators read it through package admin.
package monitor

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

const (
	lagTimeout = 10 * time.Second

	// CrashWindow is how long an unclean end counts. It holds three restarts at Kubernetes's longest pause.
	CrashWindow = 15 * time.Minute
)

// Group is the state of one consumer group.
type Group struct {
	Group, Service string
	Handlers       []inboxdb.Handler
	// Unserved are the Handlers that no live replica has, Topicless those whose topic Kafka lacks,
	// and Moved those whose events come on a topic that the group does not read.
	Unserved, Topicless, Moved []inboxdb.Handler
	// Topics are those of the Handlers, patterns included.
	Topics []string

	// Replicas counts the live ones among Processes, and UncleanEnds those that went silent within CrashWindow.
	Replicas, UncleanEnds int64
	Processes             []inboxdb.ReplicaStatus
	Holds                 []inboxdb.HoldStatus
	Jobs                  []inboxdb.Job

	// Each stored event is in one of these.
	Waiting, Retrying, Dead, Running, Snoozed int64
	// InKafka are the dead letters of its Router, which are not stored.
	InKafka []inboxdb.RouterLetters
	// Queued counts those that only wait for their handler's turn.
	Queued int64
	// OnTheirWay counts those that need nothing but workers: they are not paused, and neither
	// they nor an event before them is dead or waits for its time.
	OnTheirWay int64
	// Oldest is how long its oldest event has been stored, for whatever reason.
	Oldest time.Duration
	// ParkedAge is how long an event has been failing, has lacked a predecessor, or is past its snooze.
	// StalledAge is how long one has had its turn, or waited for a handler that took no other.
	// Both leave out paused handlers.
	ParkedAge, StalledAge time.Duration

	// Uncopied counts the dead letters that are not yet in their dead-letter topic. UncopiedAge
	// leaves out those from webhooks, whose group may have no broker.
	Uncopied    int64
	UncopiedAge time.Duration
	// CopyError is why a live replica cannot send them.
	CopyError string

	// Lag is nil unless a broker told it; LagErr is why one did not.
	Lag    *int64
	LagErr error
	// KafkaAge is the age of the oldest unread record in Kafka, paused handlers' topics aside.
	KafkaAge time.Duration
	// Losses are those that no operator has accepted.
	Losses []inboxdb.Loss
}

// Age is the group's lag in time: the age of the oldest record that should have been finished.
func (g Group) Age() time.Duration {
	age := max(g.ParkedAge, g.StalledAge, g.KafkaAge)
	for _, j := range g.Jobs {
		age = max(age, j.Overdue)
	}
	return age
}

// Parked counts the stored events in all states.
func (g Group) Parked() int64 { return g.Waiting + g.Retrying + g.Dead + g.Running + g.Snoozed }

// DeadInKafka counts the dead letters of its Router.
func (g Group) DeadInKafka() (events int64) {
	for _, l := range g.InKafka {
		events += l.Events
	}
	return events
}

// Backlog is the work that more replicas could take on, as far as it is known.
func (g Group) Backlog() int64 {
	if g.Lag == nil {
		return g.OnTheirWay
	}
	return g.OnTheirWay + *g.Lag
}

// IsPaused reports whether the handler with this PauseName is paused, alone or with its group.
func (g Group) IsPaused(name string) bool {
	return slices.ContainsFunc(g.Holds, func(h inboxdb.HoldStatus) bool {
		return h.Kind == inboxdb.Paused && (h.Handler == "" || h.Handler == name)
	})
}

// IsHeld reports whether an outage holds the handler with this PauseName.
func (g Group) IsHeld(name string) bool {
	return slices.ContainsFunc(g.Outages(), func(h inboxdb.HoldStatus) bool { return slices.Contains(h.Held, name) })
}

// Outages lists the holds for an outage, except those whose handlers are all paused anyway.
func (g Group) Outages() (outages []inboxdb.HoldStatus) {
	for _, h := range g.Holds {
		if slices.ContainsFunc(h.Held, func(name string) bool { return !g.IsPaused(name) }) {
			outages = append(outages, h)
		}
	}
	return outages
}

// ReadGroup reads one group. One that was unregistered and has nothing stored is all zero. The broker may be nil.
func ReadGroup(ctx context.Context, db *inboxdb.Viewer, name string, broker Broker) (Group, error) {
	groups, err := ReadGroups(ctx, db, name, broker)
	if len(groups) == 0 {
		return Group{Group: name}, err
	}
	return groups[0], err
}

// ReadGroups reads the group with this name, or for "" each that has a handler, a stored event or a dead letter.
func ReadGroups(ctx context.Context, db *inboxdb.Viewer, name string, broker Broker) ([]Group, error) {
	f, err := readFacts(ctx, db, name)
	if err != nil {
		return nil, err
	}
	groups := f.groups()
	var wg sync.WaitGroup
	for i := range groups {
		if g := &groups[i]; len(g.Topics) > 0 {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, lagTimeout)
				defer cancel()
				backlog, err := ReadBacklog(ctx, db, broker, g.Group, g.Topics)
				g.addBacklog(backlog, err, broker != nil)
			})
		}
	}
	wg.Wait()
	return groups, nil
}

// facts are what Postgres knows of some groups.
type facts struct {
	services map[string]string
	handlers []inboxdb.Handler
	tallies  []inboxdb.Tally
	replicas []inboxdb.ReplicaStatus
	holds    []inboxdb.HoldStatus
	jobs     []inboxdb.Job
	letters  []inboxdb.RouterLetters
}

func readFacts(ctx context.Context, db *inboxdb.Viewer, name string) (f facts, err error) {
	if f.handlers, err = db.Handlers(ctx, name); err != nil {
		return f, err
	}
	if f.services, err = db.Services(ctx); err != nil {
		return f, err
	}
	if f.tallies, err = db.Tallies(ctx, name); err != nil {
		return f, err
	}
	if f.replicas, err = db.Replicas(ctx, name); err != nil {
		return f, err
	}
	if f.holds, err = db.Holds(ctx, name); err != nil {
		return f, err
	}
	if f.letters, err = db.RouterLetters(ctx, name); err != nil {
		return f, err
	}
	f.jobs, err = db.Jobs(ctx, name)
	return f, err
}

func (f facts) groups() (groups []Group) {
	handlers := byGroup(f.handlers, func(h inboxdb.Handler) string { return h.Group })
	tallies := byGroup(f.tallies, func(t inboxdb.Tally) string { return t.Group })
	replicas := byGroup(f.replicas, func(r inboxdb.ReplicaStatus) string { return r.Group })
	holds := byGroup(f.holds, func(h inboxdb.HoldStatus) string { return h.Group })
	jobs := byGroup(f.jobs, func(j inboxdb.Job) string { return j.Group })
	letters := byGroup(f.letters, func(l inboxdb.RouterLetters) string { return l.Group })

	names := slices.Concat(slices.Collect(maps.Keys(handlers)), slices.Collect(maps.Keys(tallies)), slices.Collect(maps.Keys(letters)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		g := Group{Group: name, Service: f.services[name], Holds: holds[name], Jobs: jobs[name], InKafka: letters[name]}
		for _, h := range handlers[name] {
			g.addHandler(h)
		}
		for _, r := range replicas[name] {
			g.addReplica(r)
		}
		g.addTallies(tallies[name])
		groups = append(groups, g)
	}
	return groups
}

func byGroup[T any](all []T, groupOf func(T) string) map[string][]T {
	grouped := map[string][]T{}
	for _, item := range all {
		grouped[groupOf(item)] = append(grouped[groupOf(item)], item)
	}
	return grouped
}

func (g *Group) addHandler(h inboxdb.Handler) {
	g.Handlers = append(g.Handlers, h)
	if len(h.Hosts) == 0 {
		g.Unserved = append(g.Unserved, h)
	}
	if h.MovedTo != "" {
		g.Moved = append(g.Moved, h)
	}
	if !slices.Contains(g.Topics, h.Topic) {
		g.Topics = append(g.Topics, h.Topic)
	}
}

func (g *Group) addReplica(r inboxdb.ReplicaStatus) {
	g.Processes = append(g.Processes, r)
	switch {
	case r.Live:
		g.Replicas++
		g.CopyError = cmp.Or(g.CopyError, r.CopyError)
	case r.Silence < CrashWindow:
		g.UncleanEnds++
	}
}

func (g *Group) addTallies(tallies []inboxdb.Tally) {
	counts := map[inboxdb.State]*int64{
		inboxdb.Waiting: &g.Waiting, inboxdb.Retrying: &g.Retrying, inboxdb.Dead: &g.Dead, inboxdb.Running: &g.Running, inboxdb.Snoozed: &g.Snoozed,
	}
	for _, t := range tallies {
		*counts[t.State] += t.Events
		g.Queued += t.Queued
		g.Uncopied += t.Uncopied
		g.UncopiedAge = max(g.UncopiedAge, t.UncopiedAge)
		g.Oldest = max(g.Oldest, t.Oldest)
		if g.IsPaused(g.handler(t.Handler).PauseName()) {
			continue
		}
		g.OnTheirWay += t.OnTheirWay
		g.ParkedAge = max(g.ParkedAge, t.Held)
		g.StalledAge = max(g.StalledAge, t.Leased, g.standstill(t, tallies))
	}
}

// standstill is how long the line of a tally's handler has not moved. A long line is no fault: it
// moves whenever that handler, or one that shares its limits, takes an event or waits for its rate.
func (g *Group) standstill(line inboxdb.Tally, tallies []inboxdb.Tally) time.Duration {
	h := g.handler(line.Handler)
	if h.Throttled {
		return 0
	}
	still := line.InLine
	for _, t := range tallies {
		shares := t.Handler == line.Handler || h.Limit.Shared && g.handler(t.Handler).Limit == h.Limit
		if shares && t.SinceLease != nil {
			still = min(still, *t.SinceLease)
		}
	}
	return still
}

// handler returns the one whose key is stored as name, or the zero Handler.
func (g *Group) handler(name string) inboxdb.Handler {
	for _, h := range g.Handlers {
		if h.String() == name {
			return h
		}
	}
	return inboxdb.Handler{}
}

func (g *Group) addBacklog(b Backlog, err error, asked bool) {
	g.Losses = b.Losses
	g.LagErr = err
	var lag int64
	for _, t := range b.Topics {
		lag += t.Records
		// Nothing tells which handler a record in Kafka is for, so all its topic's must be paused.
		if slices.ContainsFunc(g.Handlers, func(h inboxdb.Handler) bool { return route.Matches(h.Topic, t.Topic) && !g.IsPaused(h.PauseName()) }) {
			g.KafkaAge = max(g.KafkaAge, t.Age)
		}
	}
	if asked && err == nil {
		g.Lag = &lag
		g.findTopicless(b.Topics)
	}
}

func (g *Group) findTopicless(existing []TopicLag) {
	// A group that has never asked a broker where it begins may only receive webhooks.
	if !slices.ContainsFunc(g.Handlers, func(h inboxdb.Handler) bool { return h.Began != nil }) {
		return
	}
	for _, h := range g.Handlers {
		if !route.IsPattern(h.Topic) && !slices.ContainsFunc(existing, func(t TopicLag) bool { return t.Topic == h.Topic }) {
			g.Topicless = append(g.Topicless, h)
		}
	}
}
