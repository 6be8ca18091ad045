package main

import (
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

func TestEachParcelIsChargedOnceAcrossARestart(t *testing.T) {
	program, url := testenv.Build(t, "../../examples/quickstart"), testenv.Database(t)
	pool := testenv.Pool(t, url)
	// The service's topic and group have fixed names, so they get a broker of their own.
	broker, err := launch.StartFake()
	testenv.Check(t, err)
	t.Cleanup(broker.Close)
	port, err := launch.FreePort()
	testenv.Check(t, err)
	address := "127.0.0.1:" + strconv.Itoa(port)
	c := client{t: t, urls: map[string]string{"shop": "http://" + address}}
	env := []string{"DATABASE_URL=" + url, "KAFKA_BROKERS=" + broker.ListenAddrs()[0], "ADDR=" + address}

	const query = `SELECT count(*), count(DISTINCT id) FROM parcels JOIN charges ON parcel_id = id`
	for run, signal := range []os.Signal{syscall.SIGTERM, os.Interrupt} {
		service := testenv.Start(t, env, program)
		service.Await(t, "the service is ready", func() bool {
			response, err := http.Get(c.urls["shop"] + "/health")
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		})
		c.call(http.StatusOK, "shop POST /parcels", "")
		var charges, parcels int
		service.Await(t, "the parcel is charged", func() bool {
			return pool.QueryRow(t.Context(), query).Scan(&charges, &parcels) == nil && parcels == run+1
		})
		if err := service.Stop(signal, testenv.Patience); err != nil {
			t.Fatalf("after %v: %v", signal, err)
		}
		testenv.Check(t, pool.QueryRow(t.Context(), query).Scan(&charges, &parcels))
		if charges != parcels {
			t.Fatalf("%d parcels got %d charges", parcels, charges)
		}
	}
}

func TestTheREADMEQuotesAllOfTheQuickstart(t *testing.T) {
	source, err := os.ReadFile("../../examples/quickstart/main.go")
	testenv.Check(t, err)
	readme, err := os.ReadFile("../../README.md")
	testenv.Check(t, err)
	var blocks []string
	for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(string(readme), -1) {
		blocks = append(blocks, block[1])
	}
	_, afterImports, _ := strings.Cut(string(source), "\n)\n\n")
	if afterImports == "" || !strings.HasPrefix(strings.Join(blocks, "\n"), afterImports) {
		t.Error("the first Go blocks of README.md are not examples/quickstart/main.go, from after its imports")
	}
}
