//go:build unix

package kafka_test

import (
	"syscall"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestTopicRecreatedWhileTheProcessStoodStillIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	brokers := testenv.RealKafka(t)
	broker, topic, group := scenario(t, "a")
	program := testenv.Start(t, nil, testenv.Build(t, "./testdata/member"), brokers[0], group, topic)
	awaitCommit(t, broker, group, topic, 1)
	program.Signal(syscall.SIGSTOP)
	recreate(t, broker, topic, 1)
	check(t, broker.Publish(topic, numbered(1, 3, 1)...))
	program.Signal(syscall.SIGCONT)
	has := printing(program)
	program.Await(t, "both new events", func() bool { return has("1") && has("2") })
}
