package kafka

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/topics"
)

const (
	// routeAge is how long a topic in use goes without a look for added partitions.
	routeAge = 2 * time.Second
	// defaultBatchBytes is under Kafka's default limit, and small enough that a
	// consumer can hold a batch of each of many partitions.
	defaultBatchBytes = 256 << 10
	// lessonAge is how long the producer remembers what a topic refused.
	lessonAge = time.Minute
)

var (
	errNoTopic = errors.New(`the topic does not exist: call EnsureTopics or run "eventctl topics apply"`)
	errBusy    = errors.New("a topic was deleted or forbidden while records were on their way to it")
)

// route is the producer's state for one topic.
type route struct {
	name  string
	id    sarama.Uuid
	lanes []*lane
	// usedSerial is the newest identity of the lanes that were retired.
	usedSerial int
	// waiting holds records until the topic's partitions are known.
	waiting []*item
	asked   int // the last call before the metadata request in flight
	checked time.Time
	stale   bool

	batchBytes int
	unstamped  bool
	learnt     time.Time
}

func (t *route) shrink(bytes int) { t.batchBytes = min(t.batchBytes, bytes) }

func (p *producer) routeOf(name string, now time.Time) (*route, error) {
	t := p.topics[name]
	if t == nil {
		if err := validTopic(name); err != nil {
			return nil, err
		}
		t = &route{name: name}
		p.topics[name] = t
	}
	if now.Sub(t.learnt) > lessonAge {
		t.batchBytes, t.unstamped, t.learnt = defaultBatchBytes, false, now
	}
	if now.Sub(t.checked) > routeAge {
		t.stale, t.checked, p.stale = true, now, true
	}
	return t, nil
}

// validTopic accepts what Kafka does, also names too long to have a dead-letter topic.
func validTopic(name string) error {
	if len(name) > 245 && len(name) <= 249 {
		return errors.Join(topics.Validate(name[:100]), topics.Validate(name[100:]))
	}
	return topics.Validate(name)
}

func (p *producer) place(t *route, it *item) {
	if len(t.lanes) == 0 {
		t.waiting = append(t.waiting, it)
		p.stale = true
		return
	}
	var l *lane
	if it.record.Key != nil {
		l = t.lanes[p.partition(it.record.Key, len(t.lanes))]
	} else {
		l = t.lanes[it.call.serial%len(t.lanes)]
	}
	l.queue = append(l.queue, it)
	p.activate(l)
}

// resolve fetches what lanes wait for, an identity and leaders, until none waits.
func (p *producer) resolve() {
	for failures := 0; ; {
		names, needsIdentity, ok := p.questions()
		if !ok {
			return
		}
		var view kafkaclient.View
		var err error
		if len(names) > 0 {
			view, err = p.client.Metadata(p.ctx, names)
		}
		delay, err := p.learn(view, names, err)
		if needsIdentity {
			err = errors.Join(err, p.newIdentity())
		}
		if err != nil {
			// A broker that is drawing its next block of producer ids is no outage.
			if failures++; !coordinatorMoving(err) || failures > quietFailures {
				p.outage.Observe(p.ctx, err)
			}
			delay = kafkaclient.Backoff(failures)
		} else {
			failures = 0
		}
		retry.Sleep(p.ctx, delay)
	}
}

// questions returns what to ask the cluster. If that is nothing, the resolver ends.
func (p *producer) questions() (names []string, needsIdentity, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.active {
		if l.hasWork() {
			l.route.stale = l.route.stale || l.paused
			needsIdentity = needsIdentity || !p.identify(l)
		}
	}
	for name, t := range p.topics {
		if t.stale || len(t.waiting) > 0 {
			names = append(names, name)
			t.stale, t.asked = false, p.calls
		}
	}
	p.stale = false
	p.resolving = p.ctx.Err() == nil && (len(names) > 0 || needsIdentity)
	return names, needsIdentity, p.resolving
}

func (p *producer) newIdentity() error {
	response, err := kafkaclient.CallAny(p.ctx, p.client, (*sarama.Broker).InitProducerID, func() *sarama.InitProducerIDRequest {
		return &sarama.InitProducerIDRequest{Version: 1, TransactionTimeout: time.Minute}
	})
	if err == nil {
		err = kafkaclient.Code(response.Err)
	}
	if err != nil {
		return fmt.Errorf("getting a producer id: %w", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.identity = identity{id: response.ProducerID, epoch: response.ProducerEpoch, serial: p.identity.serial + 1}
	p.dispatch()
	return nil
}

// learn applies metadata, or its failure, and returns how long to wait before
// asking again. Lanes resume either way: their leader may well be unchanged.
func (p *producer) learn(view kafkaclient.View, names []string, failure error) (delay time.Duration, err error) {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	err = failure
	for _, name := range names {
		t := p.topics[name]
		if failure == nil {
			err = errors.Join(err, p.update(t, view.Topics[name]))
		}
		for _, l := range t.lanes {
			l.paused = l.leader == "" || l.paused && now.Before(l.resume)
			if l.paused && l.hasWork() {
				delay = min(100*time.Millisecond, max(delay, l.resume.Sub(now)))
				if l.leader == "" {
					delay = 100 * time.Millisecond
					p.outage.Observe(p.ctx, fmt.Errorf("topic %q partition %d: %w", name, l.id, sarama.ErrLeaderNotAvailable))
				}
			}
		}
	}
	p.dispatch()
	return delay, err
}

func (p *producer) update(t *route, topic kafkaclient.Topic) error {
	switch {
	case topic.Missing():
		return p.refuse(t, errNoTopic)
	case errors.Is(topic.Err, sarama.ErrTopicAuthorizationFailed), errors.Is(topic.Err, sarama.ErrInvalidTopic):
		return p.refuse(t, topic.Err)
	case topic.Err != nil:
		return fmt.Errorf("topic %q: %w", t.name, topic.Err)
	case topic.ID != t.id || topic.ID == sarama.Uuid{} && len(topic.Partitions) < len(t.lanes):
		if !t.retire() {
			return errBusy
		}
	}
	t.id = topic.ID
	// A lagging broker may know fewer partitions: those that it lacks stay.
	for i, partition := range topic.Partitions {
		if i == len(t.lanes) {
			// A lane that the topic had before it was retired may have used this identity.
			t.lanes = append(t.lanes, &lane{route: t, id: int32(i), burnt: true, identity: identity{serial: t.usedSerial}})
		}
		t.lanes[i].leader = partition.Leader
	}
	waiting := t.waiting
	t.waiting = nil
	for _, it := range waiting {
		p.place(t, it)
	}
	return nil
}

// refuse rejects the records that are older than the metadata which lacks their topic.
func (p *producer) refuse(t *route, cause error) error {
	if !t.retire() {
		return errBusy
	}
	t.waiting = slices.DeleteFunc(t.waiting, func(it *item) bool {
		if it.call.serial <= t.asked {
			it.reject(t.name, cause)
		}
		return it.finished
	})
	if len(t.waiting) == 0 && t.usedSerial == 0 {
		delete(p.topics, t.name)
	}
	return nil
}

// retire drops the lanes of a topic that is gone or replaced, and makes their
// records wait. It does nothing and returns false while a request is in flight,
// whose failure brings the resolver back.
func (t *route) retire() bool {
	if slices.ContainsFunc(t.lanes, func(l *lane) bool { return l.sending }) {
		return false
	}
	for _, l := range t.lanes {
		l.dissolve()
		t.waiting, l.queue = append(t.waiting, l.queue...), nil
		t.usedSerial = max(t.usedSerial, l.identity.serial)
	}
	t.lanes = nil
	return true
}
