package contract_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/contract"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

// published returns a contract whose files are up to date.
func published(t *testing.T, payloads ...event.Payload) contract.Contract {
	t.Helper()
	dir := t.TempDir()
	c := contract.Contract{Title: "Booking", Catalog: event.MustCatalog(payloads...), Dir: filepath.Join(dir, "contract"), Source: dir}
	must(t, c.Update())
	must(t, c.Check())
	return c
}

func read(t *testing.T, c contract.Contract, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(c.Dir, name))
	must(t, err)
	return data
}

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

func TestBreakingChangesFailAndCannotBeRegeneratedAway(t *testing.T) {
	t.Parallel()
	for _, change := range []struct {
		to   event.Payload
		want string
	}{
		{removed{}, `field "note" was removed or renamed`},
		{renamed{}, `field "note" was removed or renamed`},
		{variant[string, *string, guest]{}, `field "id" was retyped from int64 to string`},
		{variant[int32, *string, guest]{}, `field "id" was retyped from int64 to int32`},
		{variant[int64, string, guest]{}, `field "note" was made required`},
		{variant[*int64, *string, guest]{}, `field "id" was made optional`},
		{variant[int64, *string, string]{}, `field "guests[]" was retyped from object to string`},
		{variant[int64, *string, struct{}]{}, `field "guests[].name" was removed`},
		{variant[int64, *string, struct {
			guest
			Age int `json:"age"`
		}]{}, `new field "guests[].age" is required`},
		{added[bool]{}, `new field "extra" is required`},
		{asDocument{}, "Spec.Document changed"},
		{movedTopic{}, "moved from topic"},
	} {
		c := published(t, original{})
		before := read(t, c, "baseline.jsonl")
		c.Catalog = event.MustCatalog(change.to)
		for _, err := range []error{c.Check(), c.Update(), c.Check()} {
			wantError(t, err, reserved+" v1", change.want, "event.AlsoAs", ".v2 topic")
		}
		if !bytes.Equal(before, read(t, c, "baseline.jsonl")) {
			t.Errorf("%s: the baseline changed", change.want)
		}
	}
}

func TestCompatibleChangesPassOnceRegeneratedAndOnlyAppend(t *testing.T) {
	t.Parallel()
	for _, payloads := range [][]event.Payload{
		{added[*string]{}}, {added[*guest]{}}, {minorRaised{}}, {v2{}, original{}}, {v2Topic{}, original{}},
	} {
		c := published(t, original{})
		before := read(t, c, "baseline.jsonl")
		c.Catalog = event.MustCatalog(payloads...)
		wantError(t, c.Check(), "catalog.md is stale", "asyncapi.json is stale", "Contract.Update")
		must(t, c.Update())
		must(t, c.Check())
		if !bytes.HasPrefix(read(t, c, "baseline.jsonl"), before) {
			t.Errorf("%T: the baseline was rewritten", payloads[0])
		}
	}
}

func TestAnOptionalFieldIsAPromiseOnceRecorded(t *testing.T) {
	t.Parallel()
	c := published(t, original{})
	c.Catalog = event.MustCatalog(added[*string]{})
	must(t, c.Update())
	c.Catalog = event.MustCatalog(original{})
	wantError(t, c.Update(), `"extra" was removed`)
}

func TestAVersionLeavesOnlyByRetiringAndCannotReturnChanged(t *testing.T) {
	t.Parallel()
	c := published(t, original{}, v2{})
	c.Catalog = event.MustCatalog(v2{})
	wantError(t, c.Update(), "v1 has left the catalog", `add "`+reserved+` v1" to the contract's Retired list`)
	c.Retired = []string{reserved + " v1"}
	must(t, c.Update())
	must(t, c.Check())
	c.Catalog = event.MustCatalog(removed{}, v2{})
	wantError(t, c.Update(), "both retired and in the catalog", `"note" was removed`)
}

func TestDeletingTheFilesHidesNothingInAGitRepository(t *testing.T) {
	t.Parallel()
	program := testenv.Need(t, "git")
	c := published(t, original{})
	git := func(args ...string) {
		cmd := exec.Command(program, append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
		cmd.Dir, cmd.Env = c.Source, []string{"GIT_CONFIG_NOSYSTEM=1", "PATH=" + os.Getenv("PATH")}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("git %v: %v: %s", args, err, out)
		}
	}
	git("init")
	must(t, c.Check())
	git("add", ".")
	git("commit", "-m", "Publish")
	before := read(t, c, "baseline.jsonl")

	git("rm", "-r", "contract")
	git("commit", "-m", "Forget")
	c.Catalog = event.MustCatalog(removed{})
	wantError(t, c.Update(), `"note" was removed`)

	c.Catalog = event.MustCatalog(original{})
	must(t, c.Update())
	if !bytes.Equal(before, read(t, c, "baseline.jsonl")) {
		t.Error("the baseline was not restored")
	}
}

