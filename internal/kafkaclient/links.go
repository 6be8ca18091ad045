package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// blip is how long a broker's connections may keep failing before that says anything.
	blip = 500 * time.Millisecond
	// maxHangUps is how many requests in a row a broker must hang up on before they are blamed.
	maxHangUps = 3
)

var (
	errOutOfReach = errors.New("out of reach")
	// errHangsUp is all that a broker says of a request over its limit.
	errHangsUp = errors.New("the broker closes the connection on it: see socket.request.max.bytes")
	// When a batch fails, franz-go empties the later ones of its partition, even in a request
	// that is about to be written. Kafka answers neither that request nor any after it.
	errStalled = errors.New("the broker has answered nothing since a record failed")
)

// links hears through franz-go's hooks how a writer's connections are doing.
type links struct {
	metadataRequests atomic.Int32

	mu           sync.Mutex
	brokers      map[int32]link
	failedRecord time.Time
}

// link is what has happened since a broker last answered a produce request.
type link struct {
	answered                  time.Time
	firstFailure, lastFailure time.Time
	// dialErr is nil if the last try to connect worked.
	dialErr error
	hangUps int
}

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (l *links) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.brokers[broker.NodeID]
	state.dialErr = nil
	if err != nil {
		state.fail()
		state.dialErr = fmt.Errorf("broker %s:%d is %w: %w", broker.Host, broker.Port, errOutOfReach, err)
		state.hangUps = 0
	}
	l.brokers[broker.NodeID] = state
}

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (l *links) OnBrokerE2E(broker kgo.BrokerMetadata, key int16, request kgo.BrokerE2E) {
	if key == kmsg.Metadata.Int16() {
		l.metadataRequests.Add(1)
	}
	err := request.Err()
	if key != kmsg.Produce.Int16() || errors.Is(err, context.Canceled) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.brokers[broker.NodeID]
	switch {
	case err == nil:
		state = link{answered: time.Now()}
	case errors.Is(err, os.ErrDeadlineExceeded):
		state.fail()
	default:
		state.fail()
		state.hangUps++
	}
	l.brokers[broker.NodeID] = state
}

func (l *link) fail() {
	l.lastFailure = time.Now()
	if l.firstFailure.IsZero() {
		l.firstFailure = l.lastFailure
	}
}

func (l *links) noteFailedRecord() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failedRecord = time.Now()
}

// diagnose says why a broker has not answered a record that was sent at a time. It returns
// errUnanswered if nothing is known to be wrong, as on a link that is merely slow.
func (l *links) diagnose(broker int32, sent time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.brokers[broker]
	failing := state.lastFailure.After(sent) && state.lastFailure.Sub(state.firstFailure) >= blip
	silent := state.lastFailure.IsZero() && min(time.Since(sent), time.Since(state.answered)) > quietFor
	switch {
	case failing && state.dialErr != nil:
		return state.dialErr
	case failing && state.hangUps >= maxHangUps:
		return errHangsUp
	case silent && !l.failedRecord.IsZero() && state.answered.Sub(l.failedRecord).Abs() < blip:
		return errStalled
	}
	return errUnanswered
}

// answeredWithin reports whether any broker has lately answered a produce request.
func (l *links) answeredWithin(d time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, state := range l.brokers {
		if time.Since(state.answered) < d {
			return true
		}
	}
	return false
}
