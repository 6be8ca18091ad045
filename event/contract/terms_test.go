package contract_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/contract"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// seated is the event that the released version wrote testdata/format1 for. The others are edits of it.
type (
	seated struct {
		ID   int64  `json:"id"`
		Area string `json:"area" jsonschema:"enum=hall,enum=terrace"`
	}
	otherPublisher struct{ seated }
	madeInternal   struct{ seated }
	otherAggregate struct{ seated }
	fewerAreas     struct {
		seated
		Area string `json:"area" jsonschema:"enum=hall"`
	}
	moreAreas struct {
		seated
		Area string `json:"area" jsonschema:"enum=hall,enum=terrace,enum=bar"`
	}
)

func (seated) Spec() event.Spec {
	return event.Spec{Type: "kazmaps.booking.guest.seated", Publisher: "booking"}
}
func (p seated) AggregateID() string { return fmt.Sprint("booking:", p.ID) }

func (p otherPublisher) Spec() event.Spec {
	spec := p.seated.Spec()
	spec.Publisher = "waiter"
	return spec
}

func (p madeInternal) Spec() event.Spec {
	spec := p.seated.Spec()
	spec.Internal = true
	return spec
}

func (p otherAggregate) AggregateID() string { return fmt.Sprint("guest:", p.ID) }

var example = seated{ID: 12, Area: "hall"}

func ofFormat1(t *testing.T) contract.Contract {
	t.Helper()
	dir := t.TempDir()
	c := contract.Contract{Title: "Booking", Catalog: event.MustCatalog(example), Dir: filepath.Join(dir, "contract"), Source: dir}
	must(t, os.CopyFS(c.Dir, os.DirFS("testdata/format1")))
	return c
}

func TestThePublisherOpennessEnumsAndAggregateArePromises(t *testing.T) {
	t.Parallel()
	for _, change := range []struct {
		to   event.Payload
		want string
	}{
		{otherPublisher{example}, `its publisher changed from "booking" to "waiter"`},
		{madeInternal{example}, "it was made Internal"},
		{otherAggregate{example}, `changed from "booking:12" to "guest:12"`},
		{otherAggregate{seated{ID: 13, Area: "hall"}}, `changed from "booking:12" to "guest:12"`},
		{fewerAreas{example, "hall"}, `the value "terrace" was removed from the enum of field "area"`},
	} {
		for _, c := range []contract.Contract{published(t, example), ofFormat1(t)} {
			c.Catalog = event.MustCatalog(change.to)
			wantError(t, c.Check(), change.want)
			wantError(t, c.Update(), change.want)
		}
	}
	for _, harmless := range []event.Payload{seated{ID: 13, Area: "terrace"}, moreAreas{example, "bar"}} {
		for _, c := range []contract.Contract{published(t, example), ofFormat1(t)} {
			c.Catalog = event.MustCatalog(harmless)
			must(t, c.Update())
			must(t, c.Check())
		}
	}
	c := published(t, madeInternal{example})
	c.Catalog = event.MustCatalog(example)
	must(t, c.Update())
}

func TestABaselineOfFormat1IsOnlyAppendedTo(t *testing.T) {
	t.Parallel()
	c := ofFormat1(t)
	before := read(t, c, "baseline.jsonl")
	wantError(t, c.Check(), "baseline.jsonl is stale")
	must(t, c.Update())
	must(t, c.Check())
	if after := read(t, c, "baseline.jsonl"); !bytes.HasPrefix(after, before) || !bytes.Contains(after, []byte(`"publisher":"booking"`)) {
		t.Errorf("the baseline became:\n%s", after)
	}
}

// It is not parallel, since it replaces the default logger.
func TestAShallowCloneGetsAWarning(t *testing.T) {
	program, c := testenv.Need(t, "git"), published(t, example)
	clone := t.TempDir()
	for _, args := range [][]string{
		{"init"}, {"add", "."}, {"commit", "-m", "Publish"}, {"commit", "--allow-empty", "-m", "Go on"}, {"clone", "--depth=1", "file://" + c.Source, clone},
	} {
		cmd := exec.Command(program, append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
		cmd.Dir, cmd.Env = c.Source, []string{"GIT_CONFIG_NOSYSTEM=1", "PATH=" + os.Getenv("PATH")}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("git %v: %v: %s", args, err, out)
		}
	}
	defer slog.SetDefault(slog.Default())
	for dir, shallow := range map[string]bool{c.Source: false, clone: true} {
		var log strings.Builder
		slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
		c.Dir = filepath.Join(dir, "contract")
		if must(t, c.Check()); strings.Contains(log.String(), "shallow clone") != shallow {
			t.Errorf("shallow is %t, and the log has %q", shallow, &log)
		}
	}
}

func TestAServiceDeclaresTheBuiltInEventsThatItConsumes(t *testing.T) {
	t.Parallel()
	search := consumer{"search", []event.Spec{event.ReviewCreated{}.Spec()}}
	wantError(t, contract.CheckConsumer(search), "contract.CheckConsumes")
	must(t, contract.CheckConsumes(search, event.ReviewCreated{}))
	wantError(t, contract.CheckConsumes(search, event.UserBanned{}), "handles review.created", "consumes user.banned version 1, but has no handler")
	search.handled = []event.Spec{event.MediaProcessing{}.Spec()}
	wantError(t, contract.CheckConsumes(search, event.MediaProcessing{}), `internal to "media"`)
}
