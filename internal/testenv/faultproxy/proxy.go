// Package faultproxy is a TCP proxy on loopback that breaks connections on demand.
package faultproxy

import (
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

type mode int

const (
	forwarding mode = iota
	refusing
	silent
)

// Proxy forwards connections to one address. Its methods may be called at any time
// from any goroutine.
type Proxy struct {
	listener net.Listener
	target   atomic.Pointer[string]
	running  sync.WaitGroup
	delay    atomic.Int64
	perByte  atomic.Int64
	trap     atomic.Pointer[trap]
	stall    atomic.Pointer[trap]
	shunned  atomic.Pointer[[]byte]

	requests, replyBytes atomic.Int64

	mu     sync.Mutex
	mode   mode
	closed bool
	links  map[*link]struct{}
}

// Start listens on a free loopback port and forwards to target, a host:port.
func Start(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, links: map[*link]struct{}{}}
	p.Retarget(target)
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serve(client) })
		}
	})
	return p, nil
}

// New is Start for a test, which closes the proxy at cleanup.
func New(t testing.TB, target string) *Proxy {
	t.Helper()
	p, err := Start(target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

// Postgres is New for a database's URL. It also returns the URL that goes through
// the proxy, without TLS so that CutAfterCommit can read the replies.
func Postgres(t testing.TB, databaseURL string) (p *Proxy, proxiedURL string) {
	t.Helper()
	address, err := url.Parse(databaseURL)
	if err != nil {
		t.Fatal(err)
	}
	if address.Port() == "" {
		address.Host += ":5432"
	}
	p = New(t, address.Host)
	query := address.Query()
	query.Set("sslmode", "disable")
	address.Host, address.RawQuery = p.Addr(), query.Encode()
	return p, address.String()
}

// Addr is the host:port that clients connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Retarget sends new connections to another host:port, as a virtual address does in a failover.
func (p *Proxy) Retarget(target string) { p.target.Store(&target) }

// Cut closes the open connections at both ends, silent ones too.
func (p *Proxy) Cut() { p.each(func(l *link) { l.cut() }) }

// Refuse cuts the open connections, and resets each new one until Restore.
func (p *Proxy) Refuse() {
	p.setMode(refusing)
	p.Cut()
}

// SilenceOpen makes the open connections swallow everything for good, as after a
// lost route: neither end learns even that the other has closed. New ones work.
func (p *Proxy) SilenceOpen() { p.each(func(l *link) { l.silent.Store(true) }) }

// Silence is SilenceOpen, also for each connection made until Restore.
func (p *Proxy) Silence() {
	p.setMode(silent)
	p.SilenceOpen()
}

// Shun silences each connection as soon as its client sends marker, such as its name, until the
// function that it returns is called. Restore does not end it.
func (p *Proxy) Shun(marker string) (end func()) {
	p.shunned.Store(new([]byte(marker)))
	return func() { p.shunned.Store(nil) }
}

// Delay holds every reply back for d, without limiting throughput.
func (p *Proxy) Delay(d time.Duration) { p.delay.Store(int64(d)) }

// Throttle limits what each connection sends to the server.
func (p *Proxy) Throttle(bytesPerSecond int64) { p.perByte.Store(int64(time.Second) / bytesPerSecond) }

// Traffic returns how often clients have sent something, and the size of all replies.
func (p *Proxy) Traffic() (requests, replyBytes int64) { return p.requests.Load(), p.replyBytes.Load() }

// CutAfterCommit cuts the next connection on which Postgres confirms a COMMIT,
// in place of that reply: the transaction holds, and its client cannot know.
// The channel is closed when that has happened.
func (p *Proxy) CutAfterCommit() <-chan struct{} {
	return p.CutAtReply("C\x00\x00\x00\x0bCOMMIT\x00")
}

// CutAtReply cuts the next connection whose server sends marker, in place of that
// reply, and then closes the channel. It replaces an earlier call's wish.
func (p *Proxy) CutAtReply(marker string) <-chan struct{} {
	t := &trap{marker: []byte(marker), sprung: make(chan struct{})}
	p.trap.Store(t)
	return t.sprung
}

// StallAt carries the next connection on which either end sends marker up to there, and then closes
// the channel. That connection stays silent, and the sender's further bytes are not even read.
func (p *Proxy) StallAt(marker string) <-chan struct{} {
	t := &trap{marker: []byte(marker), sprung: make(chan struct{})}
	p.stall.Store(t)
	return t.sprung
}

// Restore ends Refuse, Silence, Delay, Throttle and a pending CutAtReply. Connections
// that went silent stay so until Cut.
func (p *Proxy) Restore() {
	p.setMode(forwarding)
	p.Delay(0)
	p.perByte.Store(0)
	p.trap.Store(nil)
}

// Close cuts everything and returns once the proxy's goroutines have ended.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	_ = p.listener.Close()
	p.Cut()
	p.running.Wait()
}

func (p *Proxy) setMode(m mode) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mode = m
}

func (p *Proxy) each(do func(*link)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		do(l)
	}
}
