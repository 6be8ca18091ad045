package kafkaclient

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// anyBroker stands for whichever broker was tried last.
	anyBroker = -1
	// smallRequest is a size that no broker refuses.
	smallRequest = 16 << 10
)

// links watches a franz-go client's connections, whose failures it retries without telling.
type links struct {
	mu      sync.Mutex
	brokers map[int32]link
	open    map[net.Conn]bool
}

type link struct {
	err   error // nil if the last attempt worked
	since time.Time
	// hangUps counts the new connections in a row that were closed on a large produce request.
	// That is all a broker says of one over its socket.request.max.bytes.
	hangUps int
	fresh   bool
	answers int // to produce requests
}

func newLinks() *links { return &links{brokers: map[int32]link{}, open: map[net.Conn]bool{}} }

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (l *links) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, conn net.Conn, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.note(broker, err)
	state := l.brokers[broker.NodeID]
	state.fresh = err == nil
	l.brokers[broker.NodeID] = state
	if err == nil {
		l.open[conn] = true
	}
}

// OnBrokerDisconnect implements kgo.HookBrokerDisconnect.
func (l *links) OnBrokerDisconnect(_ kgo.BrokerMetadata, conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.open, conn)
}

// cut makes franz-go repeat its requests on new connections.
func (l *links) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.open {
		go conn.Close() // closing TLS may wait for the peer
	}
}

// holdAnswers keeps franz-go from acting on any answer, which it does only after OnBrokerE2E.
func (l *links) holdAnswers() (release func()) {
	l.mu.Lock()
	return l.mu.Unlock
}

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (l *links) OnBrokerE2E(broker kgo.BrokerMetadata, key int16, request kgo.BrokerE2E) {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := request.Err()
	l.note(broker, err)
	if key != kmsg.Produce.Int16() {
		return
	}
	state := l.brokers[broker.NodeID]
	if err == nil {
		state.hangUps = 0
		state.answers++
	} else if state.fresh && !errors.Is(err, os.ErrDeadlineExceeded) && (request.WriteErr != nil || request.BytesWritten > smallRequest) {
		state.hangUps++
	}
	state.fresh = false
	l.brokers[broker.NodeID] = state
}

func (l *links) note(broker kgo.BrokerMetadata, err error) {
	if err != nil {
		err = fmt.Errorf("broker %s:%d: %w", broker.Host, broker.Port, err)
	}
	for _, id := range [...]int32{broker.NodeID, anyBroker} {
		state := l.brokers[id]
		if state.err == nil {
			state.since = time.Now()
		}
		state.err = err
		l.brokers[id] = state
	}
}

func (l *links) snapshot() map[int32]link {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.brokers)
}

// failure says why the broker has been out of reach for at least d, if it has.
func (l link) failure(d time.Duration) error {
	if time.Since(l.since) < d {
		return nil
	}
	return l.err
}
