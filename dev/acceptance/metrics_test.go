package acceptance

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/monitor"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/outbox"
)

// series is one line of a scrape.
type series struct {
	family, name string
	labels       map[string]string
	value        float64
}

type scrape []series

func gather(t *testing.T, registry *prometheus.Registry) (all scrape) {
	families, err := registry.Gather()
	testenv.Check(t, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name, labels := family.GetName(), map[string]string{}
			for _, pair := range m.GetLabel() {
				if !strings.HasPrefix(pair.GetName(), "otel_scope_") {
					labels[pair.GetName()] = pair.GetValue()
				}
			}
			if h := m.GetHistogram(); h != nil {
				all = append(all, series{name, name + "_count", labels, float64(h.GetSampleCount())}, series{name, name + "_sum", labels, h.GetSampleSum()},
					series{name, name + "_bucket", labels, float64(h.GetSampleCount())})
			} else {
				all = append(all, series{name, name, labels, m.GetCounter().GetValue() + m.GetGauge().GetValue()})
			}
		}
	}
	return all
}

var (
	selector = regexp.MustCompile(`\b((?:eventkit|messaging)_\w+)(?:\{([^}]*)\})?`)
	matcher  = regexp.MustCompile(`(\w+)(!?=~?)"([^"]*)"`)
)

// find returns the series that a selector such as name{label="value"} matches.
func (s scrape) find(text string) (found scrape) {
	parts := selector.FindStringSubmatch(text)
	return slices.DeleteFunc(slices.Clone(s), func(one series) bool {
		return one.name != parts[1] || slices.ContainsFunc(matcher.FindAllStringSubmatch(parts[2], -1), func(m []string) bool {
			return regexp.MustCompile("^(?:"+m[3]+")$").MatchString(one.labels[m[1]]) == strings.HasPrefix(m[2], "!")
		})
	})
}

func (s scrape) sum(text string) (total float64) {
	for _, one := range s.find(text) {
		total += one.value
	}
	return total
}

func (s scrape) hasLabel(name string) bool {
	return name == "le" || slices.ContainsFunc(s, func(one series) bool { return one.labels[name] != "" })
}

// unwanted is too large for its topic.
type unwanted struct {
	Text string `json:"text"`
}

func (unwanted) Spec() event.Spec    { return specOf[unwanted]("odd") }
func (unwanted) AggregateID() string { return "too-large" }

func TestMetricsAsPrometheusSeesThem(t *testing.T) {
	t.Parallel()
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutTargetInfo())
	testenv.Check(t, err)
	s := newSystem(t, kindsOf[unwanted](), setting{producer: sharedDatabase(t), meters: sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))})
	s.start()
	// A counter that appears with its first step shows no increase, and so fires no alert.
	for _, name := range []string{"eventkit_inbox_dead_letters_total", "eventkit_inbox_absent_total", "eventkit_inbox_retries_total"} {
		if len(gather(t, registry).find(name)) == 0 {
			t.Errorf("%s is not exported until it counts something", name)
		}
	}

	s.breakDown("watched")
	s.publishRaw(s.even, `{"account": "orphan", "n": 1, "secret": ""}`, map[string]string{
		envelope.HeaderPosition: "elsewhere:2", envelope.HeaderAfter: s.odd + "=" + envelope.NewID(),
	})
	s.await("orphan", 1)
	roomy, err := outbox.New(s.producer.pool, outbox.Config{Service: publisher, Schema: s.producer.schema, MaxEventBytes: 4 << 20})
	s.check(err)
	s.check(pgx.BeginFunc(t.Context(), s.producer.pool, func(tx pgx.Tx) error {
		return roomy.Add(t.Context(), tx, event.New(unwanted{strings.Repeat("x", 2<<20)}), event.New(unwanted{"behind it"}))
	}))

	const handled = (healthyAccounts+1)*stepsEach + 2
	exactly := map[string]float64{
		`eventkit_outbox_depth`: 2, `eventkit_outbox_rejected`: 1, `eventkit_outbox_relay_active`: 1,
		`eventkit_inbox_handled_total`: handled, `eventkit_inbox_delay_seconds_count`: handled,
		`messaging_process_duration_seconds_count{error_type=""}`:        handled,
		`messaging_process_duration_seconds_count{error_type="handler"}`: 2*attempts - 1,
		`eventkit_inbox_retries_total`:                                   2 * (attempts - 1),
		`eventkit_inbox_dead_letters_total`:                              1,
		`eventkit_inbox_absent_total`:                                    1,
		`eventkit_inbox_parked{eventkit_state="dead"}`:                   1,
		`eventkit_inbox_parked{eventkit_state="waiting"}`:                3,
		`eventkit_inbox_parked{eventkit_state="retrying"}`:               0,
	}
	var all scrape
	testenv.Eventually(t, "the rejection and the last event are counted, and the status is read", func() bool {
		all = gather(t, registry)
		return all.sum("eventkit_outbox_rejected") > 0 && all.sum("eventkit_inbox_delay_seconds_count") >= handled && all.sum("eventkit_inbox_absent_total") > 0 &&
			len(all.find("eventkit_inbox_lag_seconds")) > 0
	})
	for text, want := range exactly {
		if got := all.sum(text); got != want || len(all.find(text)) == 0 {
			t.Errorf("%s is %v in %d series, want %v", text, got, len(all.find(text)), want)
		}
	}
	for _, text := range []string{
		`eventkit_outbox_oldest_age_seconds`, `eventkit_outbox_publish_duration_seconds_sum`, `eventkit_outbox_published_total{error_type=""}`,
		`eventkit_outbox_published_total{error_type="rejected"}`, `eventkit_inbox_duplicates_total`, `eventkit_inbox_delay_seconds_sum`,
		`messaging_process_duration_seconds_sum`, `eventkit_inbox_parked_oldest_age_seconds{eventkit_state="dead"}`,
	} {
		if all.sum(text) <= 0 {
			t.Errorf("%s is not above zero", text)
		}
	}

	t.Run("no label is an id", func(t *testing.T) {
		known := []string{
			publisher, "ledger", s.group, s.odd, s.even, "", "kafka", "process", "waiting", "retrying", "dead", "running", "snoozed", "pause", "outage",
			"handler", "interrupted", "rejected", "timeout", "unavailable",
		}
		for _, one := range all {
			for name, value := range one.labels {
				if !slices.Contains(known, value) {
					t.Errorf("%s has the label %s=%q", one.name, name, value)
				}
			}
		}
	})
	t.Run("the manual lists them all", func(t *testing.T) { checkManual(t, all) })
	t.Run("the alerts use real names", func(t *testing.T) { checkAlerts(t, all) })
	t.Run("eventctl prints the same names", func(t *testing.T) {
		var names []string
		for _, gauge := range admin.OutboxGauges {
			names = append(names, gauge.PrometheusName())
		}
		for _, gauge := range monitor.Gauges {
			names = append(names, gauge.PrometheusName())
		}
		if names = slices.DeleteFunc(names, func(name string) bool { return len(all.find(name)) > 0 }); len(names) > 0 {
			t.Errorf("no replica exports %q", names)
		}
	})
}

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(filepath.Join(testenv.Root(t), path))
	testenv.Check(t, err)
	return string(text)
}

