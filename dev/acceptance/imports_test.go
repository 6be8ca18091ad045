package acceptance

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
)

// linked maps each package that the patterns match to all that it links, with our
// own packages named from the module's root.
func linked(t *testing.T, dir string, patterns ...string) map[string][]string {
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list", "-f", `{{.ImportPath}} {{join .Deps " "}}`}, patterns...)...)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	output, err := cmd.Output()
	testenv.Check(t, err)
	packages := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(output), module+"/", "./")) {
		names := strings.Fields(line)
		packages[names[0]] = names[1:]
	}
	return packages
}

func within(pkg string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return pkg == root || strings.HasPrefix(pkg, root+"/") })
}

// mayUse lists, for each package that a service links, the public packages that it
// may depend on, even indirectly.
var mayUse = map[string][]string{
	module:          {"./topics", "./envelope", "./event", "./kafka", "./outbox", "./dlq", "./inbox"},
	"./topics":      {},
	"./envelope":    {},
	"./event":       {"./topics", "./envelope"},
	"./event/ltans": {"./topics", "./envelope", "./event"},
	"./kafka":       {"./topics", "./envelope"},
	"./outbox":      {"./topics", "./envelope", "./event"},
	"./dlq":         {"./topics", "./envelope"},
	"./dlq/console": {"./topics", "./envelope", "./dlq"},
	"./inbox":       {"./topics", "./envelope", "./event", "./dlq"},
	"./webhook":     {"./topics", "./envelope", "./event", "./dlq", "./inbox"},
}

// leaves are the internal packages that even topics and envelope may use.
var leaves = []string{"./internal/wire/names", "./internal/wire/payload"}

// notForServices are the public packages that only tests and tools import.
var notForServices = []string{"./event/contract", "./event/eventtest"}

func TestImportsPointOneWay(t *testing.T) {
	t.Parallel()
	packages := linked(t, testenv.Root(t), ".", "./topics/...", "./envelope/...", "./event/...", "./kafka/...", "./outbox/...", "./dlq/...", "./inbox/...", "./webhook/...")
	for pkg, deps := range packages {
		allowed, ruled := mayUse[pkg]
		if !ruled {
			if !within(pkg, notForServices...) {
				t.Errorf("%s has no entry in mayUse", pkg)
			}
			continue
		}
		for _, dep := range deps {
			ours, internal := strings.HasPrefix(dep, "./"), within(dep, "./internal")
			switch {
			case ours && !internal && !slices.Contains(allowed, dep),
				ours && len(allowed) == 0 && !slices.Contains(leaves, dep),
				within(dep, "./internal/relay") && pkg != "./outbox" && pkg != module,
				within(dep, "./internal/wire/describe", "./internal/admin/catalog"),
				dep == "./internal/kafkaclient" && pkg != "./kafka" && pkg != module:
				t.Errorf("%s depends on %s", pkg, dep)
			}
		}
	}
	for pkg := range mayUse {
		if packages[pkg] == nil {
			t.Errorf("%s was not checked", pkg)
		}
	}
}

// Package dlq has the operator's Queue beside the errors that handlers return, so a service links
// package admin through it. Nothing else that a relay or a consumer runs may lead there.
func TestNothingThatAServiceRunsImportsAdmin(t *testing.T) {
	t.Parallel()
	const format = `{{.ImportPath}} {{join .Imports " "}}`
	listed := mustRun(t, "go", "-C", testenv.Root(t), "list", "-deps", "-f", format, ".", "./outbox", "./inbox", "./webhook", "./kafka")
	var importers []string
	for line := range strings.Lines(strings.ReplaceAll(listed, module+"/", "./")) {
		names := strings.Fields(line)
		if slices.ContainsFunc(names[1:], func(dep string) bool { return within(dep, "./internal/admin") }) {
			importers = append(importers, names[0])
		}
	}
	if !slices.Equal(importers, []string{"./dlq"}) {
		t.Errorf("admin is imported by %q, want only dlq", importers)
	}
	for pkg, deps := range linked(t, testenv.Root(t), "./internal/consume/...", "./internal/relay", "./outbox") {
		if slices.ContainsFunc(deps, func(dep string) bool { return within(dep, "./internal/admin") }) {
			t.Errorf("%s links admin", pkg)
		}
	}
}

