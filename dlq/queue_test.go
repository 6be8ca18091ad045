package dlq_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// incident is group g with the dead letter a1, behind which a2 and a3 wait.
func incident(t *testing.T) (*admintest.Group, *dlq.Queue, dlq.Action) {
	t.Helper()
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"), admintest.Key("sold"))
	g.Kill(admintest.Record("made", "a1", "a", "Position", "box:1"), "out of stock")
	g.Deliver(
		admintest.Record("made", "a2", "a", "Position", "box:2", "After", "made=a1"),
		admintest.Record("sold", "a3", "a", "Position", "box:3", "After", "made=a2"))
	queue, err := dlq.New(g.Pool, dlq.Config{Schema: g.Schema})
	g.Must(err)
	return g, queue, dlq.Action{Group: "g", Actor: "on-call", Reason: "restocked"}
}

func letterIDs(letters []dlq.Letter) (ids []string) {
	for _, l := range letters {
		ids = append(ids, l.ID)
	}
	return ids
}

func TestReplayRunsTheEventThenItsSuccessorsInOneGroupOnly(t *testing.T) {
	g, queue, action := incident(t)
	other := g.Group("other", admintest.Key("made"))
	other.Kill(admintest.Record("made", "a1", "a"), "another bug")
	g.Fix()
	other.Fix()

	g.Must(queue.Replay(t.Context(), action, "a1"))
	entries, err := queue.Audit(t.Context(), dlq.AuditFilter{})
	if err != nil || len(entries) != 1 || entries[0].Outcome != "pending" {
		t.Fatalf("audit before the run: %+v, %v", entries, err)
	}
	g.RunDue()
	other.RunDue()
	g.WantEffects("a1", "a2", "a3")
	other.WantEffects()
	g.Want(`SELECT group_name FROM stored_events`, "other")

	entries, err = queue.Audit(t.Context(), dlq.AuditFilter{Group: "g", EventID: "a1"})
	g.Must(err)
	want := dlq.AuditEntry{
		ID: entries[0].ID, At: entries[0].At, Role: g.Texts(`SELECT session_user::text`)[0], Actor: "on-call", Action: "replay",
		Reason: "restocked", Group: "g", EventID: "a1", Type: "made", Outcome: "handled", ActionID: entries[0].ActionID,
	}
	if len(entries) != 1 || entries[0] != want || want.At.IsZero() || want.ActionID == "" {
		t.Errorf("audit: got %+v, want %+v", entries, want)
	}
}

func TestAReplayThatFailsIsAuditedAndKeepsItsHistory(t *testing.T) {
	g, queue, action := incident(t)
	g.Break("a1", "still out")
	g.Must(queue.Replay(t.Context(), action, "a1"))
	g.RunDue()
	d, err := queue.Show(t.Context(), "g", "a1")
	if err != nil || d.State != dlq.Dead || d.Attempts != 1 || len(d.Failures) != 2 || d.Failures[0].Error != "out of stock" || d.Error != "still out" {
		t.Fatalf("after the replay: %+v, %v", d, err)
	}
	g.Fix()
	g.Must(queue.Replay(t.Context(), action, "a1"))
	g.RunDue()
	g.WantEffects("a1", "a2", "a3")
	g.Want(`SELECT outcome FROM audit_trail ORDER BY id`, "dead", "handled")
}

func TestOfManyOperatorsOneReplaysAndTheOthersAreTold(t *testing.T) {
	g, _, action := incident(t)
	g.Fix()
	// The strictest default, a small pool, and no prepared statements.
	queue, err := dlq.New(testenv.Pool(t, g.URL, func(c *pgxpool.Config) {
		c.MaxConns, c.ConnConfig.DefaultQueryExecMode = 2, pgx.QueryExecModeExec
		c.ConnConfig.RuntimeParams["default_transaction_isolation"] = "repeatable read"
	}), dlq.Config{Schema: g.Schema})
	g.Must(err)
	errs := make([]error, 8)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { errs[i] = queue.Replay(t.Context(), action, "a1") })
	}
	wg.Wait()
	told := slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	for _, err := range told {
		if len(told) != 7 || !errors.Is(err, dlq.ErrNotDead) || !strings.Contains(err.Error(), "already being replayed") {
			t.Errorf("%d were refused, one with: %v", len(told), err)
		}
	}
	g.RunDue()
	g.WantEffects("a1", "a2", "a3")
	g.Want(`SELECT outcome FROM audit_trail`, "handled")
	if err := queue.Replay(t.Context(), action, "a1"); !errors.Is(err, dlq.ErrNotFound) || !strings.Contains(err.Error(), "has handled it") {
		t.Errorf("a late replay: %v", err)
	}
}

