package acceptance

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/webhook"
)

var webhookKey = []byte("the key of the test's own receivers")

// entrances has a group for each way by which an event comes to a handler: from Kafka to
// Handle (the system's own group), HandleSQL, HandleJob and a Router, and as a webhook to
// Handle and HandleJob.
type entrances struct {
	*system
	groups    []string
	consumers []*inbox.Consumer // those that run
	receivers []http.Handler
	stops     []func()
	// calls counts those of all handlers. A job's counts from its start.
	calls atomic.Int64
	// hesitant makes each event's first calls in a group end with these errors.
	hesitant atomic.Pointer[[]error]
}

func (s *system) openEntrances() *entrances {
	e := &entrances{system: s}
	e.run(s.group, s.broker, e.plain)
	e.run(s.group+"-sql", s.broker, e.sql)
	e.run(s.group+"-job", s.broker, e.job)
	e.receive(e.run(s.group+"-hook", nil, e.plain))
	e.receive(e.run(s.group+"-hook-job", nil, e.job))
	e.route(s.group + "-router")
	e.awaitHealthy()
	return e
}

func (e *entrances) close() {
	for _, stop := range e.stops {
		stop()
	}
}

func (e *entrances) plain(c *inbox.Consumer, group string) { e.handle(c, e.effect(group)) }

func (e *entrances) sql(c *inbox.Consumer, group string) {
	e.handleSQL(c, func(ctx context.Context, tx *sql.Tx, env envelope.Envelope, p step) error {
		_, err := tx.ExecContext(ctx, insertEffect, group, p.Account, p.N, env.ID)
		return err
	})
}

func (e *entrances) job(c *inbox.Consumer, group string) {
	e.handleJob(c, func(ctx context.Context, env envelope.Envelope, p step) error {
		stored, err := inbox.Step(ctx, "copy", func(context.Context) (step, error) { return p, nil })
		if err != nil {
			return err
		}
		return inbox.Complete(ctx, func(tx pgx.Tx) error { return e.effect(group)(ctx, tx, env, stored) })
	}, inbox.RateLimit(100, time.Second))
}

func (e *entrances) run(group string, broker inbox.Broker, register func(*inbox.Consumer, string)) *inbox.Consumer {
	c := e.bareConsumer(group)
	register(c, group)
	var (
		mu    sync.Mutex
		calls = map[string]int{}
	)
	c.Use(func(ctx context.Context, env envelope.Envelope, next func(context.Context) error) error {
		e.calls.Add(1)
		mu.Lock()
		earlier := calls[env.ID]
		calls[env.ID]++
		mu.Unlock()
		if errs := e.hesitant.Load(); errs != nil && earlier < len(*errs) {
			return (*errs)[earlier]
		}
		return next(ctx)
	})
	e.stops = append(e.stops, testenv.Go(e.t, func(ctx context.Context) error { return c.Run(ctx, broker) }))
	e.groups, e.consumers = append(e.groups, group), append(e.consumers, c)
	return c
}

func (e *entrances) receive(c *inbox.Consumer) {
	receiver, err := webhook.NewReceiver(c, webhook.ReceiverConfig{Secrets: []string{"whsec_" + base64.StdEncoding.EncodeToString(webhookKey)}})
	e.check(err)
	e.receivers = append(e.receivers, receiver)
}

func (e *entrances) route(group string) {
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	e.check(err)
	deadLetters, err := dlq.Middleware(e.broker, dlq.MiddlewareConfig{Group: group, Logger: e.logger, Retry: dlq.Retry{Attempts: attempts, Initial: 20 * time.Millisecond}})
	e.check(err)
	subscriber, err := e.broker.Subscriber(group)
	e.check(err)
	router.AddMiddleware(deadLetters, inbox.Middleware(e.bareConsumer(group)))
	for _, topic := range []string{e.odd, e.even} {
		router.AddConsumerHandler(topic, topic, subscriber, func(msg *message.Message) error {
			e.calls.Add(1)
			var p step
			tx, _ := inbox.TxFromContext(msg.Context())
			if err := json.Unmarshal(msg.Payload, &p); err != nil {
				return err
			}
			return e.effect(group)(msg.Context(), tx, envelope.Envelope{ID: msg.UUID}, p)
		})
	}
	e.stops = append(e.stops, testenv.Go(e.t, func(ctx context.Context) error { return errors.Join(router.Run(ctx), subscriber.Close()) }))
	e.groups = append(e.groups, group)
}

