package inbox_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/kafka"
)

var (
	_ inbox.Broker   = (*kafka.Broker)(nil)
	_ inbox.Progress = (*kafka.Broker)(nil)
)

func mentions(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.HasPrefix(err.Error(), "inbox: ") || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error of the inbox that says %q", err, want)
	}
}

func TestABadConfigNamesItsField(t *testing.T) {
	t.Parallel()
	pool, _ := testenv.Schema(t)
	for field, config := range map[string]inbox.Config{
		"Config.Service":        {},
		"Config.Group":          {Service: "s", Group: "a\x00"},
		"Config.Schema":         {Service: "s", Schema: `x"; DROP`},
		"Config.Retry.Attempts": {Service: "s", Retry: dlq.Retry{Attempts: -1}},
		"Config.Retry.Initial":  {Service: "s", Retry: dlq.Retry{Initial: -1}},
		"Config.Retry.Max":      {Service: "s", Retry: dlq.Retry{Initial: time.Minute, Max: time.Second}},
		"Config.Concurrency":    {Service: "s", Concurrency: -1},
		"Config.HandlerTimeout": {Service: "s", HandlerTimeout: 1000 * time.Hour},
		"Config.Retention":      {Service: "s", Retention: -1},
		"Config.AbsentAfter":    {Service: "s", AbsentAfter: -1},
	} {
		_, err := inbox.New(pool, config)
		mentions(t, err, field)
	}
	_, err := inbox.New(nil, inbox.Config{Service: "s"})
	mentions(t, err, "pool")
}

func nothing[T any](context.Context, pgx.Tx, T) error { return nil }

func TestRunReportsWhatWaitingCannotMend(t *testing.T) {
	t.Parallel()
	pool, schema := testenv.Schema(t)
	with := func(option inbox.Option) func(*inbox.Consumer) {
		return func(c *inbox.Consumer) { inbox.Handle(c, nothing[event.Event[opened]], option) }
	}
	for want, register := range map[string]func(*inbox.Consumer){
		"no handler":   func(*inbox.Consumer) {},
		"call Migrate": func(c *inbox.Consumer) { inbox.Handle(c, nothing[event.Event[opened]]) },
		"pointer":      func(c *inbox.Consumer) { inbox.Handle(c, nothing[event.Event[*opened]]) },
		"is nil":       func(c *inbox.Consumer) { inbox.Handle[opened](c, nil) },
		"two handlers": func(c *inbox.Consumer) {
			inbox.Handle(c, nothing[event.Event[opened]])
			inbox.HandleBatch(c, nothing[[]event.Event[opened]])
		},
		"1 is internal to service media":          func(c *inbox.Consumer) { inbox.Handle(c, nothing[event.Event[event.MediaProcessing]]) },
		"processing is internal to service media": func(c *inbox.Consumer) { inbox.HandleRaw(c, []string{"media.processing"}, nothing[inbox.Raw]) },
		"no topic":               func(c *inbox.Consumer) { inbox.HandleRaw(c, nil, nothing[inbox.Raw]) },
		"a b":                    func(c *inbox.Consumer) { inbox.HandleRaw(c, []string{"a b"}, nothing[inbox.Raw]) },
		"HandleBatch only":       func(c *inbox.Consumer) { inbox.Handle(c, nothing[event.Event[opened]], inbox.BatchSize(2)) },
		"Timeout is 0s":          with(inbox.Timeout(0)),
		"Timeout is 1000h":       with(inbox.Timeout(1000 * time.Hour)),
		"Retry.Attempts":         with(inbox.Retry(dlq.Retry{Attempts: -1})),
		"Concurrency is 0":       with(inbox.Concurrency(0)),
		"RateLimit is 0 per 1s":  with(inbox.RateLimit(0, time.Second)),
		"RateLimit is 5 per 1ns": with(inbox.RateLimit(5, 1)),
		"Coalesce is -1":         with(inbox.Coalesce(-1)),
		"not an option of jobs": func(c *inbox.Consumer) {
			inbox.HandleJob(c, func(context.Context, event.Event[opened]) error { return nil }, inbox.Coalesce(2))
		},
		"jobs or batches":    func(c *inbox.Consumer) { inbox.HandleBatch(c, nothing[[]event.Event[opened]], inbox.Coalesce(2)) },
		`pattern "*"`:        func(c *inbox.Consumer) { inbox.HandleRaw(c, []string{"*"}, nothing[inbox.Raw]) },
		`pattern "door.*.x"`: func(c *inbox.Consumer) { inbox.HandleRaw(c, []string{"door.*.x"}, nothing[inbox.Raw]) },
		"given to Use":       func(c *inbox.Consumer) { c.Use(nil) },
		"given to OnFailure": func(c *inbox.Consumer) { c.OnFailure(nil) },
		"BatchSize is 0":     func(c *inbox.Consumer) { inbox.HandleBatch(c, nothing[[]event.Event[opened]], inbox.BatchSize(0)) },
	} {
		c, err := inbox.New(pool, inbox.Config{Service: "lights", Schema: schema, Logger: testenv.Logger(t)})
		testenv.Check(t, err)
		register(c)
		mentions(t, c.Run(t.Context(), nil), want)
	}
}

func TestARunningConsumerRefusesASecondRunAndLateHandlers(t *testing.T) {
	t.Parallel()
	pool, schema := testenv.Schema(t)
	c, err := inbox.New(pool, inbox.Config{Service: "lights", Schema: schema})
	testenv.Check(t, err)
	testenv.Check(t, c.Migrate(t.Context()))
	inbox.Handle(c, nothing[event.Event[opened]])
	result := make(chan error)
	go func() { result <- c.Run(t.Context(), nil) }()
	testenv.Eventually(t, "a healthy consumer", func() bool { return c.Health(t.Context()) == nil })
	mentions(t, c.Run(t.Context(), nil), "already running")
	inbox.Handle(c, nothing[event.Event[closed]])
	mentions(t, <-result, "after Run began")
}
