package inbox_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestAFailureIsRetriedUntilItSucceeds(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	c := r.consumer(inbox.Config{})
	var calls atomic.Int64
	inbox.Handle(c, recording[opened](func(context.Context, pgx.Tx, string) error {
		if calls.Add(1) < 3 {
			return errors.New("not yet")
		}
		return nil
	}))
	r.run(c)
	r.add(opening("a1"), opening("a2"))
	r.await(effectsSQL, "a1 a2")
	r.expect(storedSQL, "")
	if calls.Load() != 4 || r.size(openedTopic+".dlq") != 0 {
		t.Errorf("%d calls and %d dead letters, want 4 and 0", calls.Load(), r.size(openedTopic+".dlq"))
	}
}

func TestReplicasTogetherMakeNoMoreAttemptsThanConfigured(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	var calls atomic.Int64
	for range 3 {
		c := r.consumer(inbox.Config{Retry: dlq.Retry{Attempts: 20, Max: time.Millisecond}})
		inbox.Handle(c, recording[opened](func(context.Context, pgx.Tx, string) error {
			calls.Add(1)
			return errors.New("never")
		}))
		r.run(c)
	}
	// Parked from the start, so that no rebalance interrupts an attempt.
	r.send(r.forge(opening("a1"), "Position", "x:2", "After", openedTopic+"=gone"), r.forge(opening("b1"), "Position", "x:2", "After", openedTopic+"=gone"))
	r.await(storedSQL, "dead/20 dead/20")
	if calls.Load() != 40 {
		t.Errorf("%d calls, want 40", calls.Load())
	}
}

func TestADeadLetterIsTheRecordWithItsCause(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	c := r.consumer(inbox.Config{})
	var calls atomic.Int64
	inbox.Handle(c, recording[opened](func(context.Context, pgx.Tx, string) error {
		calls.Add(1)
		return errors.New("no bulb \x00\xff" + strings.Repeat("!", 1<<20))
	}))
	r.run(c)
	e := opening("a1")
	r.add(e)
	original, letter := r.read(openedTopic, 1)[0], r.read(openedTopic+".dlq", 1)[0]
	if !bytes.Equal(letter.Key, original.Key) || !bytes.Equal(letter.Value, original.Value) {
		t.Errorf("the copy has key %q and value %q", letter.Key, letter.Value)
	}
	want := original.Headers
	want["Event-Id"], want["Dlq-Group"], want["Dlq-Attempts"], want["Dlq-Partition"], want["Dlq-Offset"], want["topic_poisoned"] = e.ID, "lights", "3", "0", "0", openedTopic
	for name, value := range want {
		if letter.Headers[name] != value {
			t.Errorf("header %s is %q, want %q", name, letter.Headers[name], value)
		}
	}
	if reason := letter.Headers["reason_poisoned"]; !strings.HasPrefix(reason, "no bulb") || len(reason) > 1024 {
		t.Errorf("the reason has %d bytes: %.40q", len(reason), reason)
	}
	if _, err := time.Parse(time.RFC3339Nano, letter.Headers["Dlq-Time"]); err != nil || calls.Load() != 3 {
		t.Errorf("%d calls; Dlq-Time: %v", calls.Load(), err)
	}
	r.expect(storedSQL, "dead/3")
	r.expect(`SELECT cardinality(errors) || encode(substr(errors[3], 8, 3), 'escape') FROM stored_events`, `3 \000\377`)
	r.expect(effectsSQL, "")
}

func TestTheCopyIsRetriedUntilItIsThere(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	r.add(opening("a1"))
	r.broker.refuse.Store(true)
	replica := func() *inbox.Consumer {
		c := r.consumer(inbox.Config{})
		inbox.Handle(c, recording[opened](func(context.Context, pgx.Tx, string) error { return dlq.Permanent(errors.New("never")) }))
		return c
	}
	stop := r.run(replica())
	testenv.Eventually(t, "a refused copy", func() bool { return r.broker.tries.Load() > 0 })
	r.consumed(openedTopic)
	stop()
	r.broker.refuse.Store(false)
	r.run(replica())
	r.await(`SELECT state || '/' || attempts FROM stored_events WHERE copy_at IS NULL`, "dead/1")
	if n := r.size(openedTopic + ".dlq"); n != 1 {
		t.Errorf("%d copies, want 1", n)
	}
}

// killEach sends an event for each letter, and waits until it has died under its timeout. Only
// handlers that wait for the timeout get a short one: on a busy machine others would miss it too.
func (r *rig) killEach(timeouts map[string]time.Duration, register func(*inbox.Consumer)) {
	r.t.Helper()
	var dead []string
	for labels, timeout := range timeouts {
		c := r.consumer(inbox.Config{Retry: oneAttempt, HandlerTimeout: timeout})
		register(c)
		stop := r.run(c)
		for _, label := range labels {
			r.send(r.forge(opening(string(label))))
			dead = append(dead, "dead/1")
		}
		r.await(storedSQL, strings.Join(dead, " "))
		stop()
	}
}

