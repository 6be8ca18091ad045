package kafkaclient

import (
	"context"
	"errors"
	"hash/fnv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/topics"
)

const (
	// routeAge is how long a topic in use goes without a look at its partitions.
	routeAge = time.Second
	// idleWait is how long the first calls after a pause wait for that look. Others do not wait.
	idleWait = 3 * time.Second
	// clockLesson is how long a topic that refused our clock gets no timestamps.
	clockLesson = time.Minute
)

// partitioners have no state for records with a key, so all goroutines may share them.
var partitioners = map[string]kgo.TopicPartitioner{
	"murmur2": kgo.StickyKeyPartitioner(nil).ForTopic(""),
	"fnv": kgo.StickyKeyPartitioner(kgo.SaramaCompatHasher(func(key []byte) uint32 {
		hash := fnv.New32a()
		_, _ = hash.Write(key)
		return hash.Sum32()
	})).ForTopic(""),
}

// routes is a producer's one account of its topics, so that all its writers send a key to
// the same partition, and a missing topic or leader is known before a record is buffered.
type routes struct {
	client *Client
	mu     sync.Mutex
	known  map[string]route
}

func newRoutes(client *Client) *routes { return &routes{client: client, known: map[string]route{}} }

type route struct {
	layout
	asked     time.Time
	answered  retry.Signal // closed by the answer to the latest look
	waitUntil time.Time
	unstamped time.Time // until when
	// suspended is replaced, never changed. A new leader is another source, and so not in it.
	suspended map[source]suspension
}

// suspension spares calls from each having to find out that a leader takes no records.
type suspension struct {
	reason error
	until  time.Time
}

// refusal returns the reason, if the leader is suspended at present.
func (r route) refusal(leader *source) error {
	if s, ok := r.suspended[*leader]; ok && time.Now().Before(s.until) {
		return s.reason
	}
	return nil
}

// noTimestamp is how the protocol says that a record has none.
var noTimestamp = time.UnixMilli(-1)

func (r route) timestamp(now time.Time) time.Time {
	if now.Before(r.unstamped) {
		return noTimestamp
	}
	return now
}

// lookUp returns a route for each name. One with an error is never from the cache.
func (r *routes) lookUp(ctx context.Context, names []string) map[string]route {
	found := make(map[string]route, len(names))
	var unknown []string
	for _, name := range names {
		if known, ok := r.cached(ctx, name); ok {
			found[name] = known
		} else if err := validTopic(name); err != nil {
			found[name] = route{layout: layout{err: retry.Permanent(err)}}
		} else {
			unknown = append(unknown, name)
		}
	}
	if len(unknown) > 0 {
		layouts, err := r.client.lookUp(ctx, unknown)
		for _, name := range unknown {
			if err != nil {
				found[name] = route{layout: layout{err: errors.New(err.Error())}} // whatever it is, no fault of the topic
			} else {
				found[name] = r.learn(name, layouts[name])
			}
		}
	}
	return found
}

func (r *routes) cached(ctx context.Context, name string) (route, bool) {
	now := time.Now()
	r.mu.Lock()
	known, ok := r.known[name]
	if age := now.Sub(known.asked); ok && age > routeAge {
		if age > 2*routeAge {
			known.waitUntil = now.Add(idleWait)
		}
		known.asked = now
		known.answered = retry.NewSignal()
		r.known[name] = known
		go r.refresh(context.WithoutCancel(ctx), name, known.answered)
	}
	r.mu.Unlock()
	if !now.Before(known.waitUntil) {
		return known, ok
	}
	known.answered.Wait(ctx, known.waitUntil.Sub(now))
	r.mu.Lock()
	defer r.mu.Unlock()
	known, ok = r.known[name]
	return known, ok
}

// refresh keeps the old route if no broker answers: the leaders may well be unchanged.
func (r *routes) refresh(ctx context.Context, name string, answered retry.Signal) {
	defer close(answered)
	if layouts, err := r.client.lookUp(ctx, []string{name}); err == nil {
		r.learn(name, layouts[name])
	}
}

func (r *routes) learn(name string, seen layout) route {
	r.mu.Lock()
	defer r.mu.Unlock()
	known, ok := r.known[name]
	if seen.err != nil {
		delete(r.known, name)
		return route{layout: seen}
	}
	if !ok {
		known.asked = time.Now()
	} else if seen.id != (topicID{}) { // without ids, a smaller topic may be a new one
		seen = known.merge(seen)
	}
	known.layout = seen
	known.waitUntil = time.Time{}
	r.known[name] = known
	return known
}

func (r *routes) forget(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.known, name)
}

func (r *routes) suspend(leader source, s suspension) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known, ok := r.known[leader.Topic]
	if !ok || known.refusal(&leader) != nil {
		return
	}
	suspended := map[source]suspension{leader: s}
	for other, earlier := range known.suspended {
		if known.refusal(&other) != nil {
			suspended[other] = earlier
		}
	}
	known.suspended = suspended
	r.known[leader.Topic] = known
}

// stopStamping reports whether the topic's records had timestamps until now.
func (r *routes) stopStamping(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	known, ok := r.known[name]
	if !ok || time.Now().Before(known.unstamped) {
		return false
	}
	known.unstamped = time.Now().Add(clockLesson)
	r.known[name] = known
	return true
}

// validTopic accepts what Kafka does, also names too long to have a dead-letter topic.
func validTopic(name string) error {
	if len(name) > 245 && len(name) <= 249 {
		return errors.Join(topics.Validate(name[:100]), topics.Validate(name[100:]))
	}
	return topics.Validate(name)
}
