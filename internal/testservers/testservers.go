// Package testservers gets servers on a machine that has none installed: containers, or
// a downloaded Postgres.
//
// A service's go.sum lists what the tests of its dependencies import. So no test of a
// package that services link may import this one; they use package testenv.
package testservers

import "github.com/kazmaps/eventkit/internal/testenv/provision"

// The program's servers.
var (
	Postgres = provision.From(provision.GivenPostgres, postgresContainer, provision.LocalPostgres(DownloadPostgres))
	Kafka    = provision.From(provision.GivenKafka, kafkaContainer, provision.LocalKafka, provision.FakeKafka)
)