var banned = map[string][]string{
	"a test library": {
		"testing", "net/http/httptest", "github.com/stretchr/testify", "go.uber.org/goleak", "pgregory.net/rapid",
		"github.com/fergusstrange/embedded-postgres", "./event/eventtest", "./internal/testenv", "./internal/testservers",
	},
	"a container library":    {"github.com/testcontainers", "github.com/docker", "github.com/moby", "github.com/containerd"},
	"a command-line library": {"github.com/spf13", "github.com/urfave"},
	"a fake or other Kafka":  {"github.com/twmb/franz-go/pkg/kfake", "github.com/segmentio/kafka-go", "github.com/confluentinc", "github.com/Shopify/sarama"},
	"an OpenTelemetry SDK":   {"go.opentelemetry.io/otel/sdk", "go.opentelemetry.io/otel/exporters", "github.com/prometheus"},
}

func TestServicesLinkNothingThatOnlyTestsAndToolsNeed(t *testing.T) {
	t.Parallel()
	patterns := []string{"./examples/quickstart", "./examples/kazmaps/user", "./examples/kazmaps/review", "./examples/kazmaps/media", "./examples/kazmaps/notification"}
	for pkg := range mayUse {
		patterns = append(patterns, pkg)
	}
	for pkg, deps := range linked(t, testenv.Root(t), patterns...) {
		for kind, roots := range banned {
			if i := slices.IndexFunc(deps, func(dep string) bool { return within(dep, roots...) }); i >= 0 {
				t.Errorf("%s links %s: %s", pkg, kind, deps[i])
			}
		}
	}

	// This package's tests and the tools link one of each, which shows that the names above are right.
	tools := linked(t, testenv.Root(t), "./cmd/eventctl", "./event/eventtest/servers")
	own := slices.Concat(linked(t, ".", "-test", ".")["./dev/acceptance.test"], tools["./cmd/eventctl"], tools["./event/eventtest/servers"])
	for kind, roots := range banned {
		if !slices.ContainsFunc(own, func(dep string) bool { return within(dep, roots...) }) {
			t.Errorf("the check does not recognise %s", kind)
		}
	}
}

func TestExamplesUseOnlyThePublicAPI(t *testing.T) {
	t.Parallel()
	const format = `{{.ImportPath}} {{join .Imports " "}} {{join .TestImports " "}} {{join .XTestImports " "}}`
	for line := range strings.Lines(mustRun(t, "go", "-C", testenv.Root(t), "list", "-f", format, "./examples/...")) {
		names := strings.Fields(line)
		for _, imported := range names[1:] {
			if within(imported, module+"/internal") {
				t.Errorf("%s imports %s", names[0], imported)
			}
		}
	}
}

var heavyModules = map[string][]string{
	"Docker":            {"github.com/docker", "github.com/moby", "github.com/containerd", "github.com/opencontainers"},
	"testcontainers":    {"github.com/testcontainers"},
	"embedded Postgres": {"github.com/fergusstrange"},
	"a browser":         {"github.com/go-rod", "github.com/ysmood"},
	"Prometheus":        {"github.com/prometheus", "go.opentelemetry.io/otel/exporters/prometheus"},
}

// "go mod tidy" also records what the tests of a service's dependencies import.
func TestAServicesGoSumHasNoModuleThatOnlyOurToolsNeed(t *testing.T) {
	t.Parallel()
	root, service := testenv.Root(t), t.TempDir()
	source := "package main\n"
	for pkg := range mayUse {
		source += fmt.Sprintf("import _ %q\n", path.Join(module, strings.TrimPrefix(pkg, module)))
	}
	known, err := os.ReadFile(filepath.Join(root, "go.sum"))
	testenv.Check(t, err)
	for name, text := range map[string]string{
		"main.go": source + "func main() {}\n",
		"go.mod":  fmt.Sprintf("module service\ngo 1.26.0\nrequire %[1]s v0.0.0\nreplace %[1]s => %[2]q\n", module, root),
		"go.sum":  string(known), // spares the checksum database; tidy removes what is not needed
	} {
		testenv.Check(t, os.WriteFile(filepath.Join(service, name), []byte(text), 0o600))
	}
	mustRun(t, "go", "-C", service, "mod", "tidy")

	find := func(dir string, roots ...string) string {
		sums, err := os.ReadFile(filepath.Join(dir, "go.sum"))
		testenv.Check(t, err)
		words := strings.Fields(string(sums))
		if i := slices.IndexFunc(words, func(word string) bool { return within(word, roots...) }); i >= 0 {
			return words[i]
		}
		return ""
	}
	for kind, roots := range heavyModules {
		if found := find(service, roots...); found != "" {
			t.Errorf("the service's go.sum has %s:\n%s", kind, mustRun(t, "go", "-C", service, "mod", "why", "-m", found))
		}
		// This module has one of each, which shows that the names above are right.
		if find(filepath.Join(root, "dev"), roots...) == "" {
			t.Errorf("the check does not recognise %s", kind)
		}
	}
	if find(service, "github.com/jackc/pgx/v5") == "" {
		t.Error("the service's go.sum lacks even pgx")
	}
}
