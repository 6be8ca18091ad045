package faultproxy

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// link is one client's connection and, unless it was born silent, the server's.
type link struct {
	cut    context.CancelFunc
	silent atomic.Bool
}

type trap struct {
	marker []byte
	sprung chan struct{}
}

// spring takes the trap that is set, if data has its marker.
func spring(set *atomic.Pointer[trap], data []byte) *trap {
	if t := set.Load(); t != nil && bytes.Contains(data, t.marker) && set.CompareAndSwap(t, nil) {
		return t
	}
	return nil
}

// chunk is one read's bytes on their way to the other end.
type chunk struct {
	data []byte
	due  time.Time
}

func (p *Proxy) admit(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.mode == refusing {
		return false
	}
	l.silent.Store(p.mode == silent)
	p.links[l] = struct{}{}
	return true
}

func (p *Proxy) serve(client net.Conn) {
	ctx, cut := context.WithCancel(context.Background())
	defer cut()
	l := &link{cut: cut}
	if !p.admit(l) {
		if tcp, ok := client.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0) // close with a reset
		}
		_ = client.Close()
		return
	}
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.links, l)
	}()
	var pumps sync.WaitGroup
	defer pumps.Wait()
	defer client.Close()
	if l.silent.Load() {
		pumps.Go(func() { p.pump(ctx, l, client, nil, false) })
		<-ctx.Done()
		return
	}
	server, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, "tcp", *p.target.Load())
	if err != nil {
		return
	}
	defer server.Close()
	pumps.Go(func() { p.pump(ctx, l, client, server, false) })
	pumps.Go(func() { p.pump(ctx, l, server, client, true) })
	<-ctx.Done()
}

// pump carries one direction until it ends, and passes that on unless the link is silent.
func (p *Proxy) pump(ctx context.Context, l *link, from, to net.Conn, replies bool) {
	queue := make(chan chunk, 1024)
	var writer sync.WaitGroup
	writer.Go(func() {
		for c := range queue {
			if wait := time.Until(c.due); wait > 0 {
				select {
				case <-time.After(wait):
				case <-ctx.Done():
				}
			}
			if !l.silent.Load() && ctx.Err() == nil {
				_, _ = to.Write(c.data) // the opposite pump notices a broken connection
			}
		}
	})
	buffer := make([]byte, 64<<10)
	var stalled *trap
	for stalled == nil {
		n, err := from.Read(buffer)
		if err != nil {
			break
		}
		if marker := p.shunned.Load(); !replies && marker != nil && bytes.Contains(buffer[:n], *marker) {
			l.silent.Store(true)
		}
		if l.silent.Load() {
			continue
		}
		c := chunk{data: bytes.Clone(buffer[:n])}
		if stalled = spring(&p.stall, c.data); stalled != nil {
			c.data, _, _ = bytes.Cut(c.data, stalled.marker)
		}
		if replies {
			if t := spring(&p.trap, c.data); t != nil {
				l.cut()
				close(t.sprung)
				break
			}
			c.due = time.Now().Add(time.Duration(p.delay.Load()))
			p.replyBytes.Add(int64(n))
		} else {
			p.requests.Add(1)
			time.Sleep(time.Duration(int64(n) * p.perByte.Load()))
		}
		queue <- c
	}
	close(queue)
	writer.Wait()
	if stalled != nil {
		l.silent.Store(true)
		close(stalled.sprung)
	}
	if !l.silent.Load() {
		l.cut()
	}
}