func checkManual(t *testing.T, all scrape) {
	var exported, listed []string
	manual := readFile(t, "docs/observability.md")
	for _, one := range all {
		exported = append(exported, one.family)
		for name := range one.labels {
			if !strings.Contains(manual, "`"+name+"`") {
				t.Fatalf("the manual does not explain the label %s of %s", name, one.name)
			}
		}
	}
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+)` \\| (?:counter|gauge|histogram) ").FindAllStringSubmatch(manual, -1) {
		listed = append(listed, row[1])
	}
	slices.Sort(exported)
	slices.Sort(listed)
	if exported = slices.Compact(exported); !slices.Equal(exported, listed) {
		t.Errorf("exported:\n%v\nin the manual:\n%v", exported, listed)
	}
}

// checkAlerts requires each selector of a rule to match a real series, and each label
// that the rule groups by or prints to be on those series.
func checkAlerts(t *testing.T, all scrape) {
	labelUse := regexp.MustCompile(`\b(?:by|on) \(([^)]*)\)|\$labels\.(\w+)`)
	for _, rule := range alertRules(t) {
		name, _, _ := strings.Cut(rule, "\n")
		var used scrape
		for _, text := range selector.FindAllString(labelUse.ReplaceAllString(rule, ""), -1) {
			found := all.find(text)
			if len(found) == 0 {
				t.Errorf("%s: nothing exported matches %s", name, text)
			}
			used = append(used, found...)
		}
		for _, use := range labelUse.FindAllStringSubmatch(rule, -1) {
			for label := range strings.SplitSeq(use[1]+use[2], ", ") {
				if !used.hasLabel(label) {
					t.Errorf("%s: its series have no label %s", name, label)
				}
			}
		}
	}
}

// alertRules returns the text of each rule, which begins with its name.
func alertRules(t *testing.T) []string {
	rules := strings.Split(readFile(t, "docs/alerts.yml"), "- alert: ")[1:]
	if len(rules) == 0 {
		t.Fatal("docs/alerts.yml has no rules")
	}
	return rules
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	t.Parallel()
	const cases = "dev/acceptance/testdata/alerts_test.yml"
	promtool := testenv.Need(t, "promtool")
	mustRun(t, promtool, "check", "rules", filepath.Join(testenv.Root(t), "docs/alerts.yml"))
	mustRun(t, promtool, "test", "rules", filepath.Join(testenv.Root(t), cases))
	for _, rule := range alertRules(t) {
		name, _, _ := strings.Cut(rule, "\n")
		if !strings.Contains(readFile(t, cases), `alertname="`+name+`"`) {
			t.Errorf("no case shows %s firing", name)
		}
		if !strings.Contains(readFile(t, "docs/observability.md"), "`"+name+"`") {
			t.Errorf("the manual does not list %s", name)
		}
	}
}
