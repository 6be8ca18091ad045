// Package contract turns an event catalog into a Markdown page, JSON Schemas and
// an AsyncAPI document, and checks that the catalog keeps its promises.
//
// A team calls it from one test beside its events:
//
//	var update = flag.Bool("update", false, "regenerate the contract")
//
//	func TestContract(t *testing.T) {
//		c := contract.Contract{Title: "Booking", Catalog: Catalog}
//		check := c.Check
//		if *update {
//			check = c.Update
//		}
//		if err := check(); err != nil {
//			t.Fatal(err)
//		}
//	}
//
// Every field that was ever published is recorded in a baseline file.
// [Contract.Update] only appends to it, and refuses a breaking change just as
// [Contract.Check] does, so regenerating cannot hide one. In a git repository the
// baseline's history counts too, so editing or deleting it cannot either.
package contract

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/wire/describe"
)

// Contract is a catalog and the place of its committed files. Relative paths
// start at the working directory, which in a test is the package's.
type Contract struct {
	// Catalog is required.
	Catalog *event.Catalog
	// Title names the system, such as "Booking". Required.
	Title string
	// Dir holds asyncapi.json and baseline.jsonl. It defaults to "contract".
	Dir string
	// Page is the path of the catalog page. It defaults to catalog.md in Dir.
	Page string
	// Source is the directory whose Go files, with those below it, may define no
	// event outside Catalog and Related. It defaults to ".".
	Source string
	// Related lists other catalogs whose events are defined under Source.
	Related []*event.Catalog
	// ExemptTopics lists topics that the naming rule does not apply to, such as
	// those that predate it. The topics of package topics are always exempt.
	ExemptTopics []string
	// Retired lists the events that have left Catalog because nobody publishes or
	// consumes them any more, as type and major version: "review.created v1".
	Retired []string
	// UpdateCommand is how messages tell the reader to call Update. It defaults
	// to a general hint.
	UpdateCommand string
}

// Check reports every one of these, each with what to do about it:
//
//   - an event type under Source is in no catalog;
//   - a topic breaks the naming rule;
//   - a published event changed in a way that breaks its consumers or older
//     records, or left the catalog without being Retired;
//   - the page, the AsyncAPI document or the baseline is missing or stale.
//
// In a shallow git clone, which hides the baseline's history, it logs a warning with slog.
func (c Contract) Check() error {
	files, err := c.generate()
	if err != nil {
		return err
	}
	var problems []error
	for _, f := range files {
		committed, err := readText(f.path)
		switch {
		case err != nil:
			problems = append(problems, err)
		case committed == nil:
			problems = append(problems, fmt.Errorf("%s is missing: %s, and commit it", f.path, c.howToUpdate()))
		case !bytes.Equal(committed, f.content):
			problems = append(problems, fmt.Errorf("%s is stale: %s, and commit the result", f.path, c.howToUpdate()))
		}
	}
	return errors.Join(problems...)
}

// Update writes the page and the AsyncAPI document, and appends what is new to
// the baseline. It writes nothing while Check has any other complaint.
func (c Contract) Update() error {
	files, err := c.generate()
	if err != nil {
		return err
	}
	for _, f := range files {
		if err := writeFile(f.path, f.content); err != nil {
			return fmt.Errorf("contract: %w", err)
		}
	}
	return nil
}

type file struct {
	path    string
	content []byte
}

// generate returns the files as they should be, if the catalog is sound.
func (c Contract) generate() ([]file, error) {
	events, err := c.events()
	if err != nil {
		return nil, err
	}
	dir := cmp.Or(c.Dir, "contract")
	apiPath := filepath.Join(dir, "asyncapi.json")
	base, err := loadBaseline(filepath.Join(dir, "baseline.jsonl"), apiPath)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(c.checkSource(), c.checkTopicNames(), base.breaks(events, c.Retired)); err != nil {
		return nil, err
	}
	api, err := describe.AsyncAPI(c.Title, events)
	return []file{
		{base.path, base.extended(events)},
		{apiPath, api},
		{cmp.Or(c.Page, filepath.Join(dir, "catalog.md")), describe.Markdown(c.Title, events)},
	}, err
}

func (c Contract) howToUpdate() string {
	if c.UpdateCommand == "" {
		return "regenerate it with Contract.Update"
	}
	return "run `" + c.UpdateCommand + "`"
}

// readText returns nil for a missing file, and undoes a Windows checkout.
func readText(path string) ([]byte, error) {
	text, err := os.ReadFile(filepath.Clean(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("contract: %w", err)
	}
	text = bytes.TrimPrefix(text, []byte("\xef\xbb\xbf"))
	return append([]byte{}, bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))...), nil
}

// writeFile replaces a file at once, so that an interruption cannot shorten the baseline.
func writeFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil { //nolint:gosec // committed documentation
		return err
	}
	if err := os.WriteFile(path+".tmp", content, 0o644); err != nil { //nolint:gosec // committed documentation
		return err
	}
	return os.Rename(path+".tmp", path)
}
