package contract_test

import (
	"bytes"
	"encoding/json"
	"fmt"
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

const parserVersion = "3.6.3"

func catalogs() []*event.Catalog {
	return []*event.Catalog{event.KazMaps, ltans.Catalog, event.MustCatalog(awkward{}, original{}, v2{}, v2Topic{})}
}

func asyncAPI(t *testing.T, c *event.Catalog) []byte {
	t.Helper()
	document, err := contract.Contract{Title: "T", Catalog: c}.AsyncAPI()
	must(t, err)
	return document
}

// parserModules returns a node_modules with @asyncapi/parser, installed once for each user.
func parserModules(t *testing.T) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = t.TempDir()
	}
	dir := filepath.Join(cache, "eventkit", "asyncapi-parser-"+parserVersion)
	modules := filepath.Join(dir, "node_modules")
	if _, err := os.Stat(modules); err == nil {
		return modules
	}
	npm := testenv.Need(t, "npm")
	must(t, os.MkdirAll(filepath.Dir(dir), 0o700))
	// Installing beside the cache and renaming keeps half an installation out of it.
	work, err := os.MkdirTemp(filepath.Dir(dir), "asyncapi-install-")
	must(t, err)
	defer func() { must(t, os.RemoveAll(work)) }()
	out, err := exec.CommandContext(t.Context(), npm, "install", "--prefix", work, "--ignore-scripts", "--no-audit", "--no-fund",
		"@asyncapi/parser@"+parserVersion).CombinedOutput()
	if err != nil {
		testenv.Lacks(t, fmt.Sprintf("npm cannot install @asyncapi/parser: %v: %s", err, out))
	}
	if err := os.Rename(work, dir); err != nil && !os.IsExist(err) {
		t.Fatal(err)
	}
	return modules
}

func TestTheAsyncAPIParserAcceptsTheDocuments(t *testing.T) {
	t.Parallel()
	node := testenv.Need(t, "node")
	modules := parserModules(t)
	validate := func(document []byte) (string, error) {
		cmd := exec.CommandContext(t.Context(), node, "testdata/asyncapi/validate.cjs")
		cmd.Env, cmd.Stdin = append(os.Environ(), "NODE_PATH="+modules), bytes.NewReader(document)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	for _, c := range catalogs() {
		want := fmt.Sprintf("3.1.0 with %d messages", len(c.Payloads()))
		if out, err := validate(asyncAPI(t, c)); err != nil || !strings.Contains(out, want) {
			t.Errorf("want %s, got %v: %s", want, err, out)
		}
	}
	broken := bytes.Replace(asyncAPI(t, event.MustCatalog(original{})), []byte("604800000"), []byte(`"7 days"`), 1)
	if out, err := validate(broken); err == nil || !strings.Contains(out, "retention.ms") {
		t.Errorf("the parser passed a broken Kafka binding: %v: %s", err, out)
	}
}

// The parser does not hold examples against their schemas.
func TestAsyncAPIExamplesFitTheirSchemasAndEveryHeaderIsDescribed(t *testing.T) {
	t.Parallel()
	type part struct{ Headers, Payload json.RawMessage }
	for _, c := range catalogs() {
		var document struct {
			Components struct {
				Messages map[string]struct {
					part
					Examples [1]part
				}
				MessageTraits struct{ Envelope part }
			}
		}
		must(t, json.Unmarshal(asyncAPI(t, c), &document))
		if got := len(document.Components.Messages); got != len(c.Payloads()) {
			t.Errorf("got %d messages, want %d", got, len(c.Payloads()))
		}
		for id, m := range document.Components.Messages {
			must(t, compile(t, m.Payload).Validate(parse(t, m.Examples[0].Payload)))
			must(t, compile(t, m.Headers).Validate(parse(t, m.Examples[0].Headers)))
			var sent map[string]string
			must(t, json.Unmarshal(m.Examples[0].Headers, &sent))
			for name := range sent {
				if !strings.Contains(string(m.Headers)+string(document.Components.MessageTraits.Envelope.Headers), `"`+name+`":`) {
					t.Errorf("%s: header %s is not described", id, name)
				}
			}
		}
	}
}

func TestAsyncAPIHasBindingsKeysAndOrdering(t *testing.T) {
	t.Parallel()
	var compact bytes.Buffer
	must(t, json.Compact(&compact, asyncAPI(t, event.MustCatalog(event.ModerationApproved{PhotoID: 8}))))
	for _, want := range []string{
		`"topic":"moderation.approved","topicConfiguration":{"cleanup.policy":["delete"],"retention.ms":2592000000}`,
		`"topic":"moderation.approved.dlq","topicConfiguration":{"cleanup.policy":["delete"],"retention.ms":7776000000}`,
		`"moderation.send.moderation.approved":{"action":"send"`, `"media.receive.moderation.approved":{"action":"receive"`,
		`"groupId":{"default":"media"`, `"key":{"description":"The aggregate id.","examples":["photo:8"]`,
		`"x-ordering":{"location":"$message.header#/Aggregate-Id","scope":"aggregate"}`,
	} {
		if !strings.Contains(compact.String(), want) {
			t.Errorf("no %s in %s", want, &compact)
		}
	}
}
