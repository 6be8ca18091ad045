package main

import (
	"os"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestEachRunsReviewIsThankedOnce(t *testing.T) {
	program, url := testenv.Build(t, "."), testenv.Database(t)
	pool := testenv.Pool(t, url)
	env := []string{"DATABASE_URL=" + url, "KAFKA_BROKERS=" + strings.Join(testenv.Kafka(t), ",")}
	const query = `SELECT count(*), count(DISTINCT id) FROM reviews JOIN thanks ON review_id = id`
	for run := 1; run <= 2; run++ {
		var thanks, reviews int
		service := testenv.Start(t, env, program, "quickstart")
		service.Await(t, "the review is thanked", func() bool {
			return pool.QueryRow(t.Context(), query).Scan(&thanks, &reviews) == nil && reviews == run
		})
		if err := service.Stop(os.Interrupt, testenv.Patience); err != nil {
			t.Fatalf("after an interrupt: %v", err)
		}
		testenv.Check(t, pool.QueryRow(t.Context(), query).Scan(&thanks, &reviews))
		if thanks != run {
			t.Fatalf("%d reviews got %d thanks", run, thanks)
		}
	}
}

func TestTheREADMEQuotesTheQuickstart(t *testing.T) {
	source, err := os.ReadFile("../../examples/quickstart/main.go")
	testenv.Check(t, err)
	if lines := strings.Count(string(source), "\n"); lines > 80 {
		t.Errorf("main.go has %d lines, want at most 80", lines)
	}
	readme, err := os.ReadFile("../../README.md")
	testenv.Check(t, err)
	if !strings.Contains(string(readme), "```go\n"+string(source)+"```\n") {
		t.Error("README.md has no Go block that equals examples/quickstart/main.go")
	}
}