func TestReplayOfARetryingEventEndsItsPause(t *testing.T) {
	g, queue, action := incident(t)
	g.On("b1", func() error { return errors.New("busy") })
	g.Deliver(admintest.Record("made", "b1", "b"))
	g.Fix()
	g.RunDue()
	g.WantEffects()
	g.Must(queue.Replay(t.Context(), action, "b1"))
	g.RunDue()
	g.WantEffects("b1")
}

func TestARefusedIDDoesNotStopTheOthers(t *testing.T) {
	g, queue, action := incident(t)
	g.Fix()
	err := queue.Replay(t.Context(), action, "a2", "no\x00such", "a1", "a1")
	if !errors.Is(err, dlq.ErrNotDead) || !errors.Is(err, dlq.ErrNotFound) || !strings.Contains(err.Error(), "a2 is not dead: it waits for a1") {
		t.Errorf("got %v", err)
	}
	g.RunDue()
	g.WantEffects("a1", "a2", "a3")
	g.Want(`SELECT event_id FROM audit_trail`, "a1")
}

func TestDiscardReleasesTheSuccessorsAndDropsLaterCopies(t *testing.T) {
	g, queue, action := incident(t)
	g.Fix()
	g.Must(queue.Discard(t.Context(), action, "a1"))
	g.RunDue()
	g.Deliver(admintest.Record("made", "a1", "a"))
	g.WantEffects("a2", "a3")
	g.Want(`SELECT event_id FROM stored_events`)
	g.Want(`SELECT action || ' ' || event_id || ' ' || outcome FROM audit_trail`, "discard a1 discarded")
}

func TestDiscardInTheMiddleOfAChainKeepsTheRestInOrder(t *testing.T) {
	g, queue, action := incident(t)
	g.Must(queue.Discard(t.Context(), action, "a2"))
	g.RunDue()
	g.WantEffects()
	g.Fix()
	g.Must(queue.Replay(t.Context(), action, "a1"))
	g.RunDue()
	g.WantEffects("a1", "a3")
}

func TestDiscardKeepsWhatKafkaMayLack(t *testing.T) {
	g, queue, action := incident(t)
	hook := admintest.Record("made", "hook", "a")
	hook.Offset = -1
	g.Deliver(hook)
	g.Kill(admintest.Record("made", "copied", "c"), "bug")
	g.Exec(`UPDATE failures SET copy_at = NULL WHERE event_id = 'copied'`)
	g.Exec(`INSERT INTO discarded_records VALUES (now() - interval '91 days', 'g', 'expired', 'made', '', '', '')`)
	g.Must(queue.Discard(t.Context(), action, "a1", "a2", "hook", "copied"))
	g.Want(`SELECT event_id || readable(record_key) || readable(record_value) FROM discarded_records ORDER BY 1`, `a1a{"n":1}`, `hooka{"n":1}`)
}

func TestARunningHandlerCannotCommitAnEventThatWasDiscarded(t *testing.T) {
	g, queue, action := incident(t)
	running, proceed := make(chan struct{}), make(chan struct{})
	g.On("a1", func() error {
		close(running)
		<-proceed
		return nil
	})
	g.Must(queue.Replay(t.Context(), action, "a1"))
	g.Run(nil)
	<-running
	result := make(chan error, 1)
	go func() { result <- queue.Discard(context.WithoutCancel(t.Context()), action, "a1") }()
	testenv.Eventually(t, "the discard", func() bool { return len(g.Texts(`SELECT event_id FROM inbox`)) > 0 })
	close(proceed)
	g.Must(<-result)
	g.AwaitEffects(2)
	g.WantEffects("a2", "a3")
	g.Want(`SELECT action || ' ' || outcome FROM audit_trail ORDER BY id`, "replay discarded", "discard discarded")
}

