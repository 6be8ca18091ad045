package recipes

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestEveryBlockOfThePageIsTested(t *testing.T) {
	words := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	files, err := filepath.Glob("*_test.go")
	testenv.Check(t, err)
	var tested string
	for _, file := range files {
		source, err := os.ReadFile(file)
		testenv.Check(t, err)
		tested += words(string(source))
	}
	page, err := os.ReadFile("../../docs/recipes.md")
	testenv.Check(t, err)
	blocks := regexp.MustCompile("(?s)```\\w*\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	if len(blocks) == 0 {
		t.Error("the page has no block")
	}
	for _, block := range blocks {
		if !strings.Contains(tested, words(block[1])) {
			t.Errorf("no test has these lines:\n%s", block[1])
		}
	}
}

// The shop's events, which the recipes share.
type (
	ParcelSent struct {
		ParcelID int64 `json:"parcel_id"`
	}
	ParcelDelivered struct {
		ParcelID int64 `json:"parcel_id"`
	}
)

func (ParcelSent) Spec() event.Spec      { return event.Spec{Type: "parcel.sent", Publisher: "shop"} }
func (p ParcelSent) AggregateID() string { return fmt.Sprint("parcel:", p.ParcelID) }

func (ParcelDelivered) Spec() event.Spec {
	return event.Spec{Type: "parcel.delivered", Publisher: "shop"}
}
func (p ParcelDelivered) AggregateID() string { return fmt.Sprint("parcel:", p.ParcelID) }

var catalog = event.MustCatalog(ParcelSent{}, ParcelDelivered{})

// setUpServers points the environment at a new database, which has the table of record. The
// recipes' topics and groups have fixed names, so each test also gets a broker of its own.
func setUpServers(t *testing.T) {
	broker, err := launch.StartFake()
	testenv.Check(t, err)
	t.Cleanup(broker.Close)
	url := testenv.Database(t)
	t.Setenv("DATABASE_URL", url)
	t.Setenv("KAFKA_BROKERS", broker.ListenAddrs()[0])
	t.Setenv("EVENTKIT_SCHEMA", "")
	_, err = testenv.Pool(t, url).Exec(t.Context(), `CREATE TABLE effects (id bigserial, effect text)`)
	testenv.Check(t, err)

	usual := slog.Default()
	slog.SetDefault(testenv.Logger(t))
	t.Cleanup(func() { slog.SetDefault(usual) })
}

// open opens a replica of the shop.
func open(t *testing.T) *eventkit.Service {
	return openAs(t, eventkit.Config{Service: "shop"})
}

func openAs(t *testing.T, config eventkit.Config) *eventkit.Service {
	config.Topics = append(config.Topics, catalog.Topics()...)
	s, err := eventkit.Open(t.Context(), config)
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, s.Close()) })
	return s
}

func run(t *testing.T, s *eventkit.Service) (stop func()) {
	return testenv.Go(t, func(ctx context.Context) error { return s.Run(ctx) })
}

// publish adds each payload in a transaction of its own.
func publish(t *testing.T, s *eventkit.Service, payloads ...event.Payload) {
	t.Helper()
	for _, p := range payloads {
		testenv.Check(t, pgx.BeginFunc(t.Context(), s.Pool, func(tx pgx.Tx) error { return s.Outbox.Add(t.Context(), tx, event.New(p)) }))
	}
}

// record returns a handler whose effect is a line such as "charge parcel:1".
func record[T event.Payload](verb string) func(context.Context, pgx.Tx, event.Event[T]) error {
	return func(ctx context.Context, tx pgx.Tx, e event.Event[T]) error {
		_, err := tx.Exec(ctx, `INSERT INTO effects (effect) VALUES ($1)`, verb+" "+e.AggregateID)
		return err
	}
}

var (
	charge     = record[ParcelSent]("charge")
	closeOrder = record[ParcelDelivered]("close")
)

// awaitEffects waits for as many effects as are wanted, and checks that they are those, in that order.
func awaitEffects(t *testing.T, s *eventkit.Service, want ...string) {
	t.Helper()
	var got []string
	testenv.Eventually(t, fmt.Sprintf("the effects %q", want), func() bool {
		testenv.Check(t, s.Pool.QueryRow(t.Context(), `SELECT array(SELECT effect FROM effects ORDER BY id)`).Scan(&got))
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		t.Fatalf("the effects are %q, want %q", got, want)
	}
}
