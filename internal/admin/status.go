package admin

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	statement "github.com/kazmaps/eventkit/internal/schema/query"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Status answers "is anything stuck?".
type Status struct {
	Outboxes []outboxdb.Status
	Groups   []GroupStatus
}

// GroupStatus is the state of one consumer group.
type GroupStatus struct {
	Group, Service string
	Handlers       []Handler
	// Unserved are the Handlers that no live replica has.
	Unserved []Handler
	// Topics are those of the Handlers, patterns included.
	Topics []string

	// Replicas counts the live ones among Processes, and UncleanEnds those that went silent within CrashWindow.
	Replicas, UncleanEnds int64
	Processes             []Replica
	Holds                 []Hold
	Jobs                  []Job

	// Each parked event is in one of these.
	Waiting, Retrying, Dead, Running, Snoozed int64
	// Queued counts those of them that only wait for their handler's turn.
	Queued int64
	// Oldest is how long its oldest parked event has been parked, for whatever reason.
	Oldest time.Duration
	// ParkedAge is the age of the oldest that has no good reason, such as a pause, a snooze
	// or a job within its timeout, and is not held back by a dead letter.
	ParkedAge time.Duration

	// Uncopied counts the dead letters that are not yet in their dead-letter topic. UncopiedAge
	// leaves out those from webhooks, whose group may have no broker.
	Uncopied    int64
	UncopiedAge time.Duration
	// CopyError is why a live replica cannot send them.
	CopyError string

	// Lag is nil unless a broker told it; LagErr is why one did not.
	Lag    *int64
	LagErr error
	// KafkaAge is the age of the oldest unfinished record in Kafka, paused handlers' topics aside.
	KafkaAge time.Duration
	// Losses are those that no operator has accepted.
	Losses []Loss
}

// Age is the group's lag in time: the age of the oldest record that should have been finished.
func (g GroupStatus) Age() time.Duration { return max(g.ParkedAge, g.KafkaAge) }

// Parked counts the parked events in all states.
func (g GroupStatus) Parked() int64 { return g.Waiting + g.Retrying + g.Dead + g.Running + g.Snoozed }

// Broker tells how far a group has read. Ages, patterns and lost records need one of
// ours, for which transport.LogOf is not nil.
type Broker interface {
	EndOffsets(ctx context.Context, topics []string) (transport.Offsets, error)
	CommittedOffsets(ctx context.Context, group string, topics []string) (transport.Offsets, error)
}

const (
	lagTimeout = 10 * time.Second

	// CrashWindow is how long an unclean end counts. It holds three restarts at Kubernetes's longest pause.
	CrashWindow = 15 * time.Minute

	servicesSQL = `SELECT group_name, service FROM {{schema}}.groups`
)

// Status reads the state of every outbox and group. The broker may be nil.
func (s *Store) Status(ctx context.Context, broker Broker) (Status, error) {
	var st Status
	if err := s.Check(ctx); err != nil {
		return st, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		st.Outboxes, err = s.Outbox().Status(ctx)
		return err
	})
	group.Go(func() (err error) {
		st.Groups, err = s.groups(ctx, "", broker)
		return err
	})
	err := group.Wait()
	return st, err
}

// Group is Status for one group. One that was unregistered and has nothing parked is all zero.
func (s *Store) Group(ctx context.Context, name string, broker Broker) (GroupStatus, error) {
	if name == "" {
		return GroupStatus{}, errors.New("a group is required")
	}
	groups, err := s.groups(ctx, name, broker)
	if len(groups) == 0 {
		return GroupStatus{Group: name}, err
	}
	return groups[0], err
}

// groups reads the group with this name, or all for "".
func (s *Store) groups(ctx context.Context, name string, broker Broker) ([]GroupStatus, error) {
	groups, err := s.stored(ctx, name)
	var wg sync.WaitGroup
	for i := range groups {
		if g := &groups[i]; len(g.Topics) > 0 {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, lagTimeout)
				defer cancel()
				backlog, err := s.Backlog(ctx, broker, g.Group, g.Topics)
				g.addBacklog(backlog, err, broker != nil)
			})
		}
	}
	wg.Wait()
	return groups, err
}

// stored reads what Postgres knows of each group that has a handler or a parked event.
func (s *Store) stored(ctx context.Context, name string) ([]GroupStatus, error) {
	type service struct{ Group, Name string }
	var (
		services []service
		tallies  []tally
		replicas []Replica
		holds    []Hold
		jobs     []Job
	)
	handlers, err := s.Handlers(ctx, name)
	if err == nil {
		services, err = query(ctx, s, pgx.RowToStructByPos[service], servicesSQL)
	}
	if err == nil {
		tallies, err = query(ctx, s, pgx.RowToStructByPos[tally], tallySQL, statement.Sendable(name))
	}
	if err == nil {
		replicas, err = s.Replicas(ctx, name)
	}
	if err == nil {
		holds, err = s.Holds(ctx, name)
	}
	if err == nil {
		jobs, err = s.Jobs(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	byName := map[string]*GroupStatus{}
	of := func(group string) *GroupStatus {
		if byName[group] == nil {
			byName[group] = &GroupStatus{Group: group}
		}
		return byName[group]
	}
	for _, h := range handlers {
		of(h.Group).addHandler(h)
	}
	for _, t := range tallies {
		of(t.Group).add(t)
	}
	names := slices.Sorted(maps.Keys(byName))
	for _, service := range services {
		of(service.Group).Service = service.Name
	}
	for _, r := range replicas {
		of(r.Group).addReplica(r)
	}
	for _, h := range holds {
		of(h.Group).Holds = append(of(h.Group).Holds, h)
	}
	for _, j := range jobs {
		of(j.Group).addJob(j)
	}
	groups := make([]GroupStatus, len(names))
	for i, name := range names {
		groups[i] = *byName[name]
	}
	return groups, nil
}

func (g *GroupStatus) addHandler(h Handler) {
	g.Handlers = append(g.Handlers, h)
	if len(h.Hosts) == 0 {
		g.Unserved = append(g.Unserved, h)
	}
	if !slices.Contains(g.Topics, h.Topic) {
		g.Topics = append(g.Topics, h.Topic)
	}
}

func (g *GroupStatus) addJob(j Job) {
	g.Jobs = append(g.Jobs, j)
	g.ParkedAge = max(g.ParkedAge, j.Overdue)
}

func (g *GroupStatus) addReplica(r Replica) {
	g.Processes = append(g.Processes, r)
	switch {
	case r.Live:
		g.Replicas++
		g.CopyError = cmp.Or(g.CopyError, r.CopyError)
	case r.Silence < CrashWindow:
		g.UncleanEnds++
	}
}

func (g *GroupStatus) addBacklog(b Backlog, err error, asked bool) {
	g.Losses = b.Losses
	g.LagErr = err
	if asked && err == nil {
		g.Lag = new(int64)
	}
	for _, t := range b.Topics {
		if g.Lag != nil {
			*g.Lag += t.Records
		}
		// Nothing tells which handler a record in Kafka is for, so all its topic's must be paused.
		if slices.ContainsFunc(g.Handlers, func(h Handler) bool { return route.Matches(h.Topic, t.Topic) && !g.IsPaused(h.PauseName()) }) {
			g.KafkaAge = max(g.KafkaAge, t.Age)
		}
	}
}
