package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/consume"
	"github.com/kazmaps/eventkit/internal/consume/intake"
	"github.com/kazmaps/eventkit/internal/retry"
)

// ReceiverConfig configures [NewReceiver]. Only Secrets is required.
type ReceiverConfig struct {
	// Secrets are all accepted, so that the sender can move from one to the next.
	Secrets []string
	// Tolerance is how far a request's timestamp may be from now, either way.
	// Default 5 min.
	Tolerance time.Duration
	// MaxBodyBytes bounds a request's body. Default 900 KiB, so that a dead letter
	// fits in a Kafka record.
	MaxBodyBytes int64
}

type receiver struct {
	engine    *consume.Engine
	keys      keyring
	tolerance time.Duration
	maxBody   int64
	storing   *retry.Outage
}

// NewReceiver returns a handler that gives signed events to c's handlers. Whoever
// holds a secret can send any type that c handles, so give each sender a Consumer of
// its own. Jobs, retries and replays need c.Run, whose broker may be nil.
//
// It answers 204 once the event has taken effect or is stored, and also for a repeat
// and for a type that the group does not handle. A request that is forged, stale,
// oversized or malformed gets a 4xx and stores nothing. When the event could not be
// stored the answer is 503, and the sender must try again.
//
// Events are deduplicated by the document's eventId, and not ordered.
func NewReceiver(c *inbox.Consumer, config ReceiverConfig) (http.Handler, error) {
	keys, err := parseSecrets("ReceiverConfig.Secrets", config.Secrets)
	switch {
	case c == nil:
		return nil, errors.New("webhook: the consumer is nil")
	case err != nil:
		return nil, fmt.Errorf("webhook: %w", err)
	case config.Tolerance < 0 || 0 < config.Tolerance && config.Tolerance < time.Second:
		return nil, fmt.Errorf("webhook: ReceiverConfig.Tolerance is %s, want a second or more", config.Tolerance)
	case config.MaxBodyBytes < 0:
		return nil, fmt.Errorf("webhook: ReceiverConfig.MaxBodyBytes is %d, want a positive size", config.MaxBodyBytes)
	}
	engine := (*consume.Engine)(c)
	logger := engine.Config().Logger.With("service", engine.Config().Service, "group", engine.Config().Group)
	return &receiver{
		engine: engine, keys: keys,
		tolerance: cmp.Or(config.Tolerance, 5*time.Minute),
		maxBody:   cmp.Or(config.MaxBodyBytes, 900<<10),
		storing:   retry.NewOutage(logger, "webhook: storing received events"),
	}, nil
}

// refusal is an answer other than 204.
type refusal struct {
	status int
	reason string
}

func (h *receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, no := h.authenticate(w, r)
	if no == nil {
		no = h.store(r, body)
	}
	if no != nil {
		http.Error(w, retry.Printable(no.reason), no.status)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

// authenticate returns the body of a request that a holder of a secret signed just now.
func (h *receiver) authenticate(w http.ResponseWriter, r *http.Request) ([]byte, *refusal) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return nil, &refusal{http.StatusMethodNotAllowed, "a webhook is a POST"}
	}
	id, timestamp := r.Header.Get(headerID), r.Header.Get(headerTimestamp)
	signature := strings.Join(r.Header.Values(headerSignature), " ")
	seconds, err := strconv.ParseInt(timestamp, 10, 64)
	now, tolerance := time.Now().Unix(), int64(h.tolerance/time.Second)
	tooLarge := &refusal{http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is over %d bytes", h.maxBody)}
	switch {
	case id == "" || timestamp == "" || signature == "":
		return nil, &refusal{http.StatusBadRequest, "headers webhook-id, webhook-timestamp and webhook-signature are required"}
	case strings.Contains(id, "."):
		// With one, the signed text could be split into another id, time and body.
		return nil, &refusal{http.StatusBadRequest, "webhook-id contains a '.'"}
	case err != nil:
		return nil, &refusal{http.StatusBadRequest, "webhook-timestamp is not a number of seconds since 1970"}
	case seconds < now-tolerance || seconds > now+tolerance:
		return nil, &refusal{http.StatusUnauthorized, fmt.Sprintf("webhook-timestamp is more than %s from now", h.tolerance)}
	case r.ContentLength > h.maxBody:
		return nil, tooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, h.maxBody))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge
	}
	if err != nil {
		return nil, &refusal{http.StatusBadRequest, "the body is incomplete"}
	}
	if !h.keys.verify(signature, id, timestamp, body) {
		return nil, &refusal{http.StatusUnauthorized, "no signature matches"}
	}
	return body, nil
}

func (h *receiver) store(r *http.Request, body []byte) *refusal {
	var e envelope.Envelope
	if err := e.UnmarshalJSON(body); err != nil {
		return &refusal{http.StatusBadRequest, err.Error()}
	}
	// The other headers are not signed, so they must not decide anything.
	record := envelope.Record{Offset: -1, Time: time.Now(), Key: []byte(e.AggregateID), Value: body, Headers: map[string]string{}}
	if parent := r.Header.Get(envelope.HeaderTraceParent); parent != "" && len(parent) <= maxTraceParent {
		record.Headers[envelope.HeaderTraceParent] = parent
		if state := strings.Join(r.Header.Values(envelope.HeaderTraceState), ","); state != "" && len(state) <= maxTraceState {
			record.Headers[envelope.HeaderTraceState] = state
		}
	}
	// A sender that hangs up does not cancel the handler: one that is slower than the
	// sender's patience would otherwise start again at every delivery, and never end.
	ctx := context.WithoutCancel(r.Context())
	_, err := h.engine.Receive(ctx, record)
	if errors.Is(err, intake.ErrUnreadable) {
		return &refusal{http.StatusBadRequest, err.Error()}
	}
	h.storing.Observe(ctx, err)
	if err != nil {
		return &refusal{http.StatusServiceUnavailable, "the event could not be stored: send it again later"}
	}
	return nil
}

const (
	// maxTraceParent leaves room for later versions of the header, which has 55 bytes today.
	maxTraceParent = 256
	// maxTraceState is about the longest that the header's 32 members can be.
	maxTraceState = 16 << 10
)
