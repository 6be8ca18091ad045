package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/internal/testenv/provision"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestVerdictOnRealTestRuns(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		body, shown    string
		okHere, okInCI bool
	}{
		"pass":           {`t.Log("chatter")`, "1 passed, 0 failed, 0 skipped", true, true},
		"failure":        {`t.Error("wrong total")`, "wrong total", false, false},
		"skip":           {`t.Skip("no browser")`, "SKIPPED sample TestIt: sample_test.go:3: no browser", true, false},
		"absent vectors": {`t.Skip("../shared/vectors is absent")`, "0 passed, 0 failed, 1 skipped", true, true},
		"crash":          {`go panic("lost"); select {}`, "panic: lost", false, false},
		"broken build":   {`missing()`, "undefined: missing", false, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := exec.CommandContext(t.Context(), "go", "test", "-json", "-vet=off")
			cmd.Dir = t.TempDir()
			testenv.Check(t, os.WriteFile(filepath.Join(cmd.Dir, "go.mod"), []byte("module sample\n"), 0o600))
			testenv.Check(t, os.WriteFile(filepath.Join(cmd.Dir, "sample_test.go"),
				[]byte("package sample\nimport \"testing\"\nfunc TestIt(t *testing.T) { "+c.body+" }\n"), 0o600))
			events, _ := cmd.Output()

			var shown strings.Builder
			r, err := follow(strings.NewReader(string(events)), &shown)
			testenv.Check(t, err)
			r.print(&shown)
			if !strings.Contains(shown.String(), c.shown) || strings.Contains(shown.String(), "chatter") {
				t.Errorf("want %q, and nothing from tests that pass, in:\n%s", c.shown, &shown)
			}
			if here, inCI := r.verdict(false), r.verdict(true); (here == nil) != c.okHere || (inCI == nil) != c.okInCI {
				t.Errorf("verdict is %v here and %v in CI", here, inCI)
			}
		})
	}
}

func TestCIRefusesKfakeEvenFromTheEnvironment(t *testing.T) {
	fake, err := launch.StartFake()
	testenv.Check(t, err)
	defer fake.Close()
	t.Setenv(provision.BrokersVariable, fake.ListenAddrs()[0])
	if err := run(t.Context(), nil, []string{"./none"}, true); err == nil || !strings.Contains(err.Error(), "kfake") {
		t.Fatalf("got %v, want a refusal of kfake", err)
	}
}
