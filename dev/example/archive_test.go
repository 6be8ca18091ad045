package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestOneArchiveReachesItsRenewalThroughAReplay(t *testing.T) {
	url := testenv.Database(t)
	example := testenv.Start(t, []string{"DATABASE_URL=" + url, "KAFKA_BROKERS=" + strings.Join(testenv.Kafka(t), ",")}, testenv.Build(t, "."), "archive")
	// Its last step is eventctl reconcile, which fails if an event is missing.
	testenv.Check(t, example.Wait())
	told := regexp.MustCompile(`(?s)Archive (\S+) is requested.*\nArchiveAccepted (\S+) is a dead letter of evidence after 3 attempts`).FindStringSubmatch(example.Output())
	if told == nil {
		t.Fatal("the example told of no dead letter")
	}
	archive, dead := told[1], told[2]

	pool := testenv.Pool(t, url)
	for _, c := range []struct {
		what, sql, argument string
		want                []string
	}{
		{
			"the partner's events", `SELECT event_name FROM archive_example_partner.received WHERE correlation_id = 'corr-' || $1 ORDER BY id`, archive,
			[]string{"ArchiveAccepted", "EvidenceGenerated", "VerificationCompleted", "RenewalCompleted"},
		},
		{
			"the services' states", `SELECT service || ' ' || state FROM archive_example.states WHERE archive = $1 ORDER BY 1`, archive,
			[]string{"archive ArchiveAccepted", "evidence EvidenceGenerated", "renewal RenewalCompleted", "verification VerificationCompleted"},
		},
		{
			"the dead letter's audit", `SELECT concat_ws(' ', action, group_name, nullif(outcome, '')) FROM archive_example.audit WHERE event_id = $1 ORDER BY id DESC LIMIT 1`, dead,
			[]string{"outcome evidence handled"},
		},
	} {
		rows, _ := pool.Query(t.Context(), c.sql, c.argument)
		got, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s are %q (%v), want %q", c.what, got, err, c.want)
		}
	}
}