func TestEveryWayToMisbehaveIsAFailure(t *testing.T) {
	t.Parallel()
	hang := make(chan struct{})
	defer close(hang)
	ways := map[string]struct {
		do    func(context.Context, pgx.Tx) error
		cause string
	}{
		"a": {func(context.Context, pgx.Tx) error { panic("boom") }, "panicked: boom"},
		"b": {func(context.Context, pgx.Tx) error { runtime.Goexit(); return nil }, "without returning"},
		"c": {func(ctx context.Context, _ pgx.Tx) error { <-ctx.Done(); return nil }, "timed out"},
		"d": {func(ctx context.Context, tx pgx.Tx) error { _, err := tx.Exec(ctx, "SELECT pg_sleep(2)"); return err }, "timed out"},
		"e": {func(context.Context, pgx.Tx) error { <-hang; return nil }, "ignored its context"},
		"f": {func(ctx context.Context, tx pgx.Tx) error { _, _ = tx.Exec(ctx, "SELECT 1/0"); return nil }, "after an SQL error"},
		"g": {func(ctx context.Context, tx pgx.Tx) error { _, err := tx.Exec(ctx, "ROLLBACK"); return err }, "ended its transaction"},
		"h": {func(ctx context.Context, tx pgx.Tx) error { _, err := tx.Query(ctx, "SELECT 1"); return err }, "left rows"}, //nolint:sqlclosecheck // the mistake under test
		"i": {func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "INSERT INTO deferred VALUES (1), (1)")
			return err
		}, "commit refused"},
		"j": {func(ctx context.Context, tx pgx.Tx) error {
			ctx, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
			defer cancel()
			_, err := tx.Exec(ctx, "SELECT pg_sleep(2)")
			return err
		}, "deadline exceeded"},
	}
	r := newRig(t, openedTopic)
	r.exec(`CREATE TABLE deferred (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	r.killEach(map[string]time.Duration{"cde": 500 * time.Millisecond, "abfghij": testenv.Patience}, func(c *inbox.Consumer) {
		inbox.Handle(c, recording[opened](func(ctx context.Context, tx pgx.Tx, label string) error { return ways[label].do(ctx, tx) }))
	})
	for label, way := range ways {
		got := r.query(fmt.Sprintf(`SELECT encode(errors[cardinality(errors)], 'escape') FROM stored_events WHERE aggregate_id = '%s'`, label))
		if !strings.Contains(got, way.cause) {
			t.Errorf("%s failed with %q, want %q", label, got, way.cause)
		}
	}
	r.expect(effectsSQL, "")
	r.expect(`SELECT event_id FROM inbox`, "")
}

func TestUnreadableRecordsAreDeadLetteredIntactAndBlockNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	c := r.consumer(inbox.Config{})
	inbox.Handle(c, recording[opened](nil))
	r.run(c)
	valued := func(name string, value []byte) envelope.Record {
		record := r.forge(opening(name))
		record.Value = value
		return record
	}
	noise := make([]byte, 20000)
	for i := range noise {
		noise[i] = byte(i * i % 251)
	}
	cyclic, anonymous := opening("g"), valued("j", []byte(`{"name": ""}`))
	anonymous.Key = nil
	delete(anonymous.Headers, "Aggregate-Id")
	causes := map[string]envelope.Record{
		"no type":         {Topic: openedTopic, Key: noise, Value: noise, Headers: map[string]string{"Event-Id": string(noise), "\x00\xff": "\xfe"}},
		"JSON":            valued("b", []byte(`{"name": "b`)),
		"tombstone":       valued("c", nil),
		"name":            valued("d", []byte(`{}`)),
		"for version 2":   r.forge(opening("e"), "Schema-Version", "2.1"),
		"has no version":  r.forge(opening("f"), "Schema-Version", ""),
		"cyclic":          r.forge(cyclic, "After", openedTopic+"="+cyclic.ID),
		"header After: e": r.forge(opening("h"), "Position", "box:1", "After", "%"),
		"panicked":        anonymous,
	}
	for cause, record := range causes {
		record.Headers["Expect"] = cause
		r.send(record)
	}
	r.send(r.forge(opening("z1"), "position", "north", "after", "lunch"))
	r.await(effectsSQL, "z1")
	for _, letter := range r.read(openedTopic+".dlq", len(causes)) {
		cause := letter.Headers["Expect"]
		sent := causes[cause]
		if !strings.Contains(letter.Headers["reason_poisoned"], cause) {
			t.Errorf("the reason is %q, want %q in it", letter.Headers["reason_poisoned"], cause)
		}
		if !bytes.Equal(letter.Key, sent.Key) || !bytes.Equal(letter.Value, sent.Value) || (letter.Value == nil) != (sent.Value == nil) {
			t.Errorf("%s: the copy has key %.20q and value %.20q", cause, letter.Key, letter.Value)
		}
		for name, value := range sent.Headers {
			if letter.Headers[name] != value && (name != "Event-Id" || letter.Headers["Dlq-Original-Event-Id"] != value) {
				t.Errorf("%s: header %q became %.20q", cause, name, letter.Headers[name])
			}
		}
	}
	r.expect(`SELECT DISTINCT state || '/' || attempts FROM stored_events`, "dead/0")
}