func TestListFiltersAndPages(t *testing.T) {
	g, queue, _ := incident(t)
	between, err := g.Store.Now(t.Context())
	g.Must(err)
	g.Kill(admintest.Record("sold", "b1", "b"), "bug")
	g.Group("other", admintest.Key("made")).Kill(admintest.Record("made", "c1", "c"), "bug")
	all, err := queue.List(t.Context(), dlq.Filter{})
	g.Must(err)
	want := dlq.Letter{
		Group: "g", ID: "a1", Type: "made", AggregateID: "a", CorrelationID: "request-a", State: dlq.Dead, Attempts: 1,
		Error: "out of stock", Blocked: 2, ParkedAt: all[0].ParkedAt, DeadAt: all[0].DeadAt, Seq: all[0].Seq,
	}
	if all[0] != want || want.DeadAt.Location() != time.UTC {
		t.Errorf("got %+v, want %+v", all[0], want)
	}
	for want, filter := range map[string]dlq.Filter{
		"a1 b1 c1": {},
		"c1":       {Group: "other"},
		"a1 c1":    {Type: "made"},
		"b1":       {AfterSeq: all[0].Seq, Limit: 1},
		"a2 a3":    {State: dlq.Waiting, AggregateID: "a"},
		"b1 c1":    {Since: between},
		"a1":       {Until: between},
		"":         {AggregateID: "' OR true --\x00\xff"},
	} {
		if got, err := queue.List(t.Context(), filter); err != nil || strings.Join(letterIDs(got), " ") != want {
			t.Errorf("%+v: got %v, %v, want %s", filter, letterIDs(got), err, want)
		}
	}
}

func TestShowGivesTheRecordAndWhatWaitsBehindIt(t *testing.T) {
	g, queue, _ := incident(t)
	for id, behind := range map[string]string{"a1": "a2 a3", "a2": "a3", "a3": ""} {
		d, err := queue.Show(t.Context(), "g", id)
		g.Must(err)
		if strings.Join(letterIDs(d.Behind), " ") != behind || string(d.Record.Value) != `{"n":1}` || d.Record.Header("Event-Id") != id {
			t.Errorf("%s: got %+v, want %s behind it", id, d, behind)
		}
	}
}

func TestBadRequestsAreNamedAndChangeNothing(t *testing.T) {
	g, queue, action := incident(t)
	ctx := t.Context()
	bare, err := dlq.New(g.Pool, dlq.Config{Schema: g.Schema + "_bare"})
	g.Must(err)
	second := func(_ any, err error) error { return err }
	for want, err := range map[string]error{
		"a reason is required":                    queue.Replay(ctx, dlq.Action{Group: "g", Reason: " "}, "a1"),
		"a group is required":                     queue.Discard(ctx, dlq.Action{Reason: "r"}, "a1"),
		"reason is not valid UTF-8":               queue.Discard(ctx, dlq.Action{Group: "g", Reason: "\x00"}, "a1"),
		"reason is 2001 bytes":                    queue.Discard(ctx, dlq.Action{Group: "g", Reason: strings.Repeat("r", 2001)}, "a1"),
		`unknown group "h": this database has g`:  queue.Replay(ctx, dlq.Action{Group: "h", Reason: "r"}, "a1"),
		`unknown group "i"`:                       second(queue.List(ctx, dlq.Filter{Group: "i"})),
		"group g has no event nope":               second(queue.Show(ctx, "g", "nope")),
		`state is "gone"`:                         second(queue.List(ctx, dlq.Filter{State: "gone"})),
		"limit is -1":                             second(queue.Audit(ctx, dlq.AuditFilter{Limit: -1})),
		schema.ErrNotMigrated.Error():             bare.Replay(ctx, action, "a1"),
		"pool is nil":                             second(dlq.New(nil, dlq.Config{})),
		`Config.Schema: schema name "a;" has ';'`: second(dlq.New(g.Pool, dlq.Config{Schema: "a;"})),
	} {
		if err == nil || !strings.HasPrefix(err.Error(), "dlq: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	g.Want(`SELECT action FROM audit`)
	g.Want(`SELECT event_id FROM dead_letters`, "a1")
}

func TestEraseEndsTheDeadAndListsWhatIsOnItsWay(t *testing.T) {
	g, queue, action := incident(t)
	erasure := dlq.Erasure{Match: []dlq.Field{{Name: "n", Value: "1"}}, Actor: action.Actor, Reason: "asked"}
	r, err := queue.Erase(t.Context(), erasure)
	g.Must(err)
	if want := (dlq.Erased{Group: "g", ID: "a1", Type: "made", State: "dead"}); len(r.Removed) != 1 || r.Removed[0] != want || len(r.UnderWay) != 2 {
		t.Errorf("got %+v", r)
	}
	g.RunDue()
	g.WantEffects("a2", "a3")
	if r, err = queue.Erase(t.Context(), erasure); err != nil || len(r.Removed)+len(r.UnderWay) != 0 {
		t.Errorf("again: got %+v, %v", r, err)
	}
	if _, err := queue.Erase(t.Context(), dlq.Erasure{Reason: "everything"}); err == nil {
		t.Error("an erasure that selects nothing was taken")
	}
}
