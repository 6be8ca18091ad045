package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/topics"
)

// topicsCluster returns a private cluster, since the catalogs' topics have fixed
// names, and a function that runs "eventctl topics" on it and checks the status.
func topicsCluster(t *testing.T) (*kfake.Cluster, func(status int, args ...string) string) {
	t.Helper()
	cluster, err := launch.StartFake()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	return cluster, func(status int, args ...string) string {
		t.Helper()
		var out strings.Builder
		args = append([]string{"--brokers", cluster.ListenAddrs()[0], "topics"}, args...)
		if got := run(t.Context(), args, func(string) string { return "" }, &out, &out); got != status {
			t.Fatalf("%v: status %d, want %d:\n%s", args, got, status, &out)
		}
		return out.String()
	}
}

func TestTopicsApplyDoesWhatPlanLists(t *testing.T) {
	t.Parallel()
	cluster, eventctl := topicsCluster(t)
	plan := eventctl(exitFailed, "plan")
	if cluster.TopicInfo(topics.UserBanned) != nil || strings.Count(plan, "todo  ") != 2*len(event.KazMaps.Topics()) ||
		!strings.Contains(plan, "todo  user.banned: create with 6 partitions, replication 1, retention 30d\n") {
		t.Errorf("plan created a topic, or printed:\n%s", plan)
	}
	applied := eventctl(exitFine, "apply")
	for line := range strings.Lines(plan) {
		if change, ok := strings.CutPrefix(line, "todo"); ok && !strings.Contains(applied, "done"+change) {
			t.Errorf("apply left out %s", change)
		}
	}
	if cluster.TopicInfo(topics.DLQ(topics.UserBanned)) == nil || cluster.TopicInfo(topics.LTANSEvents) != nil {
		t.Error("apply did not create exactly the catalog's topics")
	}
	if out := eventctl(exitFine, "plan"); out != "The cluster matches the kazmaps catalog.\n" {
		t.Errorf("then plan printed:\n%s", out)
	}
}

func TestTopicsApplyNeedsAFlagForEachRiskyChange(t *testing.T) {
	t.Parallel()
	cluster, eventctl := topicsCluster(t)
	if err := cluster.CreateTopic(topics.LTANSEvents, 1, map[string]string{"retention.ms": "-1"}); err != nil {
		t.Fatal(err)
	}
	out := eventctl(exitFailed, "apply", "--catalog", "ltans")
	for _, want := range []string{"allow with --shorten-retention", "allow with --add-partitions", "Changes made: 1. Held back: 2."} {
		if !strings.Contains(out, want) {
			t.Errorf("no %q in:\n%s", want, out)
		}
	}
	eventctl(exitFailed, "apply", "--catalog", "ltans", "--shorten-retention")
	var left struct {
		State, Topic, Setting string
		Have                  int
	}
	err := json.Unmarshal([]byte(eventctl(exitFailed, "plan", "--catalog", "ltans", "--json")), &left)
	if err != nil || left.State != "held" || left.Topic != topics.LTANSEvents || left.Setting != "partitions" || left.Have != 1 {
		t.Errorf("left is %+v (%v)", left, err)
	}
	eventctl(exitFine, "apply", "--catalog", "ltans", "--add-partitions")
	eventctl(exitFine, "plan", "--catalog", "ltans")
}

func TestTopicsRefusesBadUsage(t *testing.T) {
	t.Parallel()
	_, eventctl := topicsCluster(t)
	for want, args := range map[string][]string{
		"--catalog":          {"plan", "--catalog", "other"},
		"replication factor": {"apply", "--replication-factor", "-1"},
		"apply, plan":        {"delete"},
	} {
		if out := eventctl(exitUsage, args...); !strings.Contains(out, want) {
			t.Errorf("%v printed %q, want %q", args, out, want)
		}
	}
}

func TestATeamsExportedCatalogGetsItsTopicsAndItsPage(t *testing.T) {
	t.Parallel()
	const file = "../../event/contract/testdata/format1/asyncapi.json"
	cluster, eventctl := topicsCluster(t)
	if plan := eventctl(exitFailed, "plan", "--catalog", file); strings.Count(plan, "todo  kazmaps.booking.guest.seated") != 2 {
		t.Errorf("plan printed:\n%s", plan)
	}
	eventctl(exitFine, "apply", "--catalog", file)
	if cluster.TopicInfo("kazmaps.booking.guest.seated.dlq") == nil || cluster.TopicInfo(topics.UserBanned) != nil {
		t.Error("apply did not create exactly the file's topics")
	}
	wantCatalog(t, exitFine, "| `area` | string | yes |", "markdown", "--catalog", file)
	wantCatalog(t, exitFine, `"title": "Booking events"`, "asyncapi", "--catalog", file)
	wantCatalog(t, exitUsage, "package event/contract", "check", "--catalog", file)
}
