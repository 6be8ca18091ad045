package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// wantCatalog runs "eventctl catalog" with no servers, and returns its standard output.
func wantCatalog(t *testing.T, status int, part string, args ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	got := run(t.Context(), append([]string{"catalog"}, args...), func(string) string { return "" }, &stdout, &stderr)
	if all := stdout.String() + stderr.String(); got != status || !strings.Contains(all, part) {
		t.Errorf("catalog %v: got status %d and %.500q, want %d and %q", args, got, all, status, part)
	}
	return stdout.String()
}

func TestCatalogPrintsWhatIsCommitted(t *testing.T) {
	t.Parallel()
	for file, args := range map[string][]string{
		"docs/catalog-kazmaps.md":         {"markdown"},
		"docs/catalog-ltans.md":           {"markdown", "--catalog", "ltans"},
		"contracts/kazmaps/asyncapi.json": {"asyncapi", "--catalog", "kazmaps"},
		"contracts/ltans/asyncapi.json":   {"asyncapi", "--catalog", "ltans"},
	} {
		committed, err := os.ReadFile(filepath.Join("..", "..", file))
		if err != nil || wantCatalog(t, exitFine, "", args...) != strings.ReplaceAll(string(committed), "\r\n", "\n") {
			t.Errorf("catalog %v does not print %s (%v)", args, file, err)
		}
		if line := wantCatalog(t, exitFine, "", append(args, "--json")...); strings.Count(line, "\n") != 1 || !json.Valid([]byte(line)) {
			t.Errorf("catalog %v --json does not print one line of JSON", args)
		}
	}
}

func TestCatalogCheckFailsUntilUpdatedAndUpdateRefusesABreak(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	wantCatalog(t, exitFailed, "--dir", "check", "--dir", dir)
	if err := os.MkdirAll(filepath.Join(dir, "event", "ltans"), 0o700); err != nil {
		t.Fatal(err)
	}
	wantCatalog(t, exitFailed, "catalog-ltans.md is missing: run `make catalog`", "check", "--dir", dir)
	wantCatalog(t, exitFine, "", "update", "--dir", dir)
	wantCatalog(t, exitFine, "kazmaps: up to date\nltans: up to date\n", "check", "--dir", dir)

	once := `{"event":"review.created","major":1,"field":"comment","type":"string"}`
	if err := os.WriteFile(filepath.Join(dir, "contracts", "kazmaps", "baseline.jsonl"), []byte(once), 0o600); err != nil {
		t.Fatal(err)
	}
	wantCatalog(t, exitFailed, `kazmaps: review.created v1: field "comment" was removed`, "update", "--dir", dir)
	wantCatalog(t, exitFailed, `{"catalog":"kazmaps","problems":["review.created v1`, "check", "--dir", dir, "--json")
	wantCatalog(t, exitFine, `{"catalog":"ltans","problems":[]}`, "check", "--dir", dir, "--json", "--catalog", "ltans")
}

func TestAnUnknownCatalogIsBadUsage(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"markdown", "asyncapi", "check", "update"} {
		wantCatalog(t, exitUsage, "want kazmaps or ltans", command, "--catalog", "other")
	}
}
