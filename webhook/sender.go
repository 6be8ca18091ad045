package webhook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	// maxReply bounds a reply's headers, and separately its body.
	maxReply = 64 << 10
	// replyPatience is how long a body is read for, which only keeps the connection reusable.
	replyPatience = 250 * time.Millisecond
	maxRetryAfter = time.Hour
	// untilResumed is a wait that only an operator ends.
	untilResumed = 100 * 365 * 24 * time.Hour
)

// sender posts to one endpoint. Its errors are stored and logged, so they hold
// nothing of the URL but the host, and no text from the endpoint, which may echo it.
type sender struct {
	url     *url.URL
	keys    keyring
	timeout time.Duration
	// transport is used without an http.Client, so nothing can follow a redirect.
	transport *http.Transport
}

func newSender(to Endpoint) (*sender, error) {
	u, err := url.Parse(to.URL)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" {
		return nil, errors.New("Endpoint.URL is not of the form https://host/path")
	}
	if to.Timeout < 0 {
		return nil, fmt.Errorf("Endpoint.Timeout is %s, want a positive duration", to.Timeout)
	}
	s := &sender{url: u, timeout: cmp.Or(to.Timeout, 15*time.Second)}
	if s.keys, err = parseSecrets("Endpoint.Secrets", to.Secrets); err != nil {
		return nil, err
	}
	dialer := &net.Dialer{Timeout: s.timeout, Control: refusePrivate}
	if to.AllowPrivate {
		dialer.Control = nil
	}
	s.transport = &http.Transport{
		Proxy:                  nil, // the dial rule would judge the proxy's address, not the endpoint's
		DialContext:            dialer.DialContext,
		TLSClientConfig:        to.TLS.Clone(),
		TLSHandshakeTimeout:    s.timeout,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxReply,
		MaxIdleConnsPerHost:    16,
		IdleConnTimeout:        30 * time.Second,
	}
	return s, nil
}

func (s *sender) post(ctx context.Context, id string, body []byte) error {
	ctx, cancel := context.WithTimeoutCause(ctx, s.timeout, fmt.Errorf("the endpoint did not answer within %s", s.timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url.String(), bytes.NewReader(body))
	if err != nil {
		return retry.Permanent(errors.New("Endpoint.URL makes no valid request"))
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	// Of the context only the trace leaves: its baggage is for our own services.
	trace := envelope.Envelope{}.Inherit(ctx)
	request.Header = http.Header{
		"Content-Type":  {"application/json"},
		"User-Agent":    {"eventkit"},
		"Traceparent":   {trace.TraceParent},
		headerID:        {id},
		headerTimestamp: {timestamp},
		headerSignature: {s.keys.sign(id, timestamp, body)},
		// Not sent. It lets net/http try again when a kept connection turns out to be closed.
		"Idempotency-Key": nil,
	}
	if trace.TraceState != "" {
		request.Header.Set(envelope.HeaderTraceState, trace.TraceState)
	}
	if user := s.url.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	reply, err := s.transport.RoundTrip(request)
	if err != nil {
		// With no answer, the endpoint is down. Permanent, if that is in the error, still wins.
		return retry.Unavailable(cmp.Or(context.Cause(ctx), explain(err)), 0)
	}
	defer reply.Body.Close()
	defer time.AfterFunc(replyPatience, cancel).Stop()
	_, _ = io.CopyN(io.Discard, reply.Body, maxReply) // the status alone decides
	return judge(reply.StatusCode, reply.Header, time.Now())
}

// explain keeps of a transport's error only what is known to quote nothing.
func explain(err error) error {
	if network, ok := errors.AsType[*net.OpError](err); ok {
		if errors.Is(network, errPrivate) {
			return retry.Permanent(network)
		}
		return network
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return certificate
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return errors.New("the endpoint does not speak TLS")
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the endpoint closed the connection without an answer")
	}
	return errors.New("the endpoint gave no valid HTTP answer")
}

// judge turns an answer into a handler's result.
func judge(status int, header http.Header, now time.Time) error {
	if status/100 == 2 {
		return nil
	}
	err := errors.New(strings.TrimSpace(fmt.Sprintf("the endpoint answered %d %s", status, http.StatusText(status))))
	switch {
	case status == http.StatusGone:
		return retry.Unavailable(fmt.Errorf("%w: ask the partner, and then run eventctl group resume", err), untilResumed)
	case status == http.StatusTooManyRequests:
		// It names a wait even if the partner does not, since only that never spends an attempt.
		return retry.Unavailable(err, cmp.Or(retryAfter(header, now), retry.Probes.Initial))
	case status/100 == 5:
		return retry.Unavailable(err, retryAfter(header, now))
	case status/100 == 3:
		err = fmt.Errorf("%w, and redirects are not followed: correct Endpoint.URL", err)
	}
	return retry.After(err, retryAfter(header, now))
}

// retryAfter returns the pause that an answer asks for, from 0 to maxRetryAfter.
func retryAfter(header http.Header, now time.Time) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// A date is by the endpoint's clock, so it is measured from that where possible.
	if theirs, err := http.ParseTime(header.Get("Date")); err == nil {
		now = theirs
	}
	return min(max(at.Sub(now), 0), maxRetryAfter)
}
