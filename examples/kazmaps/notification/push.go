package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/topics"
)

// pushesPerSecond stays below the provider's quota, since requests can bunch on their way.
const pushesPerSecond = 5

// pushRequested is the service's own event. It commits with the notification, so the handler
// that decides what to say never waits for the provider.
type pushRequested struct {
	UserID int64  `json:"user_id"`
	Text   string `json:"text"`
}

func (pushRequested) Spec() event.Spec {
	return event.Spec{Type: topics.Name("notification", "push", "requested"), Publisher: "notification", Internal: true}
}

// AggregateID keeps one user's pushes in order.
func (p pushRequested) AggregateID() string { return fmt.Sprint("pushes:", p.UserID) }

var catalog = event.MustCatalog(pushRequested{})

// send is a job: it holds no transaction and no connection while the provider answers.
func send(ctx context.Context, e event.Event[pushRequested]) error {
	body, err := json.Marshal(e.Payload)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, os.Getenv("PROVIDER_URL")+"/pushes", bytes.NewReader(body)) //nolint:gosec // the operator's URL
	if err != nil {
		return err
	}
	// A job runs at least once, and by this key the provider knows a repeat.
	request.Header.Set("Idempotency-Key", e.ID)
	response, err := http.DefaultClient.Do(request) //nolint:gosec // as above
	if err != nil {
		return dlq.Unavailable(err, 0)
	}
	defer response.Body.Close()

	refusal := fmt.Errorf("the provider answered %s", response.Status)
	switch response.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		// No event is at fault, so all pushes wait, and none spends an attempt.
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		return dlq.Unavailable(refusal, time.Duration(seconds)*time.Second)
	case http.StatusBadRequest:
		return dlq.Permanent(refusal)
	}
	return refusal
}
