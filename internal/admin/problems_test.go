package admin_test

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestWhatNeedsAPerson(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		want   string
		outbox outboxdb.Status
		group  admin.GroupStatus
	}{
		{want: ""},
		{want: "", outbox: outboxdb.Status{Depth: 9, OldestAge: time.Second, Retrying: 1, Relay: "r"}},
		{want: "no-relay", outbox: outboxdb.Status{Depth: 1}},
		{want: "outbox-slow", outbox: outboxdb.Status{Depth: 1, OldestAge: time.Hour, Relay: "r"}},
		{want: "rejected", outbox: outboxdb.Status{Depth: 1, OldestAge: time.Hour, Rejected: 1, Relay: "r"}},
		{want: "", group: admin.GroupStatus{Waiting: 5, Retrying: 1, Oldest: time.Hour, ParkedAge: time.Second, Lag: new(int64(1000))}},
		{want: "parked-long", group: admin.GroupStatus{Waiting: 1, ParkedAge: time.Hour}},
		{want: "dead-letters", group: admin.GroupStatus{Dead: 1, Waiting: 1, Oldest: time.Hour}},
		{want: "schedule-overdue", outbox: outboxdb.Status{Scheduled: 1, Overdue: time.Hour}},
		{want: "", outbox: outboxdb.Status{Scheduled: 9, Overdue: time.Second}},
		{want: "dead-letters parked-long", group: admin.GroupStatus{Dead: 1, Retrying: 1, ParkedAge: time.Hour}},
		{want: "lost-records lag", group: admin.GroupStatus{Losses: make([]admin.Loss, 1), KafkaAge: time.Hour}},
		{want: "", group: admin.GroupStatus{UncleanEnds: 2, Uncopied: 5, UncopiedAge: time.Second, Jobs: []admin.Job{{Age: time.Hour}}}},
		{want: "lag", group: admin.GroupStatus{Waiting: 1, StalledAge: time.Hour}},
		{want: "job-overdue", group: admin.GroupStatus{Jobs: []admin.Job{{Overdue: 5 * time.Second}}}},
		{want: "no-topic type-moved", group: admin.GroupStatus{Topicless: make([]admin.Handler, 1), Moved: make([]admin.Handler, 1)}},
		{want: "dead-letters", group: admin.GroupStatus{InKafka: make([]inboxdb.RouterLetters, 1)}},
		{want: "crash-loop", group: admin.GroupStatus{UncleanEnds: 3}},
		{want: "copies-failing", group: admin.GroupStatus{Uncopied: 1, CopyError: "no such topic"}},
		{want: "copies-failing", group: admin.GroupStatus{Uncopied: 1, UncopiedAge: time.Hour}},
		{want: "", group: admin.GroupStatus{Holds: []admin.Hold{{Kind: inboxdb.Outage, Held: []string{"b"}, Age: time.Second}, {Kind: inboxdb.Paused, Handler: "a", Age: time.Hour}}}},
		{want: "outage", group: admin.GroupStatus{Holds: []admin.Hold{{Kind: inboxdb.Outage, Handler: "b", Held: []string{"b"}, Age: time.Hour}, {Kind: inboxdb.Paused, Handler: "a"}}}},
		{want: "", group: admin.GroupStatus{Holds: []admin.Hold{{Kind: inboxdb.Outage, Handler: "a (version 2)", Held: []string{"a"}, Age: time.Hour}, {Kind: inboxdb.Paused, Handler: "a"}}}},
		{want: "unserved no-broker", group: admin.GroupStatus{Unserved: make([]admin.Handler, 5), LagErr: errors.New("down")}},
	} {
		var codes []string
		for _, p := range (admin.Status{Outboxes: []outboxdb.Status{c.outbox}, Groups: []admin.GroupStatus{c.group}}).Problems(time.Minute) {
			codes = append(codes, p.Code)
			checkRemedy(t, p)
		}
		if got := strings.Join(codes, " "); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

// checkRemedy requires a problem to come with a command, and with a line of the runbook that names its alert rules.
func checkRemedy(t *testing.T, p admin.Problem) {
	t.Helper()
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", name))
		testenv.Check(t, err)
		return string(text)
	}
	row := regexp.MustCompile("\\| `" + p.Code + "` \\|.*").FindString(read("operations.md"))
	alerts := regexp.MustCompile(`Eventkit\w+`).FindAllString(row, -1)
	if len(alerts) == 0 || !strings.Contains(p.Advice, "eventctl ") {
		t.Errorf("%s has the alerts %q, and the advice %q", p.Code, alerts, p.Advice)
	}
	for _, name := range alerts {
		if !strings.Contains(read("alerts.yml"), "- alert: "+name+"\n") {
			t.Errorf("%s: there is no rule %s", p.Code, name)
		}
	}
}

func TestAdviceIsSafeToPaste(t *testing.T) {
	t.Parallel()
	problems := admin.Status{Groups: []admin.GroupStatus{{Group: "a'; b", Dead: 1}}}.Problems(time.Minute)
	if got, want := problems[0].Advice, `eventctl dlq list --group 'a'\''; b'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
