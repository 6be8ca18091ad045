package intake

import (
	"context"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	// A topic is left in Kafka while about so much of it is stored and on its way.
	maxStoredEvents = 10_000
	maxStoredBytes  = 64 << 20
)

// backlog keeps a long backlog in Kafka, where it costs Postgres nothing.
type backlog struct {
	intake *Intake
	held   func(route.Key) bool

	full []string
	// measureAt is when to see whether the full topics still are.
	measureAt time.Time
	// events and bytes have been stored since the last measurement.
	events, bytes int
	// eventBytes is the size of each topic's latest records.
	eventBytes map[string]int
}

func newBacklog(in *Intake, held func(route.Key) bool) *backlog {
	return &backlog{intake: in, held: held, eventBytes: map[string]int{}}
}

// note counts what has been stored.
func (b *backlog) note(batches []transport.Batch) {
	for _, batch := range batches {
		bytes := 0
		for i := range batch.Records {
			bytes += len(batch.Records[i].Value)
		}
		b.events += len(batch.Records)
		b.bytes += bytes
		if len(batch.Records) > 0 {
			b.eventBytes[batch.Topic] = bytes / len(batch.Records)
		}
	}
}

// open returns those of the topics that may be read, and for how long that holds.
func (b *backlog) open(ctx context.Context, topics []string) ([]string, time.Duration) {
	grown := b.events >= maxStoredEvents/4 || b.bytes >= maxStoredBytes/4
	if grown || len(b.full) > 0 && !time.Now().Before(b.measureAt) {
		b.measure(ctx, topics)
	}
	if len(b.full) == 0 {
		return topics, fetchTime
	}
	open := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return slices.Contains(b.full, topic) })
	return open, time.Until(b.measureAt)
}

// measure takes a twentieth of the time at most, unless it is very slow. If it fails, so will storing.
func (b *backlog) measure(ctx context.Context, topics []string) {
	began := time.Now()
	b.events, b.bytes, b.full = 0, 0, nil
	set, err := b.intake.handlers.Current(ctx)
	if err != nil {
		return
	}
	var names []string
	for _, h := range set.Handlers() {
		if !b.held(h.Key) {
			names = append(names, h.String())
		}
	}
	stored, err := b.intake.store.Backlog(ctx, names, maxStoredEvents)
	if err != nil {
		return
	}
	for _, topic := range topics {
		if b.isFull(topic, set, stored) {
			b.full = append(b.full, topic)
		}
	}
	b.measureAt = time.Now().Add(min(max(20*time.Since(began), 100*time.Millisecond), 2*time.Second))
}

// isFull reports whether reading on would only store more of what has to wait anyway. That is not
// so if the topic may hold an event that could run now, or that others wait for.
func (b *backlog) isFull(topic string, set *route.Set, stored inboxdb.Backlog) bool {
	if stored.Awaited[topic] {
		return false
	}
	blocked := stored.Blocked[topic]
	events := blocked
	for _, h := range set.Handlers() {
		if !route.Matches(h.Topic, topic) {
			continue
		}
		queued := stored.Queued[h.String()]
		// The events of a held handler wait in Postgres, where Kafka's retention cannot reach them.
		if b.held(h.Key) || queued+blocked == 0 {
			return false
		}
		events += queued
	}
	return events >= maxStoredEvents || events*int64(b.eventBytes[topic]) >= maxStoredBytes
}
