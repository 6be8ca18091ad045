package testservers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/modules/kafka"
	"github.com/testcontainers/testcontainers-go/modules/postgres"

	"github.com/kazmaps/eventkit/internal/testenv/provision"
)

const (
	postgresImage = "postgres:17-alpine"
	kafkaImage    = "confluentinc/confluent-local:7.9.0" // the family of images that the module can configure
)

// dockerAnswers asks Docker's own client, since testcontainers panics where it
// finds no engine.
var dockerAnswers = sync.OnceValue(func() bool {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	return exec.CommandContext(ctx, "docker", "version").Run() == nil
})

func postgresContainer(ctx context.Context) (provision.Server, error) {
	return inContainer(postgresImage, func() (testcontainers.Container, string, error) {
		var args []string
		for name, value := range provision.PostgresSettings {
			args = append(args, "-c", name+"="+value)
		}
		container, err := postgres.Run(ctx, postgresImage, testcontainers.WithCmdArgs(args...), postgres.BasicWaitStrategies())
		if err != nil {
			return container, "", err
		}
		url, err := container.ConnectionString(ctx, "sslmode=disable")
		return container, url, err
	})
}

func kafkaContainer(ctx context.Context) (provision.Server, error) {
	return inContainer(kafkaImage, func() (testcontainers.Container, string, error) {
		container, err := kafka.Run(ctx, kafkaImage, testcontainers.WithEnv(map[string]string{
			"KAFKA_AUTO_CREATE_TOPICS_ENABLE":    "false",
			"KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS": "1000",
		}))
		if err != nil {
			return container, "", err
		}
		brokers, err := container.Brokers(ctx)
		return container, strings.Join(brokers, ","), err
	})
}

// inContainer passes its turn if Docker does not answer or the container does not start.
func inContainer(image string, run func() (testcontainers.Container, string, error)) (provision.Server, error) {
	if !dockerAnswers() {
		return provision.Server{}, provision.ErrUnavailable
	}
	container, address, err := run()
	terminate := func() { _ = testcontainers.TerminateContainer(container) }
	if err != nil {
		terminate()
		fmt.Fprintf(os.Stderr, "Docker answers, but %s did not start, so a local process is next: %v\n", image, err)
		return provision.Server{}, provision.ErrUnavailable
	}
	return provision.Server{Address: address, Source: image + ", a container", Close: terminate}, nil
}
