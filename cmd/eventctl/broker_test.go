package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/topics"
)

func TestOAuthCompressionAndTimeoutOnApacheKafka(t *testing.T) {
	t.Parallel()
	db := admintest.NewDatabase(t)
	server, err := launch.StartKafka(t.Context(), launch.KafkaConfig{User: "ops", Password: "unused", HeapMB: 384})
	testenv.Check(t, err)
	t.Cleanup(server.Close)
	sh := newShell(t, db).with("KAFKA_BROKERS", server.SecureBrokers[0]).with("KAFKA_TLS_CA", server.CAFile).with("KAFKA_TIMEOUT", "90s")
	file, token := filepath.Join(t.TempDir(), "token"), launch.BearerToken("ops", time.Now().Add(time.Hour))
	db.Must(os.WriteFile(file, []byte(token+"\n"), 0o600))

	sh.run(exitFine, "topics apply --oauth-token-file", file)
	sh.run(exitFailed, "topics plan --oauth-token-file", file+"-missing").oneLine().has("token-missing")
	expired := launch.BearerToken("ops", time.Now().Add(-time.Hour))
	sh.with("KAFKA_OAUTH_TOKEN", expired).run(exitFailed, "topics plan").oneLine().has("refused").lacks(expired)

	sh = sh.with("KAFKA_OAUTH_TOKEN", token)
	sh.run(exitUsage, "topics plan --kafka-timeout 30").oneLine().has("--kafka-timeout")
	sh.run(exitUsage, "topics plan --kafka-timeout 1ms").oneLine().has("--kafka-timeout")
	sh.run(exitUsage, "topics plan --sasl-username ops").oneLine().has("both")
	publish := "publish review.created --reason lost --data " + review + " --aggregate review:1"
	sh.run(exitUsage, publish+" --compression zip").has("--compression")
	sh.run(exitFine, publish+" --compression gzip")

	reader, err := kgo.NewClient(kgo.SeedBrokers(server.Brokers...), kgo.ConsumeTopics(topics.ReviewCreated), kgo.DisableClientMetrics())
	db.Must(err)
	defer reader.Close()
	fetched := reader.PollFetches(t.Context())
	db.Must(fetched.Err())
	if codec := fetched.Records()[0].Attrs.CompressionType(); codec != uint8(kgo.CodecGzip) {
		t.Errorf("the record is stored with codec %d", codec)
	}
}