func TestMissingEditedAndDamagedFiles(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"catalog.md", "asyncapi.json", "baseline.jsonl"} {
		c := published(t, original{})
		c.UpdateCommand = "make catalog"
		path, text := filepath.Join(c.Dir, name), string(read(t, c, name))
		write(t, path, "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))
		must(t, c.Check())
		write(t, path, "\n"+text)
		wantError(t, c.Check(), name+" is stale: run `make catalog`")
		must(t, os.Remove(path))
		wantError(t, c.Check(), name+" is missing: run `make catalog`")
	}
	c := published(t, original{})
	write(t, filepath.Join(c.Dir, "baseline.jsonl"), "\n<<<<<<< HEAD\n")
	wantError(t, c.Update(), "baseline.jsonl:2 is not a baseline entry")
}

func TestANewTopicMustFollowTheNamingRule(t *testing.T) {
	t.Parallel()
	c := published(t, original{})
	c.Catalog = event.MustCatalog(original{}, badName{})
	wantError(t, c.Check(), `"table.reserved" is not kazmaps.<service>.<entity>.<action>`, "rename it", "ExemptTopics")
	wantError(t, c.Update(), "table.reserved")
	c.ExemptTopics = []string{"table.reserved"}
	must(t, c.Update())
}

func TestAnEventTypeInTheSourceMustBeInACatalog(t *testing.T) {
	t.Parallel()
	c := published(t, event.UserUnbanned{})
	source := func(file, imported, declaration string) {
		write(t, filepath.Join(c.Source, file), "package p\nimport "+imported+"\n"+declaration+" { panic(0) }\n")
	}
	const eventPackage = `"github.com/kazmaps/eventkit/event"`
	write(t, filepath.Join(c.Source, "go.mod"), "module example.com/booking\n")
	source("other.go", `"example.com/other/event"`, "func (Other) Spec() event.Spec")
	source("a_test.go", eventPackage, "func (InTest) Spec() event.Spec")
	source("testdata/a.go", eventPackage, "func (InTestdata) Spec() event.Spec")
	must(t, c.Check())

	source("a.go", eventPackage, "func (UserUnbanned) Spec() event.Spec")
	source("deep/b.go", "ev "+eventPackage, "func (p *Aliased[T]) Spec() ev.Spec")
	source("c.go", ". "+eventPackage, "func (Dotted) Spec() (spec Spec)")
	wantError(t, c.Check(), "a.go:3: event type UserUnbanned is in no catalog: add it", "type Aliased is", "type Dotted is")

	c.Source = ".."
	wantError(t, c.Check(), "type ReviewCreated is in no catalog", "type RenewalDue is in no catalog")
	c.Related = []*event.Catalog{event.KazMaps, ltans.Catalog}
	must(t, c.Check())
	c.Source = "misspelled"
	wantError(t, c.Check(), "Source")
}

func TestAnExampleIsMadeUpOrAskedFor(t *testing.T) {
	t.Parallel()
	if page := read(t, published(t, original{}), "catalog.md"); !bytes.Contains(page, []byte(`"name": "example"`)) {
		t.Errorf("no example in:\n%s", page)
	}
	_, err := contract.Contract{Title: "T", Catalog: event.MustCatalog(picky{})}.Markdown()
	wantError(t, err, "no valid example (", "id is too low", "give NewCatalog a filled-in value")
	published(t, picky{original{ID: 100}})
	wantError(t, contract.Contract{}.Check(), "Catalog is nil")
}

type consumer struct {
	service string
	handled []event.Spec
}

func (c consumer) Service() string       { return c.service }
func (c consumer) Handled() []event.Spec { return c.handled }

func TestAServiceMustBeListedForWhatItHandles(t *testing.T) {
	t.Parallel()
	replied := event.ReviewReplied{}.Spec()
	must(t, contract.CheckConsumer(consumer{"notification", []event.Spec{replied}}))
	wantError(t, contract.CheckConsumer(consumer{"notification", []event.Spec{replied, event.UserBanned{}.Spec(), event.MediaProcessing{}.Spec()}}),
		`"notification" handles user.banned version 1, but is not among its consumers: add it`, `internal to "media"`)
	wantError(t, contract.CheckConsumer(consumer{service: "notification"}), "register its handlers")
}