// sending is a step that is in the outbox, and that a webhook's sender has yet to deliver.
type sending struct {
	step
	id   string
	body []byte
}

func (e *entrances) publish(account string, n int) sending {
	added := e.event(account, n)
	e.check(e.commit(e.t.Context(), added))
	records, err := event.Encode(e.t.Context(), publisher, added)
	e.check(err)
	env, err := envelope.Read(records[0])
	e.check(err)
	body, err := env.Document(records[0].Value)
	e.check(err)
	return sending{step{Account: account, N: n}, env.ID, body}
}

// post makes one try at all the receivers at once, and returns their answers.
func (e *entrances) post(s sending) []int {
	var wg sync.WaitGroup
	answers := make([]int, len(e.receivers))
	for i, receiver := range e.receivers {
		wg.Go(func() {
			now, mac := strconv.FormatInt(time.Now().Unix(), 10), hmac.New(sha256.New, webhookKey)
			_, _ = fmt.Fprintf(mac, "%s.%s.%s", s.id, now, s.body)
			request := httptest.NewRequestWithContext(e.t.Context(), http.MethodPost, "/", bytes.NewReader(s.body))
			request.Header.Set("Webhook-Id", s.id)
			request.Header.Set("Webhook-Timestamp", now)
			request.Header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
			answer := httptest.NewRecorder()
			receiver.ServeHTTP(answer, request)
			answers[i] = answer.Code
		})
	}
	wg.Wait()
	return answers
}

func (e *entrances) wantRefused(s sending) {
	e.t.Helper()
	if answers := e.post(s); slices.ContainsFunc(answers, func(code int) bool { return code != http.StatusServiceUnavailable }) {
		e.t.Errorf("the receivers answered %v, want 503 of each", answers)
	}
}

// finish delivers the webhook as a sender would, and waits for the step's effect in every group.
func (e *entrances) finish(s sending) {
	e.t.Helper()
	testenv.Eventually(e.t, "the webhooks are accepted", func() bool {
		return !slices.ContainsFunc(e.post(s), func(code int) bool { return code != http.StatusNoContent })
	})
	for _, group := range e.groups {
		e.awaitIn(group, s.Account, s.N)
	}
}

func (e *entrances) awaitHealthy() {
	e.t.Helper()
	for _, c := range e.consumers {
		testenv.Eventually(e.t, "Health is nil", func() bool { return c.Health(e.t.Context()) == nil })
	}
}

func (s *system) awaitUnhealthy(c *inbox.Consumer, cause string) {
	s.t.Helper()
	testenv.Eventually(s.t, fmt.Sprintf("Health says %q", cause), func() bool {
		err := c.Health(s.t.Context())
		return err != nil && strings.Contains(err.Error(), cause)
	})
}

// exercise has every group write and read each of the consumer's tables: its events meet an
// outage, a snooze and a failure, and a pause.
func (e *entrances) exercise(account string) {
	e.t.Helper()
	e.hesitant.Store(&[]error{dlq.Unavailable(errors.New("it is down: 503"), 10*time.Millisecond), dlq.Snooze(10 * time.Millisecond), errors.New("ошибка 7")})
	e.finish(e.publish(account, 1))
	e.hesitant.Store(nil)
	e.eventctl(0, "group", "pause", "--group", e.group, "--reason", "a rest", "--for", "1h")
	second := e.publish(account, 2)
	e.eventctl(0, "group", "resume", "--group", e.group, "--reason", "it is over")
	e.finish(second)
	e.finish(second)
	e.awaitHealthy()
}
