package acceptance

import (
	"os/exec"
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

// notForServices are the public packages that only tests and tools import.
var notForServices = []string{"./event/contract", "./event/eventtest"}

func TestImportsPointOneWay(t *testing.T) {
	t.Parallel()
	packages := linked(t, testenv.Root(t), "./topics/...", "./envelope/...", "./event/...", "./kafka/...", "./outbox/...", "./dlq/...", "./inbox/...", "./webhook/...")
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
				ours && len(allowed) == 0,
				dep == "./internal/kafkaclient" && pkg != "./kafka":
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

var banned = map[string][]string{
	"a test library": {
		"testing", "net/http/httptest", "github.com/stretchr/testify", "go.uber.org/goleak", "pgregory.net/rapid",
		"github.com/twmb/franz-go/pkg/kfake", "github.com/fergusstrange/embedded-postgres", "./event/eventtest", "./internal/testenv", "./internal/testservers",
	},
	"a container library":    {"github.com/testcontainers", "github.com/docker", "github.com/moby", "github.com/containerd"},
	"a command-line library": {"github.com/spf13", "github.com/urfave"},
	"another Kafka client":  {"github.com/segmentio/kafka-go", "github.com/confluentinc", "github.com/Shopify/sarama"},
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

	// This package's tests link one of each, which shows that the names above are right.
	own := slices.Concat(linked(t, ".", "-test", ".")["./dev/acceptance.test"], linked(t, testenv.Root(t), "./cmd/eventctl")["./cmd/eventctl"])
	for kind, roots := range banned {
		if !slices.ContainsFunc(own, func(dep string) bool { return within(dep, roots...) }) {
			t.Errorf("the check does not recognise %s", kind)
		}
	}
}

func TestExamplesUseOnlyThePublicAPI(t *testing.T) {
	t.Parallel()
	listing := mustRun(t, "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"/examples/...")
	for line := range strings.Lines(listing) {
		names := strings.Fields(line)
		for _, imported := range names[1:] {
			if within(imported, module+"/internal") && imported != module+"/internal/testenv/launch" {
				t.Errorf("%s imports %s", names[0], imported)
			}
		}
	}
}
